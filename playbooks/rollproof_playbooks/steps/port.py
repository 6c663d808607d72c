"""port: fetch upstream, and replay the change onto it in Rollproof's own clone."""

from collections import Counter

from rollproof_evidence.record import Subject
from rollproof_evidence.text import count_of, list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks import secret_scan
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import PortDetails, PortedCommit
from rollproof_playbooks.git import commit_selection, lfs, path_filter, signing, trees
from rollproof_playbooks.git.commits import Commit, list_commits, read_commits
from rollproof_playbooks.git.port_state import PortState
from rollproof_playbooks.git.porter import Porter, PortProgress
from rollproof_playbooks.git.trees import list_paths
from rollproof_playbooks.outcome import Outcome, StepFailedError
from rollproof_playbooks.playbook import committed, outline
from rollproof_playbooks.playbook.definitions import target_digest
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.rollout import earlier_rollouts
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.git import Git, escape_undecodable

_EMPTIED = "empty or skipped after a conflict was resolved"


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    clone = rollout.clone
    source = earlier_rollouts.find_commits_to_port(rollout)
    commands.command_lines.append(f"git fetch {clone.upstream_url} {clone.upstream.branch}")
    base = clone.fetch_upstream()
    clone.fetch_source(source)
    porter = _create_porter(rollout, status)
    return _judge(rollout.file, porter, porter.port(base, source), commands)


def resume(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    """Continue a port after the user has resolved a conflict. This is `port --continue`."""
    porter = _create_porter(rollout, status)
    return _judge(rollout.file, porter, porter.resume(), commands)


def discard(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    """Set aside the worktree's edits, forget every resolution, and port again. This is `port --discard`."""
    _create_porter(rollout, status).discard()
    return run(rollout, status, commands)


def _create_porter(rollout: Rollout, status: RolloutStatus) -> Porter:
    definition = status.requirements.definitions[Step.PORT]
    return Porter(rollout.clone, rollout.worktree, rollout.playbook.change, rollout.playbook.branch, definition)


def _judge(file: PlaybookFile, porter: Porter, progress: PortProgress, commands: CommandRunner) -> Outcome:
    state = progress.state
    git = porter.clone.git
    details = _build_details(file.playbook, state, str(porter.worktree.path))
    if state.head is None:
        summary = (
            f"Conflicts in {list_paths(state.conflicts)}. {progress.remark} Resolve them in {porter.worktree.path}, "
            "`git add` them, and run `rollproof port --continue`."
        )
        return Outcome(Verdict.FAIL, codes.PORT_CONFLICT, summary, details, Subject(base=state.base))

    ported = list_commits(git, f"{state.base}..{state.head}")
    details = details.model_copy(update={"commits": _to_details(ported), "dropped": _find_dropped(git, state, ported)})
    try:
        _refuse_wrong_port(porter, state, state.head, ported)
        secret_scan.refuse_secrets(git, state.base, state.head, commands.store.redactor, porter.change.allow_secrets)
    except StepFailedError as error:
        return Outcome(Verdict.FAIL, error.code, error.message, details, Subject(base=state.base))
    lfs.fetch_change(porter.clone, state.base, state.head)
    head = signing.sign_if_configured(porter.clone, state.base, state.head)
    if head != state.head:
        ported = list_commits(git, f"{state.base}..{head}")

    commands.store_blob("port.patch", git.run("diff-tree", "--patch", "--binary", "--find-renames", state.base, head))
    subject = porter.clone.subject(head, state.base)
    has_only_pointers = not lfs.is_installed() and lfs.is_used(git, head)
    details = details.model_copy(
        update={"head": head, "tree": subject.tree, "commits": _to_details(ported), "lfs_pointers": has_only_pointers}
    )
    details = _compare_playbooks(git, file, details, head)
    summary = _describe(details, state)
    if head == state.head != state.tip and signing.count_signed(git, list(state.picks)):
        summary += " The source's signatures were dropped. Set commit.gpgSign in git to sign the port."
    return Outcome(Verdict.PASS, "PORTED", summary, details, subject)


def _refuse_wrong_port(porter: Porter, state: PortState, head: str, ported: list[Commit]) -> None:
    git = porter.clone.git
    if not git.is_ancestor(state.base, head):
        porter.forget_port()
        raise StepFailedError("NOT_ON_UPSTREAM", "The worktree's HEAD is not on top of upstream.")
    forbidden = path_filter.find_forbidden_paths(git, [commit.id for commit in ported], porter.change)
    if excluded := {path for paths in forbidden.values() for path in paths}:
        porter.forget_port()
        raise StepFailedError("EXCLUDED_PATH", f"The port changes {list_paths(excluded)}, which the playbook excludes.")
    if state.unclear:
        raise StepFailedError(
            codes.UNCLEAR_CHANGE,
            f"Replaying the commits and merging them at once give different results for {list_paths(state.unclear)}. "
            "Upstream has probably taken a commit that a later one of yours undoes. Name the commits that you want as "
            "A..B, or rebase the source onto upstream.",
        )
    if trees.read_tree_id(git, head) == trees.read_tree_id(git, state.base):
        raise StepFailedError(codes.NOTHING_TO_PORT, f"{porter.change.source} has no change that upstream lacks.")


def _compare_playbooks(git: Git, file: PlaybookFile, details: PortDetails, head: str) -> PortDetails:
    """Add what upstream's playbook requires, and how the change edits that playbook."""
    upstream = committed.read(git, details.base, file)
    if upstream.problem:
        note = f"playbook: upstream's cannot be read, so self-approval is forbidden. {upstream.problem}"
        return details.model_copy(update={"upstream_allows_self": False, "playbook_changes": (note,)})
    if upstream.playbook is None:
        return details
    target = file.playbook.upstream.branch
    before = outline.outline(upstream.playbook.with_target(target))
    changed = committed.read(git, head, file)
    if changed.playbook:
        changes = outline.describe_difference(before, outline.outline(changed.playbook.with_target(target)))
    else:
        changes = [f"playbook: removes the playbook, or leaves it unreadable. {changed.problem or ''}".strip()]
    allows_self = upstream.playbook.approval.allow_self
    return details.model_copy(
        update={"upstream_playbook": before, "upstream_allows_self": allows_self, "playbook_changes": tuple(changes)}
    )


def _build_details(playbook: Playbook, state: PortState, worktree: str) -> PortDetails:
    by_hand = (*state.resolved_by_hand, *state.edited) if state.resolved_by_hand else ()
    derivation = state.derivation
    return PortDetails(
        base=state.base,
        source=derivation.source if derivation else state.source,
        source_name=playbook.change.source,
        target_digest=target_digest(playbook),
        backport_of=derivation.rollouts if derivation and derivation.is_backport else (),
        worktree=escape_undecodable(worktree),
        conflicts=tuple(map(escape_undecodable, sorted(state.conflicts))),
        excluded=tuple(map(escape_undecodable, state.excluded)),
        resolved_by_hand=tuple(map(escape_undecodable, dict.fromkeys(by_hand))),
        reused_resolutions=tuple(map(escape_undecodable, dict.fromkeys(state.reused))),
    )


def _to_details(commits: list[Commit]) -> tuple[PortedCommit, ...]:
    return tuple(PortedCommit(commit=commit.id, subject=commit.subject) for commit in commits)


def _find_dropped(git: Git, state: PortState, ported: list[Commit]) -> tuple[PortedCommit, ...]:
    """Return the commits that were never picked, and those that became empty during the rebase."""
    reasons = dict(state.dropped)
    unmatched = Counter(commit.identity for commit in ported)
    for source_id, pick in zip(state.picks, read_commits(git, state.picks.values()), strict=True):
        if unmatched[pick.identity]:
            unmatched[pick.identity] -= 1
        elif state.resolved_by_hand or state.reused:
            reasons[source_id] = _EMPTIED
        else:
            reasons[source_id] = commit_selection.ALREADY_UPSTREAM
    return tuple(
        PortedCommit(commit=commit.id, subject=commit.subject, reason=reasons[commit.id])
        for commit in read_commits(git, reasons)
    )


def _describe(details: PortDetails, state: PortState) -> str:
    sentences = [f"{count_of(len(details.commits), 'commit')} on {details.base[:12]}, as {str(details.head)[:12]}."]
    if derivation := state.derivation:
        earlier = list_some(derivation.rollouts)
        sentences.append(
            f"These are what {earlier} merged." if derivation.is_backport else f"These came after {earlier}."
        )
    if details.dropped:
        reasons = sorted({str(commit.reason) for commit in details.dropped})
        sentences.append(f"Dropped {len(details.dropped)}: {', '.join(reasons)}.")
    if state.restored:
        sentences.append(f"Restored {count_of(state.restored, 'commit')} that upstream took and then undid.")
    if details.reused_resolutions:
        sentences.append(f"Reused the resolution of {list_paths(details.reused_resolutions)}.")
    if details.lfs_pointers:
        sentences.append("Git LFS files are checked out as pointers, because git-lfs is not installed.")
    return " ".join(sentences)
