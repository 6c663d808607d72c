"""Handlers for the tasks of Rollproof and of dev-loops."""

import os

from rollproof_runtime.guard.acts import HumanOnlyTask, TaskChange, Undecided
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall
from rollproof_runtime.guard.shell.scope import is_known

_READING_TASKS = """status list verify review doctor contract agents.list agents.show evidence.verify evidence.report
    evidence.export evidence.key guard.explain replay.verify replay.report"""
# Under `invoke`, Rollproof's tasks are mixed with the project's own. These names and prefixes identify Rollproof's.
_CHANGING_TASKS = """run rehearse clean port check witness preview pr ci ready merge recheck deploy rollback reload
    schema compat login e2e demo init serve"""
_TASK_PREFIXES = ("agents.", "evidence.", "guard.", "replay.", "runtime.")
_HUMAN_ONLY_TASKS = ("approve", "attest")
# The options that take no value. Every other option is assumed to take one.
_SWITCHES = """--json --rehearsal --continue --discard --patch --read-only --subagent --dry --echo --pty --debug
    --all --e2e --logout --warn-only --no-dedupe -d -e -p -R -w"""
_OUTPUT_OPTIONS = "--save --out --markdown --junit"
# The options whose value may be the word "approve" or "attest" without naming the task.
_FREE_TEXT_OPTIONS = (
    "--command --id --playbook --path --agent --name --dir --only --note --criterion --env --source --onto -k"
)
_READING_LOOP_VERBS = """info loop-state reviewer-state gate-coordination linked-issue-pr issue-refinement watch-ci
    spec-lint"""


def _handle_rollproof(call: ProgramCall) -> None:
    """Handle `rollproof` and `invoke`. One command line can name several tasks."""
    value_options = {word for word in call.args if word.startswith("-")} - set(_SWITCHES.split())
    options = Options(call.args, " ".join(value_options))
    if options.has("-h --help -l --list -V --version"):
        return
    through_invoke = call.name in ("invoke", "inv")
    names_collection = "rollproof" in options.value("-c --collection")
    if through_invoke and not names_collection and _has_unrelated_tasks_file(call.scope.folder):
        return
    for task in _HUMAN_ONLY_TASKS:
        # After a switch that _SWITCHES does not list, the task would be parsed as that switch's value.
        may_be_misparsed = task in call.args and task not in options.values(_FREE_TEXT_OPTIONS)
        if task in options.operands or may_be_misparsed:
            call.record(HumanOnlyTask(f"rollproof {task}"))
    call.record_writes(*options.values(_OUTPUT_OPTIONS))
    for task in options.operands:
        runs_without_rollout = task in ("ci", "schema", "compat") and options.has("--repo --url --command")
        makes_calls = task == "verify" and options.has("--e2e")
        if not is_known(task):
            call.record(Undecided("Rollproof's task is computed", may_be_gated=not through_invoke))
        elif (task in _READING_TASKS.split() and not makes_calls) or runs_without_rollout:
            continue
        elif not through_invoke or makes_calls or task in _CHANGING_TASKS.split() or task.startswith(_TASK_PREFIXES):
            call.record(TaskChange(f"rollproof {task}"))


def _has_unrelated_tasks_file(folder: str) -> bool:
    """Return whether there is a tasks.py at or above the folder, and the nearest does not mention Rollproof."""
    while True:
        path = os.path.join(folder, "tasks.py")
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return b"rollproof" not in file.read()
        parent = os.path.dirname(folder)
        if parent == folder:
            return False
        folder = parent


def _handle_dev_loops(call: ProgramCall) -> None:
    options = Options(call.args, "--repo --pr --issue")
    group = options.operand(0)
    verb = options.operand(1)
    if options.has("-h --help"):
        return
    if not is_known(group):
        call.record_undecided("dev-loops' task is computed")
    elif (
        group in ("gate", "pr")
        or (group == "loop" and verb not in _READING_LOOP_VERBS.split())
        or (group, verb) == ("queue", "run")
    ):
        call.record(TaskChange(f"dev-loops {group} {verb}".strip()))


HANDLERS: dict[str, Handler] = {
    "rollproof rollproof_playbooks invoke inv": _handle_rollproof,
    "dev-loops": _handle_dev_loops,
}
