"""Undo what commands write to the clone's config, refs and hooks. Its worktrees share them, and they outlast a run."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rollproof_evidence import durable
from rollproof_playbooks.git.checkout import Checkout, remove_path
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.git.commits import to_lines
from rollproof_playbooks.state_file import StateFile

_REF_FOLDERS = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")


class _SharedState(StateFile):
    config: str
    refs: dict[str, str]
    hooks: tuple[str, ...]


@contextmanager
def restoring(checkout: Checkout) -> Iterator[Callable[[], bool]]:
    """Restore the state when the block ends, or in the next run after a kill. Yield a test for whether it changed."""
    if not checkout.is_worktree:
        yield lambda: False
        return
    clone = checkout.clone
    path = clone.path.with_name("git-state.json")
    saved = _SharedState.read(path)
    if saved:
        _restore(checkout, saved)
    else:
        saved = _read(clone)
        saved.write(path)
    try:
        yield lambda: _read(clone) != saved
    finally:
        _restore(checkout, saved)
        path.unlink()


def _read(clone: Clone) -> _SharedState:
    listing = clone.git.read_line("for-each-ref", "--format=%(refname) %(objectname)", *_REF_FOLDERS)
    return _SharedState(
        config=os.fsdecode((clone.path / "config").read_bytes()),
        refs=dict(line.split(" ") for line in listing.split("\n") if line),
        hooks=tuple(sorted(hook.name for hook in clone.path.glob("hooks/*"))),
    )


def _restore(checkout: Checkout, saved: _SharedState) -> None:
    clone = checkout.clone
    current = _read(clone)
    if current.config != saved.config:
        durable.write(clone.path / "config", os.fsencode(saved.config))
    for name in set(current.hooks).difference(saved.hooks):
        remove_path(clone.path / "hooks" / name)
    if current.refs != saved.refs:
        checkout.git.try_run("checkout", "--quiet", "--detach")  # HEAD may be on a branch that is about to go.
        deletions = [f"delete {ref}" for ref in current.refs.keys() - saved.refs.keys()]
        updates = [f"update {ref} {value}" for ref, value in saved.refs.items() if current.refs.get(ref) != value]
        for commands in (deletions, updates):
            clone.git.run("update-ref", "--no-deref", "--stdin", stdin=to_lines(commands))
