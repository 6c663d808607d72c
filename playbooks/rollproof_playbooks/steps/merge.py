"""merge: merge the approved head, or record that the forge shows it merged already."""

from rollproof_evidence.record import Basis, Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import MergeDetails
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.forges.interface import PullRequest
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.rollout import status_reader
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import NEVER_WAIVED, UPSTREAM_MOVED, RolloutStatus, last_pushed
from rollproof_playbooks.steps import approve


def has_happened(rollout: Rollout, status: RolloutStatus) -> bool:
    """By a maintainer, or by a run of ours that was killed before it could record it."""
    pushed = last_pushed(rollout.records)
    if status.merged or pushed is None or Step.MERGE not in status.steps:
        return False
    pull = rollout.forge.pull_request()
    if pull is None or pull.merged is None:
        return False
    # A branch that someone has pointed at upstream's own history is in upstream too, without our change.
    target, git = rollout.forge.fetch_target(), rollout.clone.git
    is_upstream = git.commit(pull.merged) is not None and git.is_ancestor(pull.merged, target)
    return is_upstream and git.is_ancestor(str(pushed.commit), pull.head)


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    forge, checked = rollout.forge, last_pushed(rollout.records) or status.subject(Step.MERGE)
    head, ours = str(checked.commit), False
    if not has_happened(rollout, status):
        # A queued head has been through all that, and upstream moves as the queue does.
        if not forge.is_queued() and (refusal := _merge(rollout, status, checked)):
            return refusal
        ours = True
    pull = _await_merge(rollout)
    if pull is None or pull.merged is None:
        if forge.is_queued():
            summary = "It is in the merge queue, and not merged yet. Run this again to go on waiting."
            return Outcome(Verdict.UNKNOWN, "MERGE_ENQUEUED", summary, basis=Basis.FORGE)
        summary = "The forge shows no merge. A merge queue may have dropped it."
        return Outcome(Verdict.UNKNOWN, "MERGE_NOT_SHOWN", summary, basis=Basis.FORGE)
    if not has_happened(rollout, status):
        summary = f"The forge says that it merged {pull.head[:12]}, but upstream does not show our head as merged."
        return Outcome(Verdict.UNKNOWN, "MERGE_NOT_SHOWN", summary, basis=Basis.FORGE)
    rollout.clone.keep_commit(pull.merged)
    on_top = checked.base if pull.merged == head else rollout.clone.git.commit(f"{pull.merged}^")
    merged = rollout.clone.subject(pull.merged, on_top)
    is_current = status.passed(Step.PORT) and status.head == checked
    approved = is_current and status.passed(Step.APPROVE) and pull.head == head
    ported = [r.details["source"] for r in rollout.records if r.step == Step.PORT and r.subject == checked]
    details = MergeDetails(
        merged_commit=pull.merged,
        merged_head=pull.head,
        same_tree=merged.tree == checked.tree,
        approved=approved,
        definitions={step: status.requirements.definitions[step] for step in NEVER_WAIVED},
        source_moved=status_reader.source_now(rollout.file) not in (None, *ported),
    )
    summary = f"{'Merged' if ours else 'Found merged'} as {pull.merged[:12]}."
    summary += "" if approved else " No approval of it is recorded here."
    summary += (
        f" {rollout.playbook.change.source} has moved since, and what is new there is not merged."
        * details.source_moved
    )
    summary += "" if details.same_tree else " Its tree is not the checked one, so it is checked again."
    return Outcome(Verdict.PASS, "MERGED" if ours else "FOUND_MERGED", summary, details, merged, Basis.FORGE)


def _merge(rollout: Rollout, status: RolloutStatus, checked: Subject) -> Outcome | None:
    """Returns why it was not asked for, if it was not."""
    forge, head, settings = rollout.forge, str(checked.commit), rollout.playbook.forge
    if not forge.may_merge():
        summary = "You may not merge into this repository. Once a maintainer has, run this again."
        return Outcome(Verdict.WAITING, "MAINTAINER_MERGES", summary, basis=Basis.FORGE)
    if refusal := rollout.damaged_evidence() or rollout.rebind_ci(head) or approve.objection(rollout, status):
        return refusal
    if Step.RELOAD in status.steps:
        rollout.refuse_unusable_runtime(status)  # While there is still time.
    target = forge.fetch_target()
    if target != checked.base and not (settings and settings.allow_moved_upstream):
        summary = f"Upstream has moved from {str(checked.base)[:12]} to {target[:12]}. Port again."
        return Outcome(Verdict.FAIL, UPSTREAM_MOVED, summary, basis=Basis.FORGE)
    forge.merge(head, target)
    return None


def _await_merge(rollout: Rollout) -> PullRequest | None:
    forge = rollout.forge
    for _ in waiting.polls(forge.timeouts, forge.timeouts.timeout):
        if ((pull := forge.pull_request()) and pull.merged) or not forge.is_queued():
            return waiting.wait_for_pull_request(forge, lambda pull: pull.merged, forge.timeouts.settle)
        rollout.progress.activity("merge", "in the merge queue")
    return pull
