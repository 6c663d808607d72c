"""Create the commit that the local forge moves upstream to, by the playbook's merge method."""

from dataclasses import dataclass
from pathlib import Path

from rollproof_playbooks import codes
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.git.clone import Clone, as_committer_of
from rollproof_playbooks.outcome import StepFailedError
from rollproof_runtime.git import Git


@dataclass(frozen=True)
class MergeRequest:
    head: str
    onto: str
    branch: str
    title: str


def create_merge(clone: Clone, request: MergeRequest, method: str | None, scratch: Path) -> str:
    """Return the merged commit, which is created in `clone`.

    With no method, the merge is a fast-forward where possible, so that upstream gets the commit that was checked.
    """
    if method == "squash":
        return _squash(clone.git, request)
    if method != "merge" and clone.git.is_ancestor(request.onto, request.head):
        return request.head
    if method == "rebase":
        return _rebase(Checkout(scratch, clone), request)
    git = as_committer_of(clone.git, request.head)
    parents = ("-p", request.onto, "-p", request.head)
    return git.read_line("commit-tree", *parents, "-m", f"Merge {request.branch}", _merge_trees(git, request))


def _merge_trees(git: Git, request: MergeRequest) -> str:
    result = git.try_run("merge-tree", "--write-tree", "--no-messages", request.onto, request.head)
    if result.code == 1:
        raise _conflict_error()
    return result.check_output().decode().strip()


def _squash(git: Git, request: MergeRequest) -> str:
    """Create one commit, by the head's author. A single commit keeps its message, and several have theirs listed."""
    commits = f"{request.onto}..{request.head}"
    if git.read_line("rev-list", "--count", commits) == "1":
        message = git.run("log", "--format=%B", commits)
    else:
        message = f"{request.title}\n\n".encode() + git.run("log", "--reverse", "--format=* %B", commits)
    name, email = git.read_line("log", "-1", "--format=%an%x00%ae", request.head).split("\0")
    git = as_committer_of(git, request.head).with_variables(GIT_AUTHOR_NAME=name or "unknown", GIT_AUTHOR_EMAIL=email)
    return git.read_line("commit-tree", "-p", request.onto, _merge_trees(git, request), stdin=message.rstrip() + b"\n")


def _rebase(worktree: Checkout, request: MergeRequest) -> str:
    try:
        worktree.check_out(request.head)
        git = as_committer_of(worktree.git, request.head).with_settings(("rerere.enabled", "false"))
        result = git.try_run("rebase", "--quiet", "--reapply-cherry-picks", request.onto)
        if result.code and git.run("ls-files", "--unmerged"):
            raise _conflict_error()
        result.check_output()
        if git.read_line("rev-parse", "HEAD^{tree}") != _merge_trees(git, request):
            raise _conflict_error()  # The rebase has lost part of the change, or undone part of upstream.
        return git.read_line("rev-parse", "HEAD")
    finally:
        worktree.remove()


def _conflict_error() -> StepFailedError:
    return StepFailedError(codes.UPSTREAM_MOVED, "The head now conflicts with upstream. Port it again.")
