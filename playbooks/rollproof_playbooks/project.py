"""An open project: a playbook's repository, with the resources that its rollouts and deployments work with."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rollproof_evidence import home
from rollproof_evidence.redaction import Redactor
from rollproof_evidence.store import Store
from rollproof_playbooks.checks import editable_installs, environment
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.git import repositories
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.git.work_areas import WorkArea, WorkAreas
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.progress import Progress


@dataclass
class Project:
    """Each resource is created when it is first used, and is released when `exit_stack` closes."""

    file: PlaybookFile
    progress: Progress
    exit_stack: ExitStack

    @property
    def playbook(self) -> Playbook:
        return self.file.playbook

    @property
    def rollout_folder(self) -> Path | None:
        """The folder of the rollout that this run works on, if there is one."""
        return None

    @cached_property
    def folder(self) -> repositories.RepositoryFolder:
        return repositories.remember(self.file.repository)

    @cached_property
    def work_areas(self) -> WorkAreas:
        return WorkAreas(self.folder.path, self.file.repository, self.playbook.upstream)

    @cached_property
    def work_area(self) -> WorkArea:
        return self.work_areas.lease(self.exit_stack, self.rollout_folder)

    @cached_property
    def clone(self) -> Clone:
        return self.work_area.clone

    @cached_property
    def worktree(self) -> Checkout:
        return self.work_area.worktree(self.progress.notify)

    @cached_property
    def base_worktree(self) -> Checkout:
        return self.work_area.base_worktree()

    @cached_property
    def variables(self) -> dict[str, str]:
        """The variables that the playbook's commands inherit."""
        repository = self.file.repository
        listing = repository.git.read_fields("worktree", "list", "--porcelain", "-z")
        checkouts = [line.removeprefix("worktree ") for line in listing if line.startswith("worktree ")]
        variables = environment.build_command_environment([repository.top, *checkouts], self.playbook.token_variables)
        return editable_installs.hide([repository.top, *checkouts], variables, self.folder.path / "isolation")

    @cached_property
    def redactor(self) -> Redactor:
        """The redactor of all this run's evidence. It knows the secrets that the playbook declares."""
        redactor = Redactor(os.environ)
        for variables in self.playbook.declared_variables():
            redactor.add_from_environment(variables)
        for name in self.playbook.token_variables:
            redactor.add(os.environ.get(name, ""), name)
        return redactor

    @property
    def names(self) -> list[str]:
        """The names that redaction must leave whole, because a later verdict looks them up."""
        return [*self.playbook.list_names(), str(home.data_dir())]

    def redact(self, text: str) -> str:
        """Redact text that is shown without being recorded first."""
        return str(self.redactor.sparing(self.names).clean_json(text))

    def open_store(self, folder: Path, *, takes_over: bool = False) -> Store:
        store = Store(folder, takes_over=takes_over)
        store.redactor = self.redactor
        store.names = self.names
        return store

    def command_runner(self, store: Store) -> CommandRunner:
        return CommandRunner(store, self.variables, self.progress, self.playbook.cwd)

    def has_commit(self, commit: str) -> bool:
        """Tell whether the clone has a commit, after looking for it in the repository's other clones."""
        for area in self.work_areas.list_shared():
            if area != self.work_area and not self.clone.git.resolve_commit(commit):
                self.clone.take_objects_from(area.clone.path)
        return self.clone.git.resolve_commit(commit) is not None


@contextmanager
def open_project(file: PlaybookFile, progress: Progress) -> Iterator[Project]:
    with ExitStack() as exit_stack:
        yield Project(file, progress, exit_stack)
