"""Work out an environment's history from its records. No I/O.

1. The proved deployments form a stack. Its top is what the environment should be serving.
2. A rollback withdraws the commit that it leaves, and every commit after its own. A later rollback passes over them,
   and they no longer count for `after`. If it passes, it also takes them off the stack.
3. From the start of a rollback, the environment is held. The hold ends when a commit that a person chose has passed.
4. A deployment of another project starts the history afresh.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rollproof_evidence.record import IMPORT_STEP, Record
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import status
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import DeploymentKind
from rollproof_playbooks.step_specs import Step, refuse_unknown_steps


@dataclass
class EnvironmentHistory:
    deployments: list[DeploymentStatus] = field(default_factory=list)
    stack: list[DeploymentStatus] = field(default_factory=list)
    unproved: list[DeploymentStatus] = field(default_factory=list)
    """The deployments after the top of the stack that have changed the server, or tried to."""
    hold: DeploymentStatus | None = None
    """The rollback that holds the environment."""
    withdrawn: set[str] = field(default_factory=set)
    is_of_other_project: bool = False
    """Whether this empty history stands for an endpoint at which another project was deployed last."""

    @property
    def latest(self) -> DeploymentStatus | None:
        return self.deployments[-1] if self.deployments else None

    @property
    def proved(self) -> DeploymentStatus | None:
        return self.stack[-1] if self.stack else None

    @property
    def in_place(self) -> DeploymentStatus | None:
        """The last deployment whose reload stands, whether or not its other steps have passed."""
        return next((found for found in reversed(self.unproved) if found.passed(Step.RELOAD)), self.proved)

    @property
    def interrupted_rollback(self) -> DeploymentStatus | None:
        """The newest deployment, if it is a rollback that has neither passed nor failed."""
        hold = self.hold
        is_open = hold and hold is self.latest and not hold.has_passed and hold.verdict is not Verdict.FAIL
        return hold if is_open else None

    @property
    def waiting_commit(self) -> str | None:
        """The commit whose deployment waits for approval."""
        return self.latest.commit if self.latest and self.latest.verdict is Verdict.WAITING else None

    def newest_of(self, commit: str) -> DeploymentStatus | None:
        return next((found for found in reversed(self.deployments) if found.commit == commit), None)

    def last_proof_of(self, commit: str) -> DeploymentStatus | None:
        """Return the newest deployment in which a commit has passed, whatever has happened since."""
        return next(
            (found for found in reversed(self.deployments) if found.commit == commit and found.has_passed), None
        )

    def previous(self) -> DeploymentStatus | None:
        """Return the proved deployment before the one that should be serving."""
        skipped = {*self.withdrawn, *(found.commit for found in self.stack[-1:])}
        return next((found for found in reversed(self.stack) if found.commit not in skipped), None)

    def find_last_change(self, *, restores_itself: bool) -> DeploymentStatus | None:
        """Return the newest unproved deployment that may be serving. A server from `start` undoes a failed reload."""
        for found in reversed(self.unproved):
            reload = found.steps[Step.RELOAD].record
            assert reload
            if not (reload.code == codes.ROLLED_BACK or (restores_itself and reload.verdict is Verdict.FAIL)):
                return found
        return None

    def vouches_for(self, commit: str) -> bool:
        """Tell whether a commit has passed here, and has neither failed nor been withdrawn since."""
        if commit in self.withdrawn or all(found.commit != commit for found in self.stack):
            return False
        newest = self.newest_of(commit)
        return newest is not None and (newest.is_proved or newest.verdict is not Verdict.FAIL)

    def add(self, deployment: DeploymentStatus) -> None:
        self.deployments.append(deployment)
        if deployment.plan.kind is DeploymentKind.ROLLBACK:
            self.hold = deployment
            self._withdraw_for(deployment)
        elif deployment.plan.is_chosen and deployment.has_passed:
            self.hold = None
        if deployment.is_proved:
            self.stack.append(deployment)
            self.withdrawn.discard(deployment.commit)
            self.unproved.clear()
        elif deployment.has_touched_server:
            self.unproved.append(deployment)

    def _withdraw_for(self, rollback: DeploymentStatus) -> None:
        commits = [found.commit for found in self.stack]
        kept = len(commits) - commits[::-1].index(rollback.commit) if rollback.commit in commits else len(commits) - 1
        self.withdrawn.update(commits[kept:])
        if rollback.has_passed:
            del self.stack[kept:]


def is_environment(records: Sequence[Record]) -> bool:
    """Tell an environment's evidence from a rollout's."""
    return bool(records) and records[0].step == Step.DEPLOY


def from_records(records: Sequence[Record]) -> EnvironmentHistory:
    history = EnvironmentHistory()
    for group in group_records(records):
        deployment = status.from_records(group)
        if deployment.plan.is_first:
            history = EnvironmentHistory()
        history.add(deployment)
    return history


def group_records(records: Sequence[Record]) -> list[list[Record]]:
    """Return the records of each deployment. A step's result belongs to the newest deployment of its commit."""
    own_records = [record for record in records if record.step != IMPORT_STEP]
    refuse_unknown_steps(record.step for record in own_records)
    groups: list[list[Record]] = []
    by_commit: dict[str | None, list[Record]] = {}
    for record in own_records:
        if record.step == Step.DEPLOY:
            groups.append([record])
            by_commit[record.subject.commit] = groups[-1]
        elif groups:
            group = groups[-1] if status.is_baseline(record) else by_commit.get(record.subject.commit, groups[-1])
            group.append(record)
    return groups
