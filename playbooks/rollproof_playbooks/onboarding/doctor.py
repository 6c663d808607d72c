"""doctor: try each thing that a rollout or the runtime will need."""

import os
import re
import shlex
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from rollproof_evidence import home, keys
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import environment
from rollproof_playbooks.deploy import instances
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.forges import local
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.onboarding import host_settings
from rollproof_playbooks.outcome import Item, Step
from rollproof_playbooks.playbook import file
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.playbook.model import format_command
from rollproof_playbooks.replay.grader import sandbox
from rollproof_playbooks.rollout import requirements
from rollproof_runtime import config as configuration
from rollproof_runtime import profiles
from rollproof_runtime.agents import readiness
from rollproof_runtime.git import Git
from rollproof_runtime.process import boundary
from rollproof_runtime.process.environment import find_program
from rollproof_runtime.workspace.watch import Watch

OPTIONAL = "sandbox"
"""Only replay needs it, so it is reported and decides nothing."""
_MIN_GIT_VERSION = (2, 39)
_SHELL_WORDS = {
    ".",
    ":",
    "case",
    "cd",
    "command",
    "eval",
    "exec",
    "exit",
    "export",
    "for",
    "if",
    "set",
    "until",
    "while",
}


def examine(playbook: str | None, config: Path | None) -> list[Item]:
    machine = {
        "git": _check_git,
        "folders": _check_folders,
        "key": _check_key,
        "processes": _check_processes,
        "file events": _check_file_events,
    }
    items = [_run_check(name, attempt) for name, attempt in machine.items()]
    items.append(_run_check(OPTIONAL, _check_sandbox))
    items += [*_run_playbook_checks(playbook), _run_check("runtime", partial(_check_runtime, config))]
    here = Path.cwd()
    with suppress(RollproofError):
        here = Path(file.find_repository().top)
    return items + [
        _run_check(c.host, partial(host_settings.check_connection, c, here))
        for c in host_settings.find_connections(here)
    ]


def _run_check(name: str, attempt: Callable[[], str]) -> Item:
    try:
        return Item(name=name, verdict=Verdict.PASS, code="OK", summary=attempt())
    except RollproofError as error:
        return _error_item(name, error)
    except OSError as error:
        return Item(name=name, verdict=Verdict.FAIL, code="SYSTEM_ERROR", summary=str(error))


def _error_item(name: str, error: RollproofError) -> Item:
    verdict = Verdict.FAIL if error.code == "GIT_NOT_FOUND" else error.verdict or Verdict.FAIL
    return Item(name=name, verdict=verdict, code=error.code, summary=error.message)


def _check_git() -> str:
    version = Git("/").line("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _MIN_GIT_VERSION:
        raise RollproofError("GIT_TOO_OLD", f"Found {version}. Rollproof needs 2.39 or later.")
    return version


def _check_folders() -> str:
    for folder in (home.config_dir(), home.data_dir()):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    return f"{home.config_dir()} and {home.data_dir()} can be written."


def _check_key() -> str:
    key_id, path = keys.signer().public_key.keyid, keys.signing_key_path()
    if stat.S_IMODE(path.stat().st_mode) & 0o077:
        raise RollproofError("KEY_EXPOSED", f"Others can read {path}. Run `chmod 600` on it.")
    return f"Key {key_id[:16]} is in {path}."


def _check_processes() -> str:
    with boundary.Boundary() as probe:
        probe.launch(("sh", "-c", "sleep 60 &"), "/", {"PATH": os.defpath}, 10)
        ended = probe.wait(len)
    if ended.code != 0 or not ended.all_gone:
        raise RollproofError("NO_BOUNDARY", f"A trial command was not run and ended: {ended.failure or ended.ending}.")
    return f"A stray process was found and ended ({boundary.MECHANISM})."


def _check_file_events() -> str:
    return "None here, so workspaces are scanned." if Watch().descriptor is None else "inotify is available."


def _check_sandbox() -> str:
    sandbox.require()
    return f"{sandbox.MECHANISM} can make the sandbox that replay grades in."


def _run_playbook_checks(named: str | None) -> Iterator[Item]:
    try:
        loaded = file.load(named)
    except RollproofError as error:
        if named or error.code not in ("NO_REPOSITORY", "NO_PLAYBOOK", "GIT_NOT_FOUND"):
            yield _error_item("playbook", error)
        return
    source = loaded.playbook.change.source
    yield _run_check("source", lambda: f"{source} is {user_repo.resolve_source(loaded.repository, source)}.")
    yield _run_check("upstream", partial(_check_upstream, loaded))
    yield _run_check("programs", partial(_check_programs, loaded))
    if loaded.playbook.forge and loaded.playbook.forge.kind == "github":
        yield _run_check("forge", partial(_check_github, loaded))
    elif Step.PR not in requirements.from_playbook(loaded.playbook, None, rehearsal=False).left_out:
        yield _run_check("forge", lambda: f"{local.find_upstream(loaded)} is a bare repository.")
    if loaded.playbook.runtime:
        yield _run_check("reload", partial(_check_reload, loaded))


def _check_github(loaded: PlaybookFile) -> str:
    from rollproof_playbooks.forges.github import address, merging, token
    from rollproof_playbooks.forges.github.api import Api  # ghapi is slow to import.

    where = address.resolve(loaded)
    found = token.required(where.api_url)
    may_merge = merging.is_allowed(Api(where.api_url, where.repo, found, 0, print))
    return f"The token from {found.source} can read {where.repo}.{'' if may_merge else ' A maintainer has to merge.'}"


def _check_reload(loaded: PlaybookFile) -> str:
    service = Service.real(loaded.playbook.runtime, {})
    service.refuse_if_unusable(loaded.repository.top)
    if not service.url:
        return "Hosts launch it on stdio."
    if not service.runtime.start:
        return f"{'Something' if service.port_is_held() else 'Nothing'} listens at {service.url}."
    if instance := instances.find_running(service):
        return f"Process {instance.pid} was started from {instance.revision[:12]}."
    if service.port_is_held():
        raise RollproofError("OLD_PROCESS_HOLDS_PORT", f"A process that Rollproof does not manage holds {service.url}.")
    return f"Nothing serves {service.url} yet."


def _check_upstream(loaded: PlaybookFile) -> str:
    upstream = loaded.playbook.upstream
    url = user_repo.remote_url(loaded.repository, upstream.remote)
    git = user_repo.with_credentials(Git("/", timeout=60), loaded.repository)
    reply = git.attempt("ls-remote", "--exit-code", "--", url, f"refs/heads/{upstream.branch}")
    if reply.code == 2:
        raise RollproofError("UNKNOWN_REF", f"{upstream.remote} has no branch {upstream.branch}.")
    if reply.code:
        raise UnobservableError("UPSTREAM_UNREACHABLE", f"{upstream.remote} did not answer: {reply.stderr}")
    return f"{upstream.remote} has {upstream.branch} at {reply.output[:12].decode()}."


def _check_programs(loaded: PlaybookFile) -> str:
    """The first word of each command, where it is a bare name. One with a path may come from the setup."""
    playbook, top = loaded.playbook, loaded.repository.top
    variables = environment.for_commands([top])
    found = {}
    for command in (*playbook.setup, *playbook.checks.values(), *playbook.witnesses.values()):
        word = re.match(r"\s*([\w.+-]+)(\s|$)", format_command(command.run))
        if word and word[1] not in _SHELL_WORDS:
            found[word[1]] = find_program(word[1], "/", (variables | command.env).get("PATH"))
    if missing := [name for name, path in found.items() if path is None]:
        raise RollproofError("PROGRAM_NOT_FOUND", f"Not on the PATH that checks get: {shlex.join(missing)}.")
    return f"Found {', '.join(found)}." if found else "The playbook names none on PATH."


def _check_runtime(path: Path | None) -> str:
    config = configuration.load(path)
    found = profiles.catalogue(config, None)
    problems = list(found.problems)
    for name, profile in found.profiles.items():
        try:
            readiness.find_worker(profile, os.getcwd())
        except RollproofError as error:
            problems.append(f"{name}: {error.message}")
    if problems:
        raise RollproofError("BAD_PROFILE", "\n".join(problems))
    roots = ", ".join(map(str, config.allowed_roots)) or "none"
    return f"{config.path or 'The default configuration'}: {len(found.profiles)} profiles. Allowed roots: {roots}."
