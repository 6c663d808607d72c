"""The status of a rollout, and the questions that it answers. `status_rules` computes it. No I/O."""

from dataclasses import dataclass, field

from rollproof_evidence import review
from rollproof_evidence.record import Record, Subject
from rollproof_evidence.review import Review, StepState, StepStatus
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.playbook.definitions import SERVER_STEPS
from rollproof_playbooks.playbook.model import DEFAULT_ENVIRONMENT
from rollproof_playbooks.rollout.requirements import CriterionRequirement, Requirements
from rollproof_playbooks.step_specs import SPECS, Phase, Step, steps_where

_PROOF_STEPS = steps_where(lambda spec: spec.phase is Phase.PROOF)


def find_current_record(status: StepStatus) -> Record | None:
    """Return a step's record if that record decides the step's state. A stale record does not."""
    return status.record if status.record and status.state.value == status.record.verdict.value else None


@dataclass(frozen=True)
class ListedStep:
    status: StepStatus
    environment: str | None = None
    is_left_out: bool = False

    @property
    def label(self) -> str:
        is_plain = self.environment == DEFAULT_ENVIRONMENT and self.status.step in SERVER_STEPS
        return self.status.step if self.environment is None or is_plain else f"{self.status.step} ({self.environment})"


@dataclass(frozen=True)
class RolloutStatus:
    requirements: Requirements
    head: Subject | None
    merged: Subject | None
    steps: dict[Step, StepStatus]
    """The status of each step that is not left out, in order."""
    attestations: dict[str, StepStatus]
    """The status of each criterion that a person must attest, by the digest of its text."""
    deployments: dict[str, DeploymentStatus] = field(default_factory=dict)
    """The status in each environment, in order."""
    caveats: tuple[str, ...] = ()
    """Facts that a reviewer would not learn from the steps and criteria."""

    @property
    def order(self) -> list[Step]:
        """Every step of the pipeline, including those that are left out."""
        return list(self.requirements.definitions)

    @property
    def ci_runs_after_ready(self) -> bool:
        return [step for step in self.order if step in (Step.READY, Step.CI)] == [Step.READY, Step.CI]

    @property
    def verdict(self) -> Verdict:
        """The verdict of the next step. When no step is left, the verdict of the review with all its criteria."""
        if deployment := self.next_deployment():
            return deployment.verdict
        if step := self.next_step():
            return self.steps[step].state.verdict
        return self.review().verdict

    def passed(self, step: Step) -> bool:
        return step in self.steps and self.steps[step].state is StepState.PASS

    def is_closed(self, step: Step) -> bool:
        """Tell whether the merge has ended a step, so that the step can no longer run and is no longer required."""
        spec = SPECS[step]
        still_required = spec.never_waived and not self.passed(step)
        return self.merged is not None and spec.is_about_head and not still_required

    def is_due(self, step: Step) -> bool:
        return step in self.steps and not self.passed(step) and not self.is_closed(step)

    def current_record(self, step: Step | None) -> Record | None:
        return find_current_record(self.steps[step]) if step in self.steps else None

    def why_left_out(self, step: Step) -> str:
        return self.requirements.left_out.get(step, "the merged tree is the same as the checked tree")

    def subject(self, step: Step) -> Subject:
        """Return the commit that a step is about. The subject is empty if that commit does not exist yet."""
        subject = self.head if SPECS[step].is_about_head else self.merged
        return subject or Subject()

    def definition(self, step: Step) -> str:
        return self.requirements.definitions[step]

    @property
    def may_deploy(self) -> bool:
        """Whether the change is merged, and nothing but deployments is left to do."""
        return self.merged is not None and self.next_step() in (None, *SERVER_STEPS)

    def next_deployment(self) -> DeploymentStatus | None:
        """Return the first environment that is not proved, if the rollout has come that far."""
        if not self.may_deploy:
            return None
        return next((found for found in self.deployments.values() if found.verdict is not Verdict.PASS), None)

    def list_steps(self, *, with_left_out: bool = False) -> list[ListedStep]:
        """Return the rollout's own steps, and then those of each environment."""
        listed = []
        for step in self.order:
            if step in self.steps and not (step in SERVER_STEPS and self.deployments):
                listed.append(ListedStep(self.steps[step]))
            elif with_left_out and step in self.requirements.left_out:
                left_out = StepStatus(step, StepState.NOT_RUN, f"Left out: {self.why_left_out(step)}.")
                listed.append(ListedStep(left_out, is_left_out=True))
        for name, deployment in self.deployments.items():
            # The rollout has its own check. The deployment's matters only if it does not agree.
            steps = [step for step in deployment.steps if step is not Step.CHECK or not deployment.passed(step)]
            listed += [ListedStep(deployment.steps[step], name) for step in steps]
        return sorted(listed, key=lambda entry: entry.is_left_out and entry.status.step in SERVER_STEPS)

    def next_step(self) -> Step | None:
        return next(filter(self.is_due, self.steps), None)

    def first_unmet_need(self, step: Step) -> StepStatus | None:
        """Return the first step that must pass before `step` and has not."""
        needs = SPECS[step].needs
        if needs is None:
            needs = tuple(self.order[: self.order.index(step)])
        return next((self.steps[needed] for needed in needs if self.is_due(needed)), None)

    def unattested(self) -> list[CriterionRequirement]:
        return [
            criterion
            for criterion in self.requirements.criteria
            if criterion.attestation and self.attestations[criterion.attestation].state is not StepState.PASS
        ]

    def review(self, *, before_ci: bool = False) -> Review:
        """Judge whether the head may be merged. With `before_ci`, CI counts as still to come."""
        proof_steps = list(_PROOF_STEPS)
        statuses = {str(step): status for step, status in self.steps.items()} | self.attestations
        if before_ci:
            proof_steps.remove(Step.CI)
            statuses[Step.CI] = StepStatus(Step.CI, StepState.NOT_RUN, "")
        return review.judge(
            self.head.commit if self.head else None,
            statuses,
            required=[step for step in proof_steps if step in self.steps],
            to_come=[step for step in SPECS if step not in proof_steps and not self.is_closed(step)],
            criteria=[(criterion.text, criterion.all_proofs()) for criterion in self.requirements.criteria],
            left_out=[*self.caveats, *self._describe_left_out(), *self.requirements.relaxed],
            rehearsal=self.requirements.rehearsal,
        )

    def _describe_left_out(self) -> list[str]:
        steps_by_reason: dict[str, list[str]] = {}
        for step, reason in self.requirements.left_out.items():
            steps_by_reason.setdefault(reason, []).append(step)
        return [f"{', '.join(steps)}: {reason}" for reason, steps in steps_by_reason.items()]
