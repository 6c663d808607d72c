"""check: run the playbook's checks on the head, or on a commit that is to be deployed.

recheck: run them on a merged tree that differs from the head's.
"""

from collections.abc import Iterator

from rollproof_evidence import layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Record
from rollproof_evidence.review import StepState
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import playbook_checks
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import service
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import CheckDetails
from rollproof_playbooks.outcome import Item, Outcome, combine_items
from rollproof_playbooks.playbook.definitions import definition_digest
from rollproof_playbooks.playbook.environments import list_environments
from rollproof_playbooks.playbook.model import DIFF_CHECK, Playbook
from rollproof_playbooks.project import Project
from rollproof_playbooks.rollout import catalog
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step

_REUSED = "CHECKS_REUSED"


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    details = playbook_checks.run_all(rollout.playbook, rollout.free_worktree(), status.subject(Step.CHECK), commands)
    return _judge(rollout.playbook, details)


def run_on_merged(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    details = playbook_checks.run_all(rollout.playbook, rollout.free_worktree(), status.subject(Step.RECHECK), commands)
    return _judge(rollout.playbook, details)


def run_only(name: str, rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    """Run one check and those that it needs. Every other check keeps its result for this head and this playbook."""
    playbook = rollout.playbook
    names = [DIFF_CHECK, *playbook.checks]
    if name not in names:
        raise RollproofError("BAD_CALL", f"--only: no check is named {name}. There are: {', '.join(names)}.")
    previous = status.steps[Step.CHECK]
    earlier = None if previous.state is StepState.STALE else CheckDetails.read(previous.record)
    details = playbook_checks.run_named(playbook, [name], rollout.free_worktree(), status.subject(Step.CHECK), commands)

    items = {item: Item(name=item, verdict=Verdict.UNKNOWN, code="NOT_RUN", summary="Not run.") for item in names}
    items |= {item.name: item for item in (earlier.checks if earlier else ()) if item.name in names}
    results = {item.name: item for item in details.checks}
    # A failed setup or a changed tree comes first, and no check may stand in for it, whatever the check's name.
    problems = [item for item in details.checks if results[item.name] is not item or item.name not in names]
    items |= {item: result for item, result in results.items() if item in names}
    return _judge(playbook, details.model_copy(update={"checks": (*problems, *items.values())}))


def run_for_deployment(deployment: Deployment, status: DeploymentStatus, commands: CommandRunner) -> Outcome:
    """Run the playbook's own checks, unless the newest evidence about this tree has them passing."""
    project = deployment.project
    playbook = project.playbook
    results = _list_results(project, str(status.deployed.tree))
    newest = max(results, key=lambda record: record.finished_at, default=None)
    if newest and newest.verdict is Verdict.PASS:
        summary = f"The checks passed on this tree in {newest.rollout} ({newest.file_name})."
        return Outcome(Verdict.PASS, _REUSED, summary, CheckDetails(setup=(), checks=()))
    details = playbook_checks.run_named(playbook, playbook.checks, project.worktree, status.deployed, commands)
    return _judge(playbook, details)


def _list_results(project: Project, tree: str) -> Iterator[Record]:
    """Yield each run of today's checks on a tree, from the repository's rollouts and environments."""
    definitions = {(step, definition_digest(project.playbook, step)) for step in (Step.CHECK, Step.RECHECK)}
    folders = [entry.paths.evidence for entry in catalog.list_rollouts(project.folder)]
    folders += [service.find_evidence(environment.runtime) for environment in list_environments(project.playbook)]
    for folder in folders:
        with suppress_and_log(RollproofError):  # Evidence that cannot be used only means that the checks run again.
            for record in layout.read_trusted_records(folder):
                is_run = (record.step, record.definition_digest) in definitions and record.code != _REUSED
                if is_run and record.subject.tree == tree:
                    yield record


def _judge(playbook: Playbook, details: CheckDetails) -> Outcome:
    verdict, code, summary = combine_items(details.checks, "checks", "CHECKS_PASSED")
    if not playbook.checks:
        summary += " The playbook has no checks of its own, so no test ran."
    return Outcome(verdict, code, summary, details)
