"""merge: merge the approved head, or record that the forge shows it as merged already."""

from rollproof_evidence.record import Basis, Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import MergeDetails, PortDetails
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.forges.interface import Forge, PullRequest
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.rollout import forge_reviews, history, preflight, review_outcome, status_reader
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


def has_happened(rollout: Rollout, status: RolloutStatus) -> bool:
    """Tell whether there is an unrecorded merge, by a maintainer or by a run that was killed before it recorded it."""
    pushed = history.last_pushed(rollout.records)
    if status.merged or pushed is None or Step.MERGE not in status.steps:
        return False
    return _is_merged(rollout.forge, rollout.clone, str(pushed.commit))


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    forge = rollout.forge
    checked = history.last_pushed(rollout.records) or status.subject(Step.MERGE)
    merged_by_us = not has_happened(rollout, status)
    # A queued head has already passed these checks, and upstream moves as the queue advances.
    if merged_by_us and not forge.is_queued():
        refusal = _find_blocker(rollout, status, str(checked.commit)) or _request_merge(rollout, checked)
        if refusal:
            return refusal

    pull_request = _wait_for_merge(forge, rollout.progress)
    if pull_request is None or pull_request.merged is None:
        if forge.is_queued():
            summary = "The pull request is in the merge queue, and is not merged yet. Run this again to keep waiting."
            return Outcome(Verdict.UNKNOWN, codes.MERGE_ENQUEUED, summary, basis=Basis.FORGE)
        summary = "The forge shows no merge. A merge queue may have dropped the pull request."
        return Outcome(Verdict.UNKNOWN, "MERGE_NOT_SHOWN", summary, basis=Basis.FORGE)
    if not has_happened(rollout, status):
        summary = (
            f"The forge says that it merged {pull_request.head[:12]}, but upstream does not have the checked head."
        )
        return Outcome(Verdict.UNKNOWN, "MERGE_NOT_SHOWN", summary, basis=Basis.FORGE)

    merged = _keep_merged_commit(rollout.clone, pull_request.merged, checked)
    is_current_head = status.passed(Step.PORT) and status.head == checked and pull_request.head == checked.commit
    details = MergeDetails(
        merged_commit=pull_request.merged,
        merged_head=pull_request.head,
        same_tree=merged.tree == checked.tree,
        approved=is_current_head and status.passed(Step.APPROVE),
        definitions={step: status.requirements.definitions[step] for step in history.NEVER_WAIVED},
        source_moved=_has_source_moved(rollout, checked),
    )
    summary = _describe(details, rollout.playbook.change.source, merged_by_us=merged_by_us)
    return Outcome(Verdict.PASS, "MERGED" if merged_by_us else "FOUND_MERGED", summary, details, merged, Basis.FORGE)


def _is_merged(forge: Forge, clone: Clone, pushed: str) -> bool:
    pull_request = forge.pull_request()
    if pull_request is None or pull_request.merged is None:
        return False
    upstream = forge.fetch_target()
    if clone.git.resolve_commit(pull_request.merged) is None or not clone.git.is_ancestor(
        pull_request.merged, upstream
    ):
        return False
    # A branch that somebody has reset to upstream's own history also looks merged, but it lacks the change.
    return clone.git.is_ancestor(pushed, pull_request.head)


def _find_blocker(rollout: Rollout, status: RolloutStatus, head: str) -> Outcome | None:
    """Check again everything that may have changed since the approval."""
    if not rollout.forge.may_merge():
        summary = "You may not merge into this repository. Run this again after a maintainer has merged."
        return Outcome(Verdict.WAITING, "MAINTAINER_MERGES", summary, basis=Basis.FORGE)
    blocker = (
        review_outcome.find_damage(rollout.store)
        or rollout.find_ci_regression(head)
        or forge_reviews.find_merge_blocker(rollout.forge.reviews(head), status.steps[Step.APPROVE].record)
    )
    if blocker is None:
        preflight.refuse_unusable_environments(rollout, status)  # After the merge, it would be too late to stop.
    return blocker


def _request_merge(rollout: Rollout, checked: Subject) -> Outcome | None:
    """Ask the forge to merge. If upstream has moved, return that failure instead."""
    settings = rollout.playbook.forge
    upstream = rollout.forge.fetch_target()
    if upstream != checked.base and not (settings and settings.allow_moved_upstream):
        summary = f"Upstream has moved from {str(checked.base)[:12]} to {upstream[:12]}. Port the change again."
        return Outcome(Verdict.FAIL, codes.UPSTREAM_MOVED, summary, basis=Basis.FORGE)
    rollout.forge.merge(str(checked.commit), upstream)
    return None


def _wait_for_merge(forge: Forge, progress: Progress) -> PullRequest | None:
    for _ in waiting.poll_forge(forge.timeouts, forge.timeouts.timeout):
        pull_request = forge.pull_request()
        if (pull_request and pull_request.merged) or not forge.is_queued():
            return waiting.wait_for_pull_request(forge, lambda current: current.merged, forge.timeouts.settle)
        progress.activity("merge", "in the merge queue")
    return pull_request


def _keep_merged_commit(clone: Clone, commit: str, checked: Subject) -> Subject:
    clone.keep_commit(commit)
    was_fast_forward = commit == checked.commit
    return clone.subject(commit, checked.base if was_fast_forward else clone.git.resolve_commit(f"{commit}^"))


def _has_source_moved(rollout: Rollout, checked: Subject) -> bool:
    source = status_reader.current_source(rollout.file)
    ports = (record for record in history.passes_of(rollout.records, Step.PORT) if record.subject == checked)
    ported_sources = {details.source for details in map(PortDetails.read, ports) if details}
    return source is not None and source not in ported_sources


def _describe(details: MergeDetails, source: str, *, merged_by_us: bool) -> str:
    sentences = [f"{'Merged' if merged_by_us else 'Found merged'} as {details.merged_commit[:12]}."]
    if not details.approved:
        sentences.append("No approval of this merge is recorded.")
    if details.source_moved:
        sentences.append(f"{source} has moved since the port, and its new work is not merged.")
    if not details.same_tree:
        sentences.append("The merged tree differs from the checked tree, so it is checked again.")
    return " ".join(sentences)
