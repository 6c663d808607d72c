"""Compute the status of one deployment from its records. No I/O.

1. A deployment opens with a `deploy` record, which names its commit and the steps that it has to prove.
2. A deployment that needs approval waits for a person, once the steps before the approval have passed.
3. An approval is used up when the reload that follows it fails or is rolled back.
4. A deployment is proved if all its steps have passed together, and none of them has failed since under the
   definition that it passed with.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rollproof_evidence import review
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import INTENT, Basis, Record, Subject
from rollproof_evidence.review import ExpectedRecord, StepState, StepStatus
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.details import BaselineMarker, DeployDetails, DeploymentKind, ReloadDetails
from rollproof_playbooks.playbook.definitions import SERVER_STEPS
from rollproof_playbooks.step_specs import SPECS, Step

DEPLOYMENT_STEPS = tuple(step for step, spec in SPECS.items() if spec.deployment_entry or step is Step.APPROVE)
ROLLBACK_INTENT = "About to roll back."


@dataclass(frozen=True)
class DeploymentStatus:
    environment: str
    deployed: Subject
    plan: DeployDetails
    records: tuple[Record, ...]
    steps: dict[Step, StepStatus]

    @property
    def commit(self) -> str:
        return str(self.deployed.commit)

    @property
    def verdict(self) -> Verdict:
        step = self.next_step()
        return self.steps[step].state.verdict if step else Verdict.PASS

    @property
    def server_definitions(self) -> dict[Step, str]:
        return {step: digest for step, digest in self.plan.definitions.items() if step in SERVER_STEPS}

    @property
    def proved_definitions(self) -> dict[Step, str]:
        """The definitions with which the steps that serve and examine the server last passed."""
        passes = (record for record in self.records if record.verdict is Verdict.PASS and not is_baseline(record))
        return {Step(record.step): record.definition_digest for record in passes if record.step in SERVER_STEPS}

    @property
    def returns_to_proved(self) -> bool:
        """Whether the commit is held to what was proved of it earlier, and not to today's playbook."""
        return self.plan.kind in (DeploymentKind.RESTART, DeploymentKind.ROLLBACK)

    @cached_property
    def has_passed(self) -> bool:
        """Whether all the steps have passed together at some time."""
        return self.verdict is Verdict.PASS or any(
            from_records(self.records[:end]).verdict is Verdict.PASS for end in range(len(self.records), 0, -1)
        )

    @cached_property
    def is_proved(self) -> bool:
        if self.verdict is Verdict.PASS or not self.has_passed:
            return self.has_passed
        proved = self.proved_definitions
        results = (
            record for record in self.records if record.verdict is not Verdict.UNKNOWN and not is_baseline(record)
        )
        newest = {
            record.step: record for record in results if proved.get(Step(record.step)) == record.definition_digest
        }
        return all(record.verdict is Verdict.PASS for record in newest.values())

    @property
    def has_touched_server(self) -> bool:
        return self.steps[Step.RELOAD].record is not None

    @property
    def is_rolling_back(self) -> bool:
        """Whether an automatic rollback has begun, and has no result yet."""
        record = self.steps[Step.RELOAD].record
        return record is not None and (record.code, record.summary) == (INTENT, ROLLBACK_INTENT)

    @property
    def reloaded(self) -> ReloadDetails | None:
        """What `reload` proved, if it has passed."""
        return ReloadDetails.read(self.steps[Step.RELOAD].record) if self.passed(Step.RELOAD) else None

    @property
    def baseline(self) -> Record | None:
        """The record of the earlier surface. After an interrupted reload, a later one could show the new surface."""
        return next(filter(is_baseline, self.records), None)

    def passed(self, step: Step) -> bool:
        return step in self.steps and self.steps[step].state is StepState.PASS

    def next_step(self) -> Step | None:
        return next((step for step in self.steps if not self.passed(step)), None)

    def subject(self, step: Step) -> Subject:
        return self.deployed

    def definition(self, step: Step) -> str:
        return self.plan.definitions[Step.RELOAD if step is Step.DEPLOY else step]

    def under(self, server_definitions: Mapping[Step, str]) -> "DeploymentStatus":
        """Judge the same records against other definitions of the steps that serve and examine the server."""
        gates = {step: digest for step, digest in self.plan.definitions.items() if step not in SERVER_STEPS}
        plan = self.plan.model_copy(update={"definitions": {**gates, **server_definitions}})
        return judge(self.environment, self.deployed, plan, self.records)


def is_baseline(record: Record) -> bool:
    """Tell whether a record describes the server before the reload. Such a record is not its step's result."""
    if record.step not in SPECS or not SPECS[Step(record.step)].baseline:
        return False
    marker = BaselineMarker.read(record)
    return marker is not None and marker.before_reload


def from_records(records: Sequence[Record]) -> DeploymentStatus:
    """Judge a deployment by its own terms: those that it opened with, and those of any step that was run by hand."""
    opening, *later = records
    plan = DeployDetails.read(opening)
    if plan is None or Step.RELOAD not in plan.definitions:
        raise RollproofError(codes.BAD_EVIDENCE, f"{opening.file_name} does not say what the deployment has to prove.")
    recorded = {Step(record.step): record.definition_digest for record in later if not is_baseline(record)}
    plan = plan.model_copy(update={"definitions": plan.definitions | recorded})
    return judge(str(opening.environment), opening.subject, plan, records)


def judge(environment: str, deployed: Subject, plan: DeployDetails, records: Sequence[Record]) -> DeploymentStatus:
    results = [record for record in records if not is_baseline(record)]
    is_rehearsal = bool(records) and records[0].basis is Basis.REHEARSAL
    steps: dict[Step, StepStatus] = {}
    for step in DEPLOYMENT_STEPS:
        if step not in plan.definitions:
            continue
        expected = ExpectedRecord(step, deployed, plan.definitions[step], SPECS[step].builds_on)
        status = review.step_status(expected, results, rehearsal=is_rehearsal)
        if step is Step.APPROVE:
            status = _approval_status(status, environment, steps, results)
        steps[step] = status
    return DeploymentStatus(environment, deployed, plan, tuple(records), steps)


def _approval_status(
    approval: StepStatus, environment: str, earlier: dict[Step, StepStatus], results: Sequence[Record]
) -> StepStatus:
    reason = f"A person has yet to approve this commit for {environment}."
    if approval.record:
        later = (record for record in results if record.sequence > approval.record.sequence)
        if not any(record.step == Step.RELOAD and record.verdict is Verdict.FAIL for record in later):
            return approval
        return replace(approval, state=StepState.WAITING, reason="The approval was used up by a reload that failed.")
    if all(status.state is StepState.PASS for status in earlier.values()):
        return StepStatus(Step.APPROVE, StepState.WAITING, reason)
    return approval
