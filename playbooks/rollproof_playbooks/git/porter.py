"""Replay a change onto upstream in Rollproof's worktree, and keep the port's state across runs."""

from dataclasses import dataclass, replace

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.git import commit_selection, hand_work, port_state, trees
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.git.commits import list_commits, read_commits
from rollproof_playbooks.git.port_state import PortState
from rollproof_playbooks.git.rebase import Rebase, forget_resolutions
from rollproof_playbooks.git.trees import list_paths
from rollproof_playbooks.git.user_repo import SourceRange
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.model import ChangeSettings


@dataclass(frozen=True)
class PortProgress:
    """How far a port got. It has finished if `state.head` is set, and has stopped at a conflict otherwise."""

    state: PortState
    remark: str = ""
    """Why the port is stopped."""


@dataclass(frozen=True)
class Porter:
    clone: Clone
    worktree: Checkout
    change: ChangeSettings
    pull_branch: str
    definition: str

    def port(self, base: str, source: SourceRange) -> PortProgress:
        earlier = port_state.read(self.worktree)
        user_changes = port_state.find_user_changes(self.worktree)
        if earlier and (earlier.base, earlier.source, earlier.definition) == (base, str(source), self.definition):
            if earlier.head and earlier.expected_tree:
                if not user_changes:
                    self.worktree.check_out(earlier.head, known_clean=True)
                return PortProgress(earlier.model_copy(update={"derivation": source.derivation}))
            if user_changes and not earlier.head:
                return PortProgress(earlier, "Your resolution is still there.")
        if user_changes and earlier and not earlier.head:
            advice = "Finish it with `rollproof port --continue`, or drop it with `rollproof port --discard`."
            raise StepFailedError("WORKTREE_DIRTY", f"{self.worktree.path} has {user_changes}. {advice}")
        if earlier:
            hand_work.remember(self.worktree.port_folder, earlier)
        port_state.abandon(self.worktree)

        selection = commit_selection.select_commits(self.clone, base, source, self.change, self.pull_branch)
        replay = hand_work.list_commits_to_replay(self.clone.git, self.worktree.port_folder, selection.picks)
        state = PortState(
            base=base,
            source=str(source),
            derivation=source.derivation,
            definition=self.definition,
            picks=selection.picks,
            dropped=selection.dropped,
            excluded=tuple(sorted(selection.excluded)),
            reused=replay.reused,
            restored=selection.restored,
            expected_tree=selection.expected.tree,
            expected_conflicts=tuple(sorted(selection.expected.conflicts)),
        )
        if head := self._find_head_without_replay(state, replay):
            self.worktree.check_out(head, known_clean=not user_changes)
            return self._finish(state, head)
        self.worktree.check_out(base, known_clean=not user_changes)
        self._save(state)
        rebase = Rebase(self.worktree, source.tip)
        return self._after_rebase(state, rebase, rebase.start(replay.commits))

    def resume(self) -> PortProgress:
        state = port_state.read(self.worktree)
        if state is None or state.untouched is None or state.head or not self.worktree.path.exists():
            raise RollproofError("NO_CONFLICT", "No port is stopped at a conflict. Run `rollproof port`.")
        if state.definition != self.definition:
            message = "The playbook's `upstream` or `change` was edited during this port. Undo that, or use --discard."
            raise RollproofError("PLAYBOOK_CHANGED", message)
        rebase = Rebase(self.worktree, state.tip)
        if unresolved := rebase.conflicts():
            return PortProgress(state.model_copy(update={"conflicts": unresolved}), "They are not marked as resolved.")
        if unstaged := rebase.unstaged():
            return PortProgress(state, f"Edits to {list_paths(unstaged)} are not staged.")
        changed = self.worktree.git.read_fields("diff-index", "--cached", "--name-only", "-z", state.base)
        if with_markers := rebase.find_conflict_markers(changed, [state.base, state.tip]):
            return PortProgress(state, f"Conflict markers are left in {list_paths(with_markers)}.")
        if not rebase.is_stopped() and self.worktree.git.resolve_commit("HEAD") == state.base:
            raise RollproofError("NO_CONFLICT", "The rebase was aborted. Run `rollproof port --discard`.")
        resolved = state.model_copy(update={"resolved_by_hand": (*state.resolved_by_hand, *state.conflicts)})
        progress = self._after_rebase(resolved, rebase, rebase.resume(state.conflicts))
        if progress.state.head and not state.expected_tree:  # Release 0.2.0 began this port, and chose its commits.
            after, _, tip = state.source.rpartition("..")
            progress = self.port(state.base, SourceRange(tip, after or None))
            return replace(
                progress, state=progress.state.model_copy(update={"resolved_by_hand": resolved.resolved_by_hand})
            )
        return progress

    def discard(self) -> None:
        """Set aside the worktree's edits, and forget the port and every resolution."""
        port_state.abandon(self.worktree)
        self.worktree.discard()
        self.forget_port()
        forget_resolutions(self.worktree)
        hand_work.forget(self.worktree.port_folder)

    def forget_port(self) -> None:
        """Make the next port start afresh."""
        port_state.state_path(self.worktree).unlink(missing_ok=True)

    def _find_head_without_replay(self, state: PortState, replay: hand_work.ReplayList) -> str | None:
        """Return the head if the commits sit on upstream already. Using them as they are keeps their signatures."""
        if not replay.commits:
            return state.base
        last = replay.commits[-1]
        if last != state.tip and not replay.reused:
            return None
        on_base = list_commits(self.clone.git, f"{state.base}..{last}")
        is_on_base = [commit.id for commit in on_base] == replay.commits and on_base[0].parents == (state.base,)
        return last if is_on_base else None

    def _after_rebase(self, state: PortState, rebase: Rebase, conflicts: dict[str, str]) -> PortProgress:
        state = state.model_copy(update={"conflicts": conflicts, "reused": (*state.reused, *rebase.reused)})
        if not conflicts:
            head = self.worktree.git.read_line("rev-parse", "HEAD")
            self.worktree.update_state(placed=head)
            return self._finish(state, head)
        state = state.model_copy(update={"untouched": rebase.fingerprint()})
        self._save(state)
        (stopped_at,) = read_commits(self.clone.git, [rebase.stopped_at()])
        return PortProgress(state, f'The port stopped at "{stopped_at.subject}".')

    def _finish(self, state: PortState, head: str) -> PortProgress:
        git = self.clone.git
        self.clone.keep_commit(head)
        conflicts = {*state.expected_conflicts, *state.resolved_by_hand}
        unexpected: set[str] = set()
        if state.expected_tree:
            unexpected = trees.find_changed_paths(git, state.expected_tree, head) - conflicts
        edited: set[str] = set()
        if unexpected and (state.resolved_by_hand or state.reused):
            edited = unexpected & trees.find_changed_paths(git, self._replay_without_person(state), head)
        unclear = unexpected - edited
        # A replay can follow a rename through several commits, where a single merge sees a deletion and a new file.
        if unclear and conflicts & trees.find_changed_paths(git, state.base, head, "--diff-filter=D"):
            unclear -= trees.find_changed_paths(git, state.base, head, "--diff-filter=A")
        state = state.model_copy(
            update={"head": head, "edited": tuple(sorted(edited)), "unclear": tuple(sorted(unclear))}
        )
        self._save(state)
        return PortProgress(state)

    def _replay_without_person(self, state: PortState) -> str:
        """Return the tree that the picks give if every conflict is left as it is."""
        tree = state.base
        for commit in read_commits(self.clone.git, state.picks.values()):
            tree = trees.apply_commit(self.clone.git, commit, tree).tree
        return tree

    def _save(self, state: PortState) -> None:
        state.write(port_state.state_path(self.worktree))
