"""Look at the environments before the merge, while it is not too late to fix the playbook or the change."""

from collections.abc import Iterator

from rollproof_evidence import layout
from rollproof_playbooks.deploy import provability
from rollproof_playbooks.deploy.service import Service, refuse_user_checkout
from rollproof_playbooks.playbook.environments import Environment, list_environments
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


def list_deployed(rollout: Rollout, status: RolloutStatus) -> list[Environment]:
    return [found for found in list_environments(rollout.playbook) if found.name in status.deployments]


def refuse_unusable_environments(rollout: Rollout, status: RolloutStatus) -> None:
    """Raise if an environment's settings, history or saved surface could not be used after the merge."""
    for environment in list_deployed(rollout, status):
        from rollproof_playbooks.deploy import surfaces  # The MCP SDK is slow to import.

        surfaces.read_saved(rollout, environment.playbook, str(status.subject(Step.PORT).base))
        refuse_user_checkout(environment.runtime, rollout.file.repository.top)
        if not rollout.rehearsal:
            service = Service.real(environment.runtime, rollout.variables)
            layout.read_trusted_records(service.evidence)
            if not environment.approval:  # Whoever approves that deployment may be the one who has its token.
                service.refuse_missing_token()


def list_warnings(rollout: Rollout, status: RolloutStatus) -> Iterator[str]:
    """Yield a warning for each environment in which the merged commit will not be provable."""
    for environment in list_deployed(rollout, status):
        if problem := provability.find_problem(rollout, environment):
            yield f"Warning: {environment.name}: {problem}"
