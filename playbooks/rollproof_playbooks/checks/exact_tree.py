"""Work on a tree that equals its commit before and after, with the playbook's setup in place."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import Shell
from rollproof_playbooks.git.checkout import Checkout, Made
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook.model import Setup
from rollproof_runtime.agents.attribution import shown
from rollproof_runtime.workspace import baseline
from rollproof_runtime.workspace.baseline import Baseline
from rollproof_runtime.workspace.observation import Change
from rollproof_runtime.workspace.scanner import Survey


@dataclass(frozen=True)
class Trial:
    setup: tuple[Item, ...]
    items: tuple[Item, ...]
    """Empty if the setup did not pass. If the tree changed, none is a pass."""
    fault: Item | None
    """What is wrong with the trial itself: its setup, or its tree."""


def run(checkout: Checkout, commit: str, setup: Sequence[Setup], shell: Shell, work: Callable[[], list[Item]]) -> Trial:
    checkout.place(commit)
    keys = _keys(checkout, setup)
    reusable = 0
    for key, made in zip(keys, checkout.made, strict=False):
        if key != made.key or not all(os.path.lexists(checkout.path / path) for path in made.paths):
            break
        reusable += 1
    # A later command may have written into what an earlier one made, so those are run again too.
    reusable = reusable if reusable == len(checkout.made) else 0
    checkout.note(made=checkout.made[:reusable])
    checkout.clear_strays()

    with checkout.in_use():
        before = baseline.take(str(checkout.path))
        ran = [_reused(index) for index in range(reusable)]
        for index in range(reusable, len(setup)):
            item = shell.run(_name(index), setup[index], checkout.path)[0]
            shell.progress.settled(item)
            ran.append(item)
            if item.verdict is not Verdict.PASS:
                checkout.note(made=())
                return Trial(tuple(ran), (), item.model_copy(update={"code": "SETUP_FAILED"}))
            checkout.note(made=(*checkout.made, Made(key=keys[index], paths=tuple(sorted(checkout.strays())))))
        items = work()
        fault = _tree_fault(checkout, commit, before)
    if fault:
        checkout.note(made=())
        checkout.clear_strays()
        voided = {"verdict": Verdict.UNKNOWN, "code": fault.code, "summary": "It ran on a tree that changed."}
        items = [item.model_copy(update=voided) if item.verdict is Verdict.PASS else item for item in items]
    return Trial(tuple(ran), tuple(items), fault)


def _name(index: int) -> str:
    return f"setup {index + 1}"


def _reused(index: int) -> Item:
    return Item(name=_name(index), verdict=Verdict.PASS, code="REUSED", summary="Its inputs have not changed.")


def _keys(checkout: Checkout, setup: Sequence[Setup]) -> list[str]:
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


def _tree_fault(checkout: Checkout, commit: str, before: Baseline) -> Item | None:
    with tempfile.TemporaryDirectory() as scratch:
        survey = Survey(before, scratch)
        seen = survey.scan()
    if not (seen.changed or seen.unknown or seen.ignored or survey.head != commit):
        checkout.note(in_use=False)
    edited = [
        path
        for path, change in seen.changed.items()
        if change is Change.FILE and (before.index_entries(path) or not survey.has_other_content(path))
    ]
    if edited or survey.head != commit:
        what = ", ".join(shown(edited, "")[:5]) or "HEAD"
        summary = f"A command changed {what}, so nothing is proved of the head. The edits are in {checkout.set_aside}."
        return Item(name="tree", verdict=Verdict.FAIL, code="TREE_CHANGED", summary=summary)
    if unknown := [path for path in seen.unknown if path.startswith(".git/index") or before.index_entries(path)]:
        summary = f"Could not tell whether {shown(unknown, '')[0]} changed. {seen.unknown[min(unknown)]}"
        return Item(name="tree", verdict=Verdict.UNKNOWN, code="TREE_UNKNOWN", summary=summary)
    return None
