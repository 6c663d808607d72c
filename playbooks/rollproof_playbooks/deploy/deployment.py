"""An environment that is open for deploying: its server and its evidence. The caller holds the environment's lock."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from rollproof_evidence.store import Store
from rollproof_playbooks.deploy import history
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.deploy.target import Target
from rollproof_playbooks.forges import registry
from rollproof_playbooks.forges.interface import Forge
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.project import Project
from rollproof_playbooks.step_specs import Step


@dataclass
class Deployment:
    project: Project
    environment: Environment
    service: Service
    store: Store
    fetch_upstream: Callable[[], str]
    commit: str = ""
    """The commit whose deployment is being worked on."""
    definitions: dict[Step, str] = field(default_factory=dict)
    """The definitions that a step runs under when it is run by hand, in place of the deployment's own."""
    after_record: Callable[[], None] = lambda: None

    @property
    def is_rehearsal(self) -> bool:
        return self.service.exit_stack is not None

    @property
    def target(self) -> Target:
        playbook = self.environment.playbook
        return Target(
            service=replace(self.service, runtime=self.environment.runtime, cwd=playbook.cwd),
            git=self.project.clone.git,
            redactor=self.project.redactor,
            clone=self.project.clone,
            setup=playbook.setup,
            fetch_upstream=self.fetch_upstream,
            progress=self.project.progress,
        )

    @cached_property
    def forge(self) -> Forge:
        project = self.project
        return registry.open_forge(
            registry.ForgeContext(project.file, project.clone, (), project.redactor, project.progress)
        )

    def history(self) -> EnvironmentHistory:
        return history.from_records(self.store.records)

    def status(self) -> DeploymentStatus:
        found = self.history().newest_of(self.commit)
        assert found
        return found.under(self.definitions) if self.definitions else found
