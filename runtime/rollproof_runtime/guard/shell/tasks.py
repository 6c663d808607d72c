"""The tasks of Rollproof and of dev-loops."""

import os

from rollproof_runtime.guard import acts
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall
from rollproof_runtime.guard.shell.scope import is_known

_READS = """status review doctor contract agents.list agents.show evidence.verify evidence.report evidence.export
    evidence.key guard.explain replay.verify replay.report"""
# Under `invoke`, ours stand among the project's own.
_CHANGES = "run rehearse clean port check witness pr ci ready merge recheck reload schema e2e demo init serve"
_GROUPS = ("agents.", "evidence.", "guard.", "replay.", "runtime.")
_SWITCHES = """--json --rehearsal --continue --discard --patch --read-only --subagent --dry --echo --pty --debug
    --warn-only --no-dedupe -d -e -p -R -w"""
_OUTPUTS = "--save --out"
_PERSONS = ("approve", "attest")
_TEXTS = "--command --id --playbook --path --agent --name --dir --only --note --criterion -k"
_LOOP_READS = "info loop-state reviewer-state gate-coordination linked-issue-pr issue-refinement watch-ci spec-lint"


def _rollproof(run: ProgramCall) -> None:
    """One line can name several tasks."""
    options = Options(run.words, " ".join({word for word in run.words if word[:1] == "-"} - set(_SWITCHES.split())))
    through_invoke = run.name in ("invoke", "inv")
    if options.has("-h --help -l --list -V --version"):
        return
    if through_invoke and "rollproof" not in options.value("-c --collection") and _has_other_tasks(run):
        return
    for task in _PERSONS:  # After a switch that is not listed above, it would pass for a value.
        if task in options.operands or (task in run.words and task not in options.values(_TEXTS)):
            run.does(acts.HumanOnlyTask(f"rollproof {task}"))
    run.writes(*options.values(_OUTPUTS))
    for task in options.operands:
        stands_alone = task in ("ci", "schema") and options.has("--repo --url --command")
        if not is_known(task):
            run.does(acts.Undecided("Rollproof's task is computed", may_be_gated=not through_invoke))
        elif task in _READS.split() or stands_alone:
            continue
        elif not through_invoke or task in _CHANGES.split() or task.startswith(_GROUPS):
            run.does(acts.TaskChange(f"rollproof {task}"))


def _has_other_tasks(run: ProgramCall) -> bool:
    """Whether the nearest tasks.py leaves Rollproof out."""
    folder = run.scope.folder
    while not os.path.isfile(path := os.path.join(folder, "tasks.py")):
        if folder == (folder := os.path.dirname(folder)):
            return False
    with open(path, "rb") as file:
        return b"rollproof" not in file.read()


def _dev_loops(run: ProgramCall) -> None:
    options = Options(run.words, "--repo --pr --issue")
    group, verb = options.operand(0), options.operand(1)
    if options.has("-h --help"):
        return
    if not is_known(group):
        run.cannot_tell("dev-loops' task is computed")
    elif (
        group in ("gate", "pr")
        or (group == "loop" and verb not in _LOOP_READS.split())
        or (group, verb) == ("queue", "run")
    ):
        run.does(acts.TaskChange(f"dev-loops {group} {verb}".strip()))


READERS: dict[str, Handler] = {"rollproof rollproof_playbooks invoke inv": _rollproof, "dev-loops": _dev_loops}
