"""Work on a tree that equals its commit before and after, with the playbook's setup in place."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.git.checkout import Checkout, SetupOutput
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook.model import Setup
from rollproof_runtime.agents.attribution import display_paths
from rollproof_runtime.workspace import baseline
from rollproof_runtime.workspace.baseline import Baseline
from rollproof_runtime.workspace.observation import ChangeKind
from rollproof_runtime.workspace.scanner import WorkspaceScanner


@dataclass(frozen=True)
class TreeRun:
    setup: tuple[Item, ...]
    items: tuple[Item, ...]
    """Empty if the setup did not pass. If the tree changed, none is a pass."""
    problem: Item | None
    """What is wrong with the trial itself: its setup, or its tree."""


def run(
    checkout: Checkout, commit: str, setup: Sequence[Setup], commands: CommandRunner, work: Callable[[], list[Item]]
) -> TreeRun:
    checkout.check_out(commit)
    keys = _compute_setup_keys(checkout, setup)
    reusable = 0
    for key, made in zip(keys, checkout.setup_outputs, strict=False):
        if key != made.key or not all(os.path.lexists(checkout.path / path) for path in made.paths):
            break
        reusable += 1
    # A later command may have written into what an earlier one made, so those are run again too.
    reusable = reusable if reusable == len(checkout.setup_outputs) else 0
    checkout.update_state(made=checkout.setup_outputs[:reusable])
    checkout.remove_stray_paths()

    with checkout.in_use():
        before = baseline.take(str(checkout.path))
        ran = [_reused_item(index) for index in range(reusable)]
        for index in range(reusable, len(setup)):
            item = commands.run(_setup_name(index), setup[index], checkout.path)[0]
            commands.progress.item_finished(item)
            ran.append(item)
            if item.verdict is not Verdict.PASS:
                checkout.update_state(made=())
                return TreeRun(tuple(ran), (), item.model_copy(update={"code": "SETUP_FAILED"}))
            checkout.update_state(
                made=(
                    *checkout.setup_outputs,
                    SetupOutput(key=keys[index], paths=tuple(sorted(checkout.stray_paths()))),
                )
            )
        items = work()
        problem = _find_tree_problem(checkout, commit, before)
    if problem:
        checkout.update_state(made=())
        checkout.remove_stray_paths()
        voided = {"verdict": Verdict.UNKNOWN, "code": problem.code, "summary": "It ran on a tree that changed."}
        items = [item.model_copy(update=voided) if item.verdict is Verdict.PASS else item for item in items]
    return TreeRun(tuple(ran), tuple(items), problem)


def _setup_name(index: int) -> str:
    return f"setup {index + 1}"


def _reused_item(index: int) -> Item:
    return Item(name=_setup_name(index), verdict=Verdict.PASS, code="REUSED", summary="Its inputs have not changed.")


def _compute_setup_keys(checkout: Checkout, setup: Sequence[Setup]) -> list[str]:
    """Each names a command, its inputs and all before it. With no inputs named, the whole tree is."""
    digest, keys = hashlib.sha256(), []
    for index, command in enumerate(setup):
        digest.update(command.model_dump_json(exclude_defaults=True).encode())
        if not command.inputs:
            digest.update(checkout.git.run("rev-parse", "HEAD^{tree}"))
        listed = [checkout.git.run("ls-files", "--stage", "-z", "--", f":(){path}") for path in command.inputs]
        if listed and not any(listed):
            raise RollproofError("BAD_PLAYBOOK", f"setup.{index}.inputs: no tracked file is {command.inputs[0]}.")
        digest.update(b"".join(listed))
        keys.append(digest.hexdigest())
    return keys


def _find_tree_problem(checkout: Checkout, commit: str, before: Baseline) -> Item | None:
    with tempfile.TemporaryDirectory() as scratch:
        scanner = WorkspaceScanner(before, scratch)
        seen = scanner.scan()
    if not (seen.changed or seen.unknown or seen.ignored or scanner.head != commit):
        checkout.update_state(in_use=False)
    edited = [
        path
        for path, change in seen.changed.items()
        if change is ChangeKind.FILE and (before.index_entries(path) or not scanner.has_other_content(path))
    ]
    if edited or scanner.head != commit:
        what = ", ".join(display_paths(edited, "")[:5]) or "HEAD"
        summary = f"A command changed {what}, so nothing is proved of the head. The edits are in {checkout.set_aside}."
        return Item(name="tree", verdict=Verdict.FAIL, code="TREE_CHANGED", summary=summary)
    if unknown := [path for path in seen.unknown if path.startswith(".git/index") or before.index_entries(path)]:
        summary = f"Could not tell whether {display_paths(unknown, '')[0]} changed. {seen.unknown[min(unknown)]}"
        return Item(name="tree", verdict=Verdict.UNKNOWN, code="TREE_UNKNOWN", summary=summary)
    return None
