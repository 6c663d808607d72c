"""port: fetch upstream, and replay the change onto it in Rollproof's own clone."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Subject
from rollproof_evidence.text import count_of, list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import PortDetails, PortedCommit
from rollproof_playbooks.git import commit_selection, port_state, user_repo
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.git.port_state import PortState
from rollproof_playbooks.git.rebase import Rebase, forget_resolutions
from rollproof_playbooks.git.user_repo import SourceRange
from rollproof_playbooks.outcome import Outcome, StepFailedError
from rollproof_playbooks.playbook.model import ChangeSettings
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.git import Git, escape_undecodable

_EMPTIED = "empty or skipped after a conflict was resolved"


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    playbook = rollout.playbook
    source = user_repo.resolve_source(rollout.file.repository, playbook.change.source)
    url = user_repo.remote_url(rollout.file.repository, playbook.upstream.remote)
    rollout.clone.create_if_missing()
    commands.command_lines.append(f"git fetch {url} {playbook.upstream.branch}")
    base = rollout.clone.fetch_branch(url, playbook.upstream.branch)
    rollout.clone.fetch_source(source)
    return _create_porter(rollout, status, commands).port(base, source)


def resume(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    """Continue a port after the user has resolved a conflict. This is `port --continue`."""
    return _create_porter(rollout, status, commands).resume()


def discard(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    """Set aside the worktree's edits, forget every resolution, and port again. This is `port --discard`."""
    port_state.abandon(rollout.worktree)
    rollout.worktree.discard()
    port_state.state_path(rollout.worktree).unlink(missing_ok=True)
    forget_resolutions(rollout.clone.path)
    return run(rollout, status, commands)


def _create_porter(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> "_Porter":
    definition = status.requirements.definitions[Step.PORT]
    return _Porter(rollout.clone, rollout.worktree, rollout.playbook.change, definition, commands)


@dataclass(frozen=True)
class _Porter:
    clone: Clone
    worktree: Checkout
    change: ChangeSettings
    definition: str
    commands: CommandRunner

    def port(self, base: str, source: SourceRange) -> Outcome:
        earlier = port_state.read(self.worktree)
        user_changes = port_state.find_user_changes(self.worktree)
        if earlier and (earlier.base, earlier.source, earlier.definition) == (base, str(source), self.definition):
            if earlier.head:
                if not user_changes:
                    self.worktree.check_out(earlier.head, known_clean=True)
                return self._judge(earlier)
            if user_changes:
                return self._conflict(earlier, "Your resolution is still there.")
        if user_changes and earlier and not earlier.head:
            advice = "Finish it with `rollproof port --continue`, or drop it with `rollproof port --discard`."
            raise StepFailedError("WORKTREE_DIRTY", f"{self.worktree.path} has {user_changes}. {advice}")
        port_state.abandon(self.worktree)

        selection = commit_selection.select_commits(self.clone.git, base, source, self.change)
        state = PortState(
            base=base,
            source=str(source),
            definition=self.definition,
            picks=selection.picks,
            dropped=selection.dropped,
            excluded=tuple(sorted(selection.excluded)),
        )
        if not selection.picks or _is_already_on_base(self.clone.git, state):
            head = source.tip if selection.picks else base
            self.worktree.check_out(head, known_clean=not user_changes)
            return self._finish(state, head)
        self.worktree.check_out(base, known_clean=not user_changes)
        self._save(state)
        rebase = Rebase(self.worktree, source.tip)
        return self._after_rebase(state, rebase, rebase.start(list(selection.picks.values())))

    def resume(self) -> Outcome:
        state = port_state.read(self.worktree)
        if state is None or state.untouched is None or state.head or not self.worktree.path.exists():
            raise RollproofError("NO_CONFLICT", "No port is stopped at a conflict. Run `rollproof port`.")
        if state.definition != self.definition:
            message = "The playbook's `upstream` or `change` was edited during this port. Undo that, or use --discard."
            raise RollproofError("PLAYBOOK_CHANGED", message)
        rebase = Rebase(self.worktree, state.tip)
        if unresolved := rebase.conflicts():
            return self._conflict(
                state.model_copy(update={"conflicts": unresolved}), "They are not marked as resolved."
            )
        if unstaged := rebase.unstaged():
            return self._conflict(state, f"Edits to {_list_paths(unstaged)} are not staged.")
        changed = self.worktree.git.read_fields("diff-index", "--cached", "--name-only", "-z", state.base)
        if with_markers := rebase.find_conflict_markers(changed, [state.base, state.tip]):
            return self._conflict(state, f"Conflict markers are left in {_list_paths(with_markers)}.")
        if not rebase.is_stopped() and self.worktree.git.resolve_commit("HEAD") == state.base:
            raise RollproofError("NO_CONFLICT", "The rebase was aborted. Run `rollproof port --discard`.")
        resolved = state.model_copy(update={"resolved_by_hand": (*state.resolved_by_hand, *state.conflicts)})
        return self._after_rebase(resolved, rebase, rebase.resume(state.conflicts))

    def _after_rebase(self, state: PortState, rebase: Rebase, conflicts: dict[str, str]) -> Outcome:
        state = state.model_copy(update={"conflicts": conflicts, "reused": (*state.reused, *rebase.reused)})
        if not conflicts:
            head = self.worktree.git.read_line("rev-parse", "HEAD")
            self.worktree.update_state(placed=head)
            return self._finish(state, head)
        state = state.model_copy(update={"untouched": rebase.fingerprint()})
        self._save(state)
        (stopped_at,) = _read_commits(self.clone.git, [rebase.stopped_at()])
        return self._conflict(state, f'The port stopped at "{stopped_at.subject}".')

    def _conflict(self, state: PortState, remark: str) -> Outcome:
        summary = (
            f"Conflicts in {_list_paths(state.conflicts)}. {remark} Resolve them in {self.worktree.path}, "
            "`git add` them, and run `rollproof port --continue`."
        )
        return Outcome(Verdict.FAIL, codes.PORT_CONFLICT, summary, self._details(state), Subject(base=state.base))

    def _finish(self, state: PortState, head: str) -> Outcome:
        self.clone.keep_commit(head)
        state = state.model_copy(update={"head": head})
        self._save(state)
        return self._judge(state)

    def _judge(self, state: PortState) -> Outcome:
        git = self.clone.git
        base = state.base
        head = str(state.head)
        subject = self.clone.subject(head, base)
        ported = _read_commits(git, git.read_line("rev-list", "--reverse", f"{base}..{head}").split())
        commits = tuple(PortedCommit(commit=commit.id, subject=commit.subject) for commit in ported)
        details = self._details(state).model_copy(
            update={"commits": commits, "dropped": _find_dropped(git, state, ported)}
        )

        def failure(code: str, summary: str) -> Outcome:
            return Outcome(Verdict.FAIL, code, summary, details, Subject(base=base))

        if not git.is_ancestor(base, head):
            port_state.state_path(self.worktree).unlink()
            return failure("NOT_ON_UPSTREAM", "The worktree's HEAD is not on top of upstream.")
        forbidden = commit_selection.forbidden_paths(git, [commit.id for commit in ported], self.change)
        if excluded := {path for paths in forbidden.values() for path in paths}:
            port_state.state_path(self.worktree).unlink()
            return failure("EXCLUDED_PATH", f"The port changes {_list_paths(excluded)}, which the playbook excludes.")
        if subject.tree == self.clone.subject(base, None).tree:
            return failure("NOTHING_TO_PORT", f"{self.change.source} has no change that upstream lacks.")

        patch = git.run("diff-tree", "--patch", "--binary", "--find-renames", base, head)
        self.commands.store_blob("port.patch", patch)
        has_lfs = b"filter=lfs" in git.try_run("cat-file", "blob", f"{head}:.gitattributes").output
        details = details.model_copy(update={"head": head, "tree": subject.tree, "lfs_pointers": has_lfs})
        return Outcome(Verdict.PASS, "PORTED", _describe(details), details, subject)

    def _details(self, state: PortState) -> PortDetails:
        return PortDetails(
            base=state.base,
            source=state.source,
            worktree=escape_undecodable(str(self.worktree.path)),
            conflicts=tuple(map(escape_undecodable, sorted(state.conflicts))),
            excluded=tuple(map(escape_undecodable, state.excluded)),
            resolved_by_hand=tuple(map(escape_undecodable, dict.fromkeys(state.resolved_by_hand))),
            reused_resolutions=tuple(map(escape_undecodable, dict.fromkeys(state.reused))),
        )

    def _save(self, state: PortState) -> None:
        state.write(port_state.state_path(self.worktree))


@dataclass(frozen=True)
class _Commit:
    id: str
    subject: str
    identity: str
    """The author, date and subject, which stay the same when the commit is replayed."""


def _read_commits(git: Git, ids: list[str]) -> list[_Commit]:
    if not ids:
        return []
    log = ("log", "-z", "--no-walk=unsorted", "--stdin", "--format=%H%n%at %ae%n%s")
    entries = [
        escape_undecodable(entry).split("\n", 2) for entry in git.read_fields(*log, stdin="\n".join(ids).encode())
    ]
    return [_Commit(commit_id, subject, f"{author} {subject}") for commit_id, author, subject in entries]


def _is_already_on_base(git: Git, state: PortState) -> bool:
    """Tell whether the user's own commits can be the port, which keeps their signatures."""
    own_commits = git.read_line("rev-list", "--reverse", f"{state.base}..{state.tip}").split()
    return own_commits == list(state.picks.values()) and git.is_ancestor(state.base, state.tip)


def _find_dropped(git: Git, state: PortState, ported: list[_Commit]) -> tuple[PortedCommit, ...]:
    """Return the commits that were never picked, and those that became empty during the rebase."""
    reasons = dict(state.dropped)
    unmatched = Counter(commit.identity for commit in ported)
    for commit in _read_commits(git, list(state.picks)):
        if unmatched[commit.identity]:
            unmatched[commit.identity] -= 1
        elif state.resolved_by_hand or state.reused:
            reasons[commit.id] = _EMPTIED
        else:
            reasons[commit.id] = commit_selection.ALREADY_UPSTREAM
    return tuple(
        PortedCommit(commit=commit.id, subject=commit.subject, reason=reasons[commit.id])
        for commit in _read_commits(git, list(reasons))
    )


def _describe(details: PortDetails) -> str:
    sentences = [f"{count_of(len(details.commits), 'commit')} on {details.base[:12]}, as {str(details.head)[:12]}."]
    if details.dropped:
        reasons = sorted({str(commit.reason) for commit in details.dropped})
        sentences.append(f"Dropped {len(details.dropped)}: {', '.join(reasons)}.")
    if details.reused_resolutions:
        sentences.append(f"Reused the resolution of {_list_paths(details.reused_resolutions)}.")
    if details.lfs_pointers:
        sentences.append("Git LFS files are checked out as pointers.")
    return " ".join(sentences)


def _list_paths(paths: Iterable[str]) -> str:
    return list_some(map(escape_undecodable, sorted(paths)))
