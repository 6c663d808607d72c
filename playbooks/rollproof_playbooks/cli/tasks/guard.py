"""Tasks that set up the delegation guard, and show what it would say."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, names
from rollproof_playbooks.cli.screen import Screen
from rollproof_runtime.guard.settings import (
    DEFAULT_DELEGATES,
    DEFAULT_HELPERS,
    HOSTS,
    GuardSettings,
    is_read_only_requested,
)

if TYPE_CHECKING:
    from rollproof_playbooks.guard.install import FileContents

_HOSTS = f"{', '.join(HOSTS)}; several with commas, or all."


@command(
    host=f"{_HOSTS} Default: claude.",
    read_only="Make the main agent read-only. Without it, only the draft gate applies.",
    subagent="Add a definition of the delegate, for Claude Code and OpenCode.",
    delegates="The subagent types and profiles that may make changes, with commas.",
    helpers="The subagent types that a delegate may hand on to, with commas.",
    program="What the host runs. Default: this rollproof-guard, by its full path.",
)
def install(
    screen: Screen,
    host: str = HOSTS[0],
    read_only: bool = False,
    subagent: bool = False,
    delegates: str = ",".join(DEFAULT_DELEGATES),
    helpers: str = ",".join(DEFAULT_HELPERS),
    program: str | None = None,
) -> Answer:
    """Add the guard to a host's settings for the repository here."""
    from rollproof_playbooks.guard import install as installing

    chosen, top = _hosts(host), _top()
    if not names(delegates) or not all(re.fullmatch(r"\w[\w.:-]*", name) for name in names(f"{delegates},{helpers}")):
        raise RollproofError(
            "BAD_CALL", "--delegates and --helpers take names of letters, digits, `_.:-`, with commas."
        )
    if program and os.path.basename(program) != installing.PROGRAM:
        raise RollproofError("BAD_CALL", f"--program must be {installing.PROGRAM}, or a path that ends in it.")
    contents: FileContents = {}
    for each in chosen:
        settings = GuardSettings(each, read_only=read_only, delegates=names(delegates), helpers=names(helpers))
        contents |= installing.plan_install(
            top, settings, program or installing.find_guard_program(), subagent=subagent
        )
    answer = _applied(screen, "install", top, contents)
    screen.say("The main agent is read-only." if read_only else "The agent may write. The draft gate applies.")
    notes = [note for each in chosen for note in installing.list_manual_steps(each, delegates=read_only or subagent)]
    for note in notes:
        screen.say(note)
    return answer | {"hosts": chosen, "readOnly": read_only, "notes": notes}


@command(host=f"{_HOSTS} Default: all.")
def uninstall(screen: Screen, host: str = "all") -> Answer:
    """Take the guard out of the hosts' settings for the repository here."""
    from rollproof_playbooks.guard import install as installing

    chosen, top = _hosts(host), _top()
    contents = {path: content for each in chosen for path, content in installing.plan_uninstall(top, each).items()}
    if not contents:
        screen.row(Verdict.PASS, "uninstall", "The guard is not installed here.")
    return _applied(screen, "uninstall", top, contents)


@command(
    command="A shell command. It is not run.",
    path="A file that would be written, instead of a command.",
    host="Whose settings count. Default: the first host that has the guard here.",
    read_only="As in the read-only mode, whatever is installed.",
    agent="As a subagent of this type. Default: the main agent.",
)
def explain(
    screen: Screen,
    command: str | None = None,
    path: str | None = None,
    host: str | None = None,
    read_only: bool = False,
    agent: str | None = None,
) -> Answer:
    """Show what the guard would say to a command, and why."""
    from rollproof_playbooks.guard import install as installing
    from rollproof_runtime.guard import acts, hosts, paths
    from rollproof_runtime.guard import decision as deciding

    if (command is None) == (path is None):
        raise RollproofError("BAD_CALL", "Pass either --command 'COMMAND' or --path FILE.")
    chosen, folder, environment = _hosts(host or "all"), os.getcwd(), dict(os.environ)
    top = paths.find_worktree_root(folder)
    found = (installing.read_installed_settings(Path(top), each) for each in chosen if top)
    settings = next(filter(None, found), GuardSettings(chosen[0]))
    settings.read_only |= read_only or is_read_only_requested(environment)
    writes: list[acts.Act] = [acts.Write(os.path.join(folder, os.path.expanduser(path)))] if path else []
    decided = deciding.decide(hosts.HookCall(folder, agent, command=command, found=writes), settings, environment)
    objection, mode = decided.objection, "read-only" if settings.read_only else "single-agent"
    decision = hosts.choose_decision(settings.host, objection) if objection else "allow"
    verdict = {"allow": Verdict.PASS, "ask": Verdict.WAITING, "deny": Verdict.FAIL}[decision]
    reason = objection.reason if objection else "No objection."
    screen.row(verdict, decision, f"{reason} [{objection.rule}]" if objection else reason)
    screen.say(f"Mode: {mode}. Role: {decided.caller}. Host: {settings.host}.")
    effects = list(dict.fromkeys(map(str, decided.found)))
    for effect in effects[:20]:
        screen.say(f"It would {effect}.")
    said = {"decision": decision, "code": objection and objection.rule, "reason": reason, "effects": effects}
    return {"verdict": verdict, **said, "mode": mode, "role": decided.caller, "host": settings.host}


def _hosts(text: str) -> tuple[str, ...]:
    chosen = HOSTS if text.strip() == "all" else names(text.lower())
    if not chosen or not set(chosen) <= set(HOSTS):
        raise RollproofError("BAD_CALL", f"--host: expected {_HOSTS} Found {text!r}.")
    return chosen


def _top() -> Path:
    from rollproof_playbooks.playbook.file import find_repository

    return Path(find_repository().top)


def _applied(screen: Screen, task: str, top: Path, contents: "FileContents") -> Answer:
    from rollproof_playbooks.guard import install as installing

    changed = installing.write_files(top, contents)
    for path in contents:
        done = "Left as it is:" if path not in changed else "Wrote" if path.exists() else "Removed"
        screen.row(Verdict.PASS, task, f"{done} {path.relative_to(top)}")
    return {"verdict": Verdict.PASS, "changed": [str(path) for path in changed]}


TASKS = (install, uninstall, explain)
