"""The status of a rollout, and the questions that it answers. `status_rules` computes it. No I/O."""

from dataclasses import dataclass

from rollproof_evidence import review
from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.record import Subject
from rollproof_evidence.review import Review, StepState, StepStatus
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.details import ReloadDetails
from rollproof_playbooks.rollout.requirements import CriterionRequirement, Requirements
from rollproof_playbooks.step_specs import SPECS, Phase, Step, steps_where

_PROOF_STEPS = steps_where(lambda spec: spec.phase is Phase.PROOF)


@dataclass(frozen=True)
class RolloutStatus:
    requirements: Requirements
    head: Subject | None
    merged: Subject | None
    steps: dict[Step, StepStatus]
    """The status of each step that is not left out, in order."""
    attestations: dict[str, StepStatus]
    """The status of each criterion that a person must attest, by the digest of its text."""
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

    def why_left_out(self, step: Step) -> str:
        return self.requirements.left_out.get(step, "the merged tree is the same as the checked tree")

    def subject(self, step: Step) -> Subject:
        """Return the commit that a step is about. The subject is empty if that commit does not exist yet."""
        subject = self.head if SPECS[step].is_about_head else self.merged
        return subject or Subject()

    def require_reload(self) -> ReloadDetails:
        """Return what `reload` proved, for a step that examines the reloaded server."""
        reload = self.steps.get(Step.RELOAD)
        details = ReloadDetails.read(reload.record) if reload else None
        if details is None:
            raise UnobservableError("NO_RUNTIME", "The playbook has no runtime to ask. Add one, or remove this step.")
        return details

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
