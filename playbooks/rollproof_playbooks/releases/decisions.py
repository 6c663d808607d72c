"""Decide what deploying a commit to an environment comes to, from the environment's history. No I/O.

1. After a rollback, nothing is deployed until a person has chosen a commit. A commit that was rolled back only
   returns if a person chooses that very commit.
2. The newest deployment goes on if it is unfinished, and is of the same commit under the same settings.
3. The commit that is proved there needs no gate. It is left alone, restarted, or examined under new settings.
4. Any other deployment is new, and has to pass the gates.

`plan` is the deployment that would be opened, with only the steps that serve and examine the server.
"""

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import DeployDetails, DeploymentKind
from rollproof_playbooks.step_specs import Step


def was_chosen(history: EnvironmentHistory, commit: str) -> bool:
    latest = history.latest
    return latest is not None and latest.plan.is_chosen and latest.commit == commit


def is_held(history: EnvironmentHistory, commit: str) -> bool:
    return (history.hold is not None or commit in history.withdrawn) and not was_chosen(history, commit)


def find_proved(history: EnvironmentHistory, commit: str, plan: DeployDetails) -> DeploymentStatus | None:
    """Return the deployment that should be serving, if it is of this commit with these launch settings."""
    proved = history.proved
    if proved and proved.commit == commit and proved.definition(Step.RELOAD) == plan.definitions[Step.RELOAD]:
        return proved
    return None


def find_unfinished(history: EnvironmentHistory, commit: str) -> DeploymentStatus | None:
    latest = history.latest
    return latest if latest and latest.commit == commit and latest.verdict is not Verdict.PASS else None


def goes_on_for_proved(history: EnvironmentHistory, proved: DeploymentStatus, plan: DeployDetails) -> bool:
    """Tell whether the newest deployment, which is of the proved commit, is the one to finish."""
    unfinished = find_unfinished(history, proved.commit)
    if unfinished is None or (history.hold and not unfinished.plan.is_chosen):
        return False
    if unfinished.returns_to_proved:
        return _may_restart(proved, plan)
    return unfinished.server_definitions == plan.definitions


def choose_kind_for_proved(
    history: EnvironmentHistory, proved: DeploymentStatus, plan: DeployDetails, *, has_drifted: bool
) -> DeploymentKind | None:
    """Return the kind of deployment that the proved commit needs, or None if it needs none."""
    if has_drifted and _may_restart(proved, plan):
        return DeploymentKind.RESTART
    is_up_to_date = proved.proved_definitions == plan.definitions and proved.verdict is Verdict.PASS
    return None if is_up_to_date and history.hold is None else DeploymentKind.REPEAT


def is_past_the_gates(unfinished: DeploymentStatus | None, plan: DeployDetails) -> bool:
    """Tell whether a new deployment has already changed the server, so that it has to be finished."""
    if unfinished is None or not _is_same_new(unfinished, plan):
        return False
    return unfinished.passed(Step.RELOAD) or unfinished.is_rolling_back


def goes_on_for_new(
    unfinished: DeploymentStatus | None, plan: DeployDetails, check_definition: str, *, needs_approval: bool
) -> bool:
    if unfinished is None or not _is_same_new(unfinished, plan):
        return False
    has_same_checks = unfinished.plan.definitions.get(Step.CHECK, check_definition) == check_definition
    return has_same_checks and (Step.APPROVE in unfinished.steps or not needs_approval)


def _is_same_new(unfinished: DeploymentStatus, plan: DeployDetails) -> bool:
    return unfinished.plan.kind is DeploymentKind.NEW and unfinished.server_definitions == plan.definitions


def _may_restart(proved: DeploymentStatus, plan: DeployDetails) -> bool:
    """A restart proves what was proved before. It would not answer a plain request under new `schema` or `e2e`."""
    return plan.is_chosen or proved.proved_definitions == plan.definitions
