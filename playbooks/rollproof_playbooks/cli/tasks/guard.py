"""Tasks that set up the delegation guard, and show how it would judge a command."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, names
from rollproof_playbooks.cli.screen import Screen
from rollproof_runtime.guard.settings import (
    DEFAULT_DELEGATES,
    DEFAULT_HELPERS,
    DEFAULT_HOST,
    HOSTS,
    GuardSettings,
    is_read_only_requested,
)

if TYPE_CHECKING:
    from rollproof_playbooks.guard.install import FileContents
    from rollproof_runtime.guard.decision import Decision

_HOST_CHOICES = f"{', '.join(HOSTS)}, a comma-separated list of these, or all"
_MAX_EFFECTS_SHOWN = 20


@command(
    host=f"The host: {_HOST_CHOICES}. Default: {DEFAULT_HOST}.",
    read_only="Make the main agent read-only. Without this flag, only the gates apply.",
    subagent="Add a definition of the delegate, for Claude Code and OpenCode.",
    delegates="The subagent types and profiles that may make changes, separated by commas.",
    helpers="The subagent types that a delegate may hand work to, separated by commas.",
    program="The program that the host runs. Default: the full path of this installation's rollproof-guard.",
)
def install(
    screen: Screen,
    host: str = DEFAULT_HOST,
    read_only: bool = False,
    subagent: bool = False,
    delegates: str = ",".join(DEFAULT_DELEGATES),
    helpers: str = ",".join(DEFAULT_HELPERS),
    program: str | None = None,
) -> Answer:
    """Add the guard to a host's settings for the current repository."""
    from rollproof_playbooks.guard.install import PROGRAM, find_guard_program, list_manual_steps, plan_install

    host_names = _parse_hosts(host)
    repo_root = _find_repo_root()
    delegate_names = names(delegates)
    helper_names = names(helpers)
    if not delegate_names or not all(re.fullmatch(r"\w[\w.:-]*", name) for name in delegate_names + helper_names):
        raise RollproofError(
            "BAD_CALL", "--delegates and --helpers take comma-separated names made of letters, digits and `_.:-`."
        )
    if program and os.path.basename(program) != PROGRAM:
        raise RollproofError("BAD_CALL", f"--program must be {PROGRAM}, or a path that ends in it.")
    contents: FileContents = {}
    notes = []
    for host_name in host_names:
        settings = GuardSettings(host_name, read_only=read_only, delegates=delegate_names, helpers=helper_names)
        contents |= plan_install(repo_root, settings, program or find_guard_program(), subagent=subagent)
        notes += list_manual_steps(host_name, uses_delegate=read_only or subagent)
    answer = _write_and_report(screen, "install", repo_root, contents)
    screen.say("The main agent is read-only." if read_only else "The agent may write. The draft gate applies.")
    for note in notes:
        screen.say(note)
    return answer | {"hosts": host_names, "readOnly": read_only, "notes": notes}


@command(host=f"The host: {_HOST_CHOICES}. Default: all.")
def uninstall(screen: Screen, host: str = "all") -> Answer:
    """Remove the guard from the hosts' settings for the current repository."""
    from rollproof_playbooks.guard.install import plan_uninstall

    host_names = _parse_hosts(host)
    repo_root = _find_repo_root()
    contents: FileContents = {}
    for host_name in host_names:
        contents |= plan_uninstall(repo_root, host_name)
    if not contents:
        screen.row(Verdict.PASS, "uninstall", "The guard is not installed here.")
    return _write_and_report(screen, "uninstall", repo_root, contents)


@command(
    command="The shell command to judge. It is not run.",
    path="Judge a write to this file, instead of a command.",
    host="The host whose settings apply. Default: the first host that has the guard in this repository.",
    read_only="Judge in the read-only mode, whichever mode is installed.",
    agent="Judge a call from a subagent of this type. Default: the main agent.",
)
def explain(
    screen: Screen,
    command: str | None = None,
    path: str | None = None,
    host: str | None = None,
    read_only: bool = False,
    agent: str | None = None,
) -> Answer:
    """Show how the guard would judge a command, and why."""
    from rollproof_runtime.guard import GuardError
    from rollproof_runtime.guard.acts import Act, Write
    from rollproof_runtime.guard.decision import decide
    from rollproof_runtime.guard.hosts import HookCall
    from rollproof_runtime.guard.policy import GUARD_ERROR

    if (command is None) == (path is None):
        raise RollproofError("BAD_CALL", "Pass either --command 'COMMAND' or --path FILE.")
    folder = os.getcwd()
    environment = dict(os.environ)
    settings = _find_settings(folder, _parse_hosts(host or "all"))
    if read_only or is_read_only_requested(environment):
        settings.read_only = True
    writes: list[Act] = [Write(os.path.join(folder, os.path.expanduser(path)))] if path else []
    try:
        decision = decide(HookCall(folder, agent, command=command, acts=writes), settings, environment)
    except GuardError as error:
        raise UnobservableError(GUARD_ERROR, f"The guard could not judge this call: {error}.") from error
    return _report_decision(screen, decision, settings)


def _parse_hosts(text: str) -> tuple[str, ...]:
    host_names = HOSTS if text.strip() == "all" else names(text.lower())
    if not host_names or not set(host_names) <= set(HOSTS):
        raise RollproofError("BAD_CALL", f"--host: expected {_HOST_CHOICES}. Found {text!r}.")
    return host_names


def _find_repo_root() -> Path:
    from rollproof_playbooks.playbook.file import find_repository

    return Path(find_repository().top)


def _find_settings(folder: str, host_names: tuple[str, ...]) -> GuardSettings:
    """Return the settings of the first host that has the guard installed, or else the first host's defaults."""
    from rollproof_playbooks.guard.install import read_installed_settings
    from rollproof_runtime.guard.paths import find_worktree_root

    if repo_root := find_worktree_root(folder):
        for host_name in host_names:
            if settings := read_installed_settings(Path(repo_root), host_name):
                return settings
    return GuardSettings(host_names[0])


def _write_and_report(screen: Screen, task: str, repo_root: Path, contents: "FileContents") -> Answer:
    from rollproof_playbooks.guard.install import write_files

    changed = write_files(repo_root, contents)
    for path in contents:
        if path not in changed:
            action = "Unchanged:"
        elif path.exists():
            action = "Wrote"
        else:
            action = "Removed"
        screen.row(Verdict.PASS, task, f"{action} {path.relative_to(repo_root)}")
    return {"verdict": Verdict.PASS, "changed": [str(path) for path in changed]}


def _report_decision(screen: Screen, decision: "Decision", settings: GuardSettings) -> Answer:
    from rollproof_runtime.guard import hosts

    objection = decision.objection
    if objection is None:
        host_decision = "allow"
        verdict = Verdict.PASS
        reason = "No objection."
        screen.row(verdict, host_decision, reason)
    else:
        host_decision = hosts.choose_decision(settings.host, objection)
        verdict = Verdict.WAITING if host_decision == hosts.ASK else Verdict.FAIL
        reason = objection.reason
        screen.row(verdict, host_decision, f"{reason} [{objection.rule}]")
    mode = "read-only" if settings.read_only else "single-agent"
    screen.say(f"Mode: {mode}. Role: {decision.role}. Host: {settings.host}.")
    effects = list(dict.fromkeys(map(str, decision.acts)))
    for effect in effects[:_MAX_EFFECTS_SHOWN]:
        screen.say(f"It would {effect}.")
    return {
        "verdict": verdict,
        "decision": host_decision,
        "code": objection.rule if objection else None,
        "reason": reason,
        "effects": effects,
        "mode": mode,
        "role": decision.role,
        "host": settings.host,
    }


TASKS = (install, uninstall, explain)
