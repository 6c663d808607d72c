"""Open an environment for deploying, or read its history without disturbing a deployment."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from rollproof_evidence import durable, layout
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import handover, history, service
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.playbook.file import DEFAULT_NAME
from rollproof_playbooks.project import Project
from rollproof_playbooks.releases import migration
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_runtime.polling import poll

_MAX_LOCK_WAIT_SECONDS = 0.5
"""`verify` takes the lock for an instant, to see whether a deployment is under way."""
_COMMITS_TO_RECOGNISE = 20


@contextmanager
def lock_environment(environment: Environment) -> Iterator[None]:
    folder = service.find_folder(environment.runtime)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        for _ in poll(_MAX_LOCK_WAIT_SECONDS, 0.05):
            with suppress(BlockingIOError):
                stack.enter_context(durable.locked(folder, wait=False))
                break
        else:
            raise UnobservableError(codes.RUNTIME_BUSY, f"Another run is deploying to {environment.name}.")
        yield


@contextmanager
def open_deployment(project: Project, environment: Environment) -> Iterator[Deployment]:
    server = Service.real(environment.runtime, project.variables)
    with lock_environment(environment):
        handover.refuse_if_taken_over(server.folder)
        migration.create_history_if_missing(project, environment)
        store = project.open_store(server.evidence, takes_over=True)
        yield Deployment(project, environment, server, store, cache(partial(fetch_branch, project, environment)))


@contextmanager
def open_rehearsal(rollout: Rollout, environment: Environment) -> Iterator[Deployment]:
    """Open a private copy of an environment, which has no history."""
    folder = rollout.work_area.scratch / "runtime"
    server = Service.private(environment.runtime, folder, rollout.variables, rollout.exit_stack)
    store = rollout.open_store(rollout.paths.evidence.with_name("environment"))
    yield Deployment(rollout, environment, server, store, rollout.forge.fetch_target)


def read_history(project: Project, environment: Environment) -> EnvironmentHistory:
    if migration.is_needed(environment):
        with lock_environment(environment):
            migration.create_history_if_missing(project, environment)
    records = layout.read_trusted_records(service.find_evidence(environment.runtime))
    return _drop_other_project(project, environment, history.from_records(records))


def fetch_branch(project: Project, environment: Environment) -> str:
    """Fetch the branch that an environment serves, and return its commit."""
    return project.clone.fetch_branch(project.clone.upstream_url, environment.branch)


def read_own_history(deployment: Deployment) -> EnvironmentHistory:
    return _drop_other_project(deployment.project, deployment.environment, deployment.history())


def is_of_other_project(project: Project, environment: Environment, found: EnvironmentHistory) -> bool:
    """Tell whether an endpoint's deployments are another repository's or package's. Projects often share a port."""

    def is_recognised() -> bool:
        git = project.work_areas.reading_git()
        return any(git.resolve_commit(past.commit) for past in reversed(found.deployments[-_COMMITS_TO_RECOGNISE:]))

    if found.latest is None:
        return False
    other_playbook = Path(project.file.repository.top, found.latest.plan.cwd, DEFAULT_NAME)
    # A package that has only moved has left no playbook behind.
    if (
        found.latest.plan.cwd != project.playbook.cwd
        and other_playbook.exists()
        and other_playbook != project.file.root_path
    ):
        return True
    if is_recognised():
        return False
    fetch_branch(project, environment)
    return not is_recognised()


def _drop_other_project(project: Project, environment: Environment, found: EnvironmentHistory) -> EnvironmentHistory:
    return EnvironmentHistory(is_of_other_project=True) if is_of_other_project(project, environment, found) else found
