"""Run the playbook's setup and then other commands, and check that the tree matches its commit before and after."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.checks.setup_cache import SetupCache
from rollproof_playbooks.git import shared_state, trees
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook.commands import Setup
from rollproof_runtime.git import escape_undecodable
from rollproof_runtime.workspace import baseline
from rollproof_runtime.workspace.baseline import Baseline
from rollproof_runtime.workspace.observation import ChangeKind
from rollproof_runtime.workspace.scanner import WorkspaceScanner


@dataclass(frozen=True)
class TreeRun:
    """The results of running commands on one commit."""

    setup: tuple[Item, ...]
    items: tuple[Item, ...]
    """The commands' results. It is empty if the setup did not pass. If the tree changed, no item is a pass."""
    problem: Item | None
    """A failed setup, or a tree that no longer matches the commit."""


def run_on_commit(
    checkout: Checkout, commit: str, setup: Sequence[Setup], commands: CommandRunner, work: Callable[[], list[Item]]
) -> TreeRun:
    """Check out `commit`, run the setup commands that cannot be reused, and call `work` on the result."""
    checkout.check_out(commit)
    checkout.match_fresh_clone()
    if not commands.folder_in(checkout.path).is_dir():
        summary = f"The commands run in {commands.cwd}, which {commit[:12]} does not have. Commit it, or set `cwd`."
        return TreeRun((), (), Item(name="cwd", verdict=Verdict.UNKNOWN, code="NO_FOLDER", summary=summary))
    cache = SetupCache(checkout, commit, setup, commands.environment, commands.cwd)
    reusable = cache.keep_reusable()

    with shared_state.restoring(checkout) as has_git_state_changed, checkout.in_use():
        before = baseline.take(str(checkout.path))
        setup_items = [_reused_item(index) for index in range(reusable)]
        for index in range(reusable, len(setup)):
            with cache.observe_reads(before) as reads:
                item, _log = commands.run(_setup_name(index), setup[index], commands.folder_in(checkout.path))
            commands.progress.item_finished(item)
            setup_items.append(item)
            if item.verdict is not Verdict.PASS:
                checkout.update_state(made=())
                return TreeRun(tuple(setup_items), (), item.model_copy(update={"code": codes.SETUP_FAILED}))
            cache.add(reads, is_reusable=not has_git_state_changed())
        items = work()
        problem = _find_tree_problem(checkout, commit, before)
    if problem:
        checkout.update_state(made=())
        checkout.remove_stray_paths()
        voided = {
            "verdict": Verdict.UNKNOWN,
            "code": problem.code,
            "summary": "The tree changed while the commands ran.",
        }
        items = [item.model_copy(update=voided) if item.verdict is Verdict.PASS else item for item in items]
    return TreeRun(tuple(setup_items), tuple(items), problem)


def _setup_name(index: int) -> str:
    return f"setup {index + 1}"


def _reused_item(index: int) -> Item:
    return Item(
        name=_setup_name(index), verdict=Verdict.PASS, code="REUSED", summary="Nothing that it read has changed."
    )


def _find_tree_problem(checkout: Checkout, commit: str, before: Baseline) -> Item | None:
    """Return an item if HEAD or a tracked file changed, or if that cannot be determined.

    If nothing at all changed, this also marks the checkout as not in use, so that it is not restored.
    """
    with tempfile.TemporaryDirectory() as scratch:
        scanner = WorkspaceScanner(before, scratch)
        scan = scanner.scan()
    submodules = checkout.find_edited_submodules()
    if not (scan.changed or scan.unknown or scan.ignored or scanner.head != commit or submodules):
        checkout.update_state(in_use=False)
    edited = {
        path
        for path, change in scan.changed.items()
        if change is ChangeKind.FILE and (before.index_entries(path) or not scanner.differs_on_disk(path))
    }
    edited.update(submodules)
    if edited or scanner.head != commit:
        changed = trees.list_paths(edited) or "HEAD"
        summary = (
            f"A command changed {changed}, so the results prove nothing about the head. "
            f"The edits are in {checkout.set_aside}."
        )
        return Item(name="tree", verdict=Verdict.FAIL, code="TREE_CHANGED", summary=summary)
    unknown = [path for path in scan.unknown if path.startswith(".git/index") or before.index_entries(path)]
    if unknown:
        summary = f"Could not tell whether {escape_undecodable(min(unknown))} changed. {scan.unknown[min(unknown)]}"
        return Item(name="tree", verdict=Verdict.UNKNOWN, code="TREE_UNKNOWN", summary=summary)
    return None
