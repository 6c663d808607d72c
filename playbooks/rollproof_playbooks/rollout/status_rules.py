"""Compute a rollout's status from its requirements and its records. No I/O.

1. The head comes from the newest port. That port is STALE if the source has a new commit, or if a merge or CI was
   refused because upstream moved. Everything that was proved about its head is then STALE too.
2. Once a merge is recorded, the head is the commit that was last pushed, and the steps before the merge are closed.
   A maintainer's merge replaces the review and the approval, but never a check, a witness or CI.
3. The steps after the merge are about the merged commit. If the merged tree differs from the checked tree, the step
   `recheck` is added.
4. If CI starts only when the pull request leaves draft, `ready` comes before `ci`.
5. A check, a witness or CI that fails after an approval voids the approval, even if it then passes again.
6. Each environment is judged by the copies of its newest deployment's records. As one step of the rollout, `reload`,
   `schema` or `e2e` is as good as it is in the worst environment.
7. Self-approval needs the consent of upstream's playbook too.
8. A record of a step that this release does not know was written by a newer release, and is refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rollproof_evidence import review
from rollproof_evidence.record import IMPORT_STEP, Record, Subject
from rollproof_evidence.review import ExpectedRecord, ItemStatus, StepState, StepStatus
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import status as deployment_status
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import (
    ApproveDetails,
    AttestDetails,
    DeployDetails,
    MergeDetails,
    PortDetails,
    read_details,
)
from rollproof_playbooks.playbook import outline
from rollproof_playbooks.playbook.definitions import SERVER_STEPS, digest
from rollproof_playbooks.rollout import history
from rollproof_playbooks.rollout.requirements import SELF_APPROVAL_NOTE, EnvironmentRequirement, Requirements
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import SPECS, Step, refuse_unknown_steps


def compute_status(requirements: Requirements, records: Sequence[Record]) -> RolloutStatus:
    refuse_unknown_steps(record.step for record in records if record.step != IMPORT_STEP)
    results = history.own_records(records)
    merge = _passing(history.newest(results, Step.MERGE))
    if merge:
        results = _results_for_merged_head(results)
    port = history.newest(results, Step.PORT)
    passing_port = _passing(port)
    stale_reason = None
    if port and not merge:
        stale_reason = _why_port_is_stale(requirements, port, records)
    port_details = PortDetails.read(passing_port)
    if port_details and not port_details.upstream_allows_self:
        relaxed = tuple(line for line in requirements.relaxed if line != SELF_APPROVAL_NOTE)
        requirements = requirements.model_copy(update={"allow_self": False, "relaxed": relaxed})

    status = RolloutStatus(
        requirements,
        head=passing_port.subject if passing_port else None,
        merged=merge.subject if merge else None,
        steps={},
        attestations={},
        deployments={
            environment.name: _deployment_status(environment, merge, records)
            for environment in requirements.list_environments()
        },
    )
    for criterion in requirements.criteria:
        if criterion.attestation:
            attestation = _attestation_status(status, criterion.attestation, results)
            status.attestations[criterion.attestation] = _mark_stale(attestation, stale_reason)
    for step in status.order:
        if not _is_in_rollout(status, step):
            continue
        if step in SERVER_STEPS:
            status.steps[step] = _worst_in_any_environment(status, step)
            continue
        expected = _expected_record(status, step, results, merge)
        step_status = review.step_status(expected, results, rehearsal=requirements.rehearsal)
        step_status = _mark_stale(_add_items(step_status, requirements), stale_reason)
        if step is Step.APPROVE and not merge:
            step_status = _approval_status(status, step_status, records)
        status.steps[step] = step_status
    caveats = (*_describe_playbook_changes(requirements, port_details), *_find_caveats(status, results))
    return replace(status, caveats=tuple(dict.fromkeys(caveats)))


def _passing(record: Record | None) -> Record | None:
    return record if record and record.verdict is Verdict.PASS else None


def _results_for_merged_head(results: Sequence[Record]) -> list[Record]:
    """Drop the records about heads other than the merged one, and the pushes that did not pass."""
    pushed = history.last_pushed(results)

    def counts(record: Record) -> bool:
        if record.step == Step.PR and record.verdict is not Verdict.PASS:
            return False
        is_before_merge = SPECS[Step(record.step)].is_about_head and record.step != Step.MERGE
        return not is_before_merge or record.subject == pushed

    return list(filter(counts, results))


def _why_port_is_stale(requirements: Requirements, port: Record, records: Sequence[Record]) -> str | None:
    later = history.after(port, records)
    is_imported = any(record.step == IMPORT_STEP for record in later)
    if port.definition_digest != requirements.definitions[Step.PORT]:
        return "The playbook's `upstream` or `change` was edited after the port."
    details = PortDetails.read(port)
    # A teammate may not have the source's branch, and a backport's source is often deleted after its first merge.
    may_be_gone = requirements.source_digest is None and (is_imported or (details and details.backport_of))
    if details and digest(details.source) != requirements.source_digest and not may_be_gone:
        return f"The source, {requirements.source}, has changed since the port."
    if any(record.code in (codes.UPSTREAM_MOVED, codes.PR_CONFLICTED) for record in later):
        return "Upstream has moved since the port."
    return None


def _deployment_status(
    environment: EnvironmentRequirement, merge: Record | None, records: Sequence[Record]
) -> DeploymentStatus:
    copies = [record for record in records if history.find_environment(record) == environment.name]
    if opening := history.newest(copies, Step.DEPLOY):
        newest = [opening, *history.after(opening, copies)]
        return deployment_status.from_records(newest).under(environment.definitions)
    plan = DeployDetails(endpoint="", definitions=environment.definitions)
    return deployment_status.judge(environment.name, merge.subject if merge else Subject(), plan, copies)


def _worst_in_any_environment(status: RolloutStatus, step: Step) -> StepStatus:
    found = [deployment.steps[step] for deployment in status.deployments.values() if step in deployment.steps]
    if not found:
        return StepStatus(step, StepState.NOT_RUN, "The playbook has no environment to ask.")
    return min(reversed(found), key=lambda step_status: list(StepState).index(step_status.state))


def _describe_playbook_changes(requirements: Requirements, port: PortDetails | None) -> list[str]:
    """Say how the head's playbook, and the playbook in use, differ from upstream's. What is weaker comes first."""
    if port is None:
        return []
    lines = list(port.playbook_changes)
    if port.upstream_playbook is not None and requirements.outline:
        lines += outline.describe_difference(port.upstream_playbook, requirements.outline)
    return sorted(lines, key=lambda line: not outline.is_weakening(line))


def _mark_stale(status: StepStatus, reason: str | None) -> StepStatus:
    if reason and status.record:
        return replace(status, state=StepState.STALE, reason=reason)
    return status


def _is_in_rollout(status: RolloutStatus, step: Step) -> bool:
    if step in status.requirements.left_out:
        return False
    if step is Step.RECHECK:
        return status.merged is not None and status.head is not None and status.merged.tree != status.head.tree
    return True


def _expected_record(
    status: RolloutStatus, step: Step, results: Sequence[Record], merge: Record | None
) -> ExpectedRecord:
    spec = SPECS[step]
    newest = history.newest(results, step)
    subject: Subject | None = status.head if spec.is_about_head else status.merged
    if spec.creates_head and newest:
        subject = newest.subject
    elif step is Step.MERGE and merge:
        subject = merge.subject
    definition = status.requirements.definitions[step]
    if merge and spec.is_about_head:
        # A later edit to the playbook reopens nothing, but what was required at the merge must be proved.
        still_required = _was_unproved_at_merge(step, newest, merge)
        return ExpectedRecord(step, subject, definition if still_required else None)
    return ExpectedRecord(step, subject, definition, spec.builds_on)


def _was_unproved_at_merge(step: Step, newest: Record | None, merge: Record) -> bool:
    details = MergeDetails.read(merge)
    if details is None or step not in details.definitions:
        return False
    return newest is None or newest.definition_digest != details.definitions[step]


def _add_items(status: StepStatus, requirements: Requirements) -> StepStatus:
    """Add the results of a step's items, such as its checks, if a criterion names one of them."""
    proofs = (proof for criterion in requirements.criteria for proof in criterion.proofs)
    if status.record is None or not any(proof.step == status.step and proof.name for proof in proofs):
        return status
    details = read_details(status.record)
    items = details.named_items() if details else ()
    # If a name repeats, its first item counts.
    by_name = {item.name: ItemStatus(item.verdict, item.summary) for item in reversed(items)}
    return replace(status, items=by_name)


def _approval_status(status: RolloutStatus, approval: StepStatus, records: Sequence[Record]) -> StepStatus:
    """Void an approval that a failure came after, and wait for a person once every earlier step has passed."""
    failure = history.failure_after(approval.record, records) if approval.record else None
    if failure:
        reason = f"{failure.step} failed on this head after the approval."
        approval = replace(approval, state=StepState.STALE, reason=reason)
    given = ApproveDetails.read(approval.record)
    if given and given.self_approval and not status.requirements.allow_self:
        approval = replace(approval, state=StepState.STALE, reason="Self-approval is forbidden.")
    if approval.state is not StepState.PASS and not status.first_unmet_need(Step.APPROVE):
        return StepStatus(Step.APPROVE, StepState.WAITING, "A person has yet to approve this head.")
    return approval


def _attestation_status(status: RolloutStatus, criterion_digest: str, results: Sequence[Record]) -> StepStatus:
    if status.requirements.rehearsal:
        return StepStatus(Step.ATTEST, StepState.TO_COME, "A person attests this criterion in the real rollout.")
    attestations = [record for record in results if record.definition_digest == criterion_digest]
    expected = ExpectedRecord(Step.ATTEST, status.head, criterion_digest)
    attestation = review.step_status(expected, attestations, rehearsal=False)
    if attestation.record is None:
        return StepStatus(Step.ATTEST, StepState.UNKNOWN, "A person has yet to attest this criterion.")
    return attestation


def _find_caveats(status: RolloutStatus, results: Sequence[Record]) -> Iterator[str]:
    for record in results:
        is_about_head = record.subject == status.head
        if is_about_head and record.verdict is Verdict.FAIL:
            if record.step in status.requirements.left_out:
                yield f"{record.step}: it failed on this head, and was then left out of the playbook"
            elif record.step == Step.ATTEST and record.definition_digest not in status.attestations:
                denial = AttestDetails.read(record)
                yield f"a criterion that a person denied was removed: {denial.criterion if denial else 'unnamed'}"
        elif is_about_head and record.step == Step.PORT:
            port = PortDetails.read(record)
            if port and port.lfs_pointers:
                yield "check: Git LFS files were only pointers"
        elif record.step == Step.MERGE:
            merge = MergeDetails.read(_passing(record))
            if merge and not merge.approved:
                yield "approve: the change was merged with no recorded approval"
