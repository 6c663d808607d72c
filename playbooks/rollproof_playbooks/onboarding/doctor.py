"""The `doctor` task's checks. Each tries something that a rollout or the runtime will need.

A check returns a summary if it passes, and raises RollproofError or OSError if it does not.
"""

import os
import re
import shlex
import stat
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from rollproof_evidence import home, keys
from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.text import count_of
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks import environment
from rollproof_playbooks.deploy import instances, provability
from rollproof_playbooks.deploy.service import Service, refuse_user_checkout
from rollproof_playbooks.forges import local, registry
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.onboarding import host_settings
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook import file
from rollproof_playbooks.playbook.environments import Environment, list_environments
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.playbook.model import DEFAULT_ENVIRONMENT
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.project import open_project
from rollproof_playbooks.replay.grader import sandbox
from rollproof_playbooks.rollout import requirements
from rollproof_playbooks.step_specs import Step
from rollproof_runtime import config as configuration
from rollproof_runtime import profiles
from rollproof_runtime.agents import readiness
from rollproof_runtime.git import GIT_NOT_FOUND, Git
from rollproof_runtime.process import boundary
from rollproof_runtime.process.environment import find_program
from rollproof_runtime.workspace.watch import FileWatcher

OPTIONAL_CHECK = "sandbox"
"""The name of the check that does not affect the verdict. Only replay needs the sandbox."""
_MIN_GIT_VERSION = (2, 39)
# A command that starts with one of these keywords or builtins names no program to look for.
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


def run_checks(playbook: str | None, config: Path | None, warn: Callable[[str], None]) -> list[Item]:
    """Check the machine, the playbook, the runtime's configuration and the hosts' settings."""
    items = [
        _run_check("git", _check_git),
        _run_check("folders", _check_folders),
        _run_check("key", _check_key),
        _run_check("processes", _check_processes),
        _run_check("file events", _check_file_events),
        _run_check(OPTIONAL_CHECK, _check_sandbox),
        *_run_playbook_checks(playbook, warn),
        _run_check("runtime", partial(_check_runtime, config)),
    ]
    project = Path.cwd()
    with suppress_and_log(RollproofError):
        project = Path(file.find_repository().top)
    for connection in host_settings.find_connections(project):
        items.append(_run_check(connection.host, partial(host_settings.check_connection, connection, project)))
    return items


def _run_check(name: str, check: Callable[[], str]) -> Item:
    try:
        return Item(name=name, verdict=Verdict.PASS, code="OK", summary=check())
    except RollproofError as error:
        return _error_item(name, error)
    except OSError as error:
        return Item(name=name, verdict=Verdict.FAIL, code="SYSTEM_ERROR", summary=str(error))


def _error_item(name: str, error: RollproofError) -> Item:
    verdict = error.verdict or Verdict.FAIL
    if error.code == GIT_NOT_FOUND:  # A step cannot be observed without git, but for doctor this is a finding.
        verdict = Verdict.FAIL
    return Item(name=name, verdict=verdict, code=error.code, summary=error.message)


def _check_git() -> str:
    version = Git("/").read_line("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _MIN_GIT_VERSION:
        raise RollproofError("GIT_TOO_OLD", f"Found {version}. Rollproof needs 2.39 or later.")
    return version


def _check_folders() -> str:
    for folder in (home.config_dir(), home.data_dir()):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    return f"{home.config_dir()} and {home.data_dir()} can be written."


def _check_key() -> str:
    key_id = keys.load_signer().public_key.keyid
    path = keys.signing_key_path()
    if stat.S_IMODE(path.stat().st_mode) & 0o077:
        raise RollproofError("KEY_EXPOSED", f"Others can read {path}. Run `chmod 600` on it.")
    return f"Key {key_id[:16]} is in {path}."


def _check_processes() -> str:
    with boundary.Boundary() as probe:
        probe.launch(("sh", "-c", "sleep 60 &"), "/", {"PATH": os.defpath}, 10)
        result = probe.wait(lambda output: None)
    if result.code != 0 or not result.all_gone:
        reason = result.failure or result.ending
        raise RollproofError("NO_BOUNDARY", f"A test command could not be run and cleaned up: {reason}.")
    return f"A test command's background process was found and stopped ({boundary.MECHANISM})."


def _check_file_events() -> str:
    if FileWatcher().descriptor is None:
        return "File events are not available, so workspaces are scanned."
    return "inotify is available."


def _check_sandbox() -> str:
    sandbox.require()
    return f"{sandbox.MECHANISM} can make the sandbox that replay grades in."


def _run_playbook_checks(given_path: str | None, warn: Callable[[str], None]) -> Iterator[Item]:
    """Check what the playbook needs. A missing playbook is a problem only if the user gave its path."""
    try:
        loaded = file.load(given_path)
    except RollproofError as error:
        if given_path or error.code not in (codes.NO_REPOSITORY, codes.NO_PLAYBOOK, GIT_NOT_FOUND):
            yield _error_item("playbook", error)
        else:
            debug(f"There is no playbook to check: {error}")
        return
    for warning in registry.describe_ignored_keys(loaded.playbook.forge):
        warn(warning)
    source = loaded.playbook.change.source or "HEAD"
    yield _run_check("source", lambda: f"{source} is {user_repo.resolve_source(loaded.repository, source)}.")
    yield _run_check("upstream", partial(_check_upstream, loaded))
    yield _run_check("programs", partial(_check_programs, loaded))
    if loaded.playbook.forge and loaded.playbook.forge.kind == "github":
        yield _run_check("forge", partial(_check_github, loaded))
    elif Step.PR not in requirements.from_playbook(loaded.playbook, None, rehearsal=False).left_out:
        yield _run_check("forge", lambda: f"{local.find_upstream(loaded)} is a bare repository.")
    for found in list_environments(loaded.playbook):
        name = "reload" if found.name == DEFAULT_ENVIRONMENT else f"reload ({found.name})"
        yield _run_check(name, partial(_check_reload, loaded, found))


def _check_github(loaded: PlaybookFile) -> str:
    from rollproof_playbooks.forges.github import access, address, merging, token
    from rollproof_playbooks.forges.github.api import GitHubApi  # ghapi is slow to import.

    repo_address = address.resolve_address(loaded)
    credential = token.require_token(repo_address.api_url)
    api = GitHubApi(repo_address.api_url, repo_address.repo, credential, 0, print)
    access.try_requests(api, loaded.playbook.upstream.branch)
    summary = f"The token from {credential.source} can read the pull requests, rules and checks of {repo_address.repo}."
    return summary if merging.may_merge(api) else f"{summary} A maintainer has to merge."


def _check_reload(loaded: PlaybookFile, target: Environment) -> str:
    service = Service.real(target.runtime, {})
    refuse_user_checkout(target.runtime, loaded.repository.top)
    service.refuse_missing_token()
    with open_project(loaded, Progress()) as project:
        if problem := provability.find_problem(project, target):
            raise UnobservableError(codes.REVISION_UNPROVED, problem)
    if not service.url:
        return "Hosts launch the server on stdio."
    if not service.runtime.start:
        return f"{'Something' if service.port_is_held() else 'Nothing'} listens at {service.url}."
    if instance := instances.find_running(service):
        return f"Process {instance.pid} was started from {instance.revision[:12]}."
    if service.port_is_held():
        raise RollproofError(
            codes.OLD_PROCESS_HOLDS_PORT, f"A process that Rollproof does not manage holds {service.url}."
        )
    return f"Nothing serves {service.url} yet."


def _check_upstream(loaded: PlaybookFile) -> str:
    upstream = loaded.playbook.upstream
    url = user_repo.remote_url(loaded.repository, upstream.remote)
    git = user_repo.with_credentials(Git("/", timeout=60), loaded.repository)
    result = git.try_run("ls-remote", "--exit-code", "--", url, f"refs/heads/{upstream.branch}")
    if result.code == 2:
        raise RollproofError("UNKNOWN_REF", f"{upstream.remote} has no branch {upstream.branch}.")
    if result.code:
        raise UnobservableError("UPSTREAM_UNREACHABLE", f"{upstream.remote} did not answer: {result.stderr}")
    return f"{upstream.remote} has {upstream.branch} at {result.output[:12].decode()}."


def _check_programs(loaded: PlaybookFile) -> str:
    """Check that the first word of each command is on PATH. A word with a path is skipped: the setup may create it."""
    playbook = loaded.playbook
    variables = environment.build_command_environment([loaded.repository.top])
    programs = {}
    for command in (*playbook.setup, *playbook.checks.values(), *playbook.witnesses.values()):
        first_word = re.match(r"\s*([\w.+-]+)(\s|$)", format_command(command.run))
        if first_word and first_word[1] not in _SHELL_WORDS:
            name = first_word[1]
            programs[name] = find_program(name, "/", (variables | command.env).get("PATH"))
    flows = (playbook.e2e, *(server.e2e for server in playbook.servers.values()))
    hosts = [(flow.command or (flow.host,))[0] for flow in flows if flow and flow.host != "sdk"]
    for name in (*hosts, *(playbook.preview.hosts if playbook.preview else ())):
        programs[name] = find_program(name, "/", variables.get("PATH"))
    if missing := [name for name, path in programs.items() if path is None]:
        raise RollproofError("PROGRAM_NOT_FOUND", f"Not on the PATH that checks get: {shlex.join(missing)}.")
    return f"Found {', '.join(programs)}." if programs else "The playbook names no program to look for on PATH."


def _check_runtime(path: Path | None) -> str:
    config = configuration.load(path)
    catalogue = profiles.load_catalogue(config, None)
    problems = list(catalogue.problems)
    for name, profile in catalogue.profiles.items():
        try:
            readiness.find_worker(profile, os.getcwd())
        except RollproofError as error:
            problems.append(f"{name}: {error.message}")
    if problems:
        raise RollproofError("BAD_PROFILE", "\n".join(problems))
    roots = ", ".join(map(str, config.allowed_roots)) or "none"
    source = config.path or "The default configuration"
    return f"{source}: {count_of(len(catalogue.profiles), 'profile')}. Allowed roots: {roots}."
