"""An open rollout: the resources that its steps work with. Only one process at a time can open a rollout."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from rollproof_evidence import durable, home
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Record
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import editable_installs, environment
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import Target
from rollproof_playbooks.forges import registry, waiting
from rollproof_playbooks.forges.ci_verdict import RequiredChecks
from rollproof_playbooks.forges.interface import Forge
from rollproof_playbooks.git import port_state, stale_locks
from rollproof_playbooks.git.checkout import Checkout, remove_path
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.rollout import playbook_location, status_reader
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.git import marking
from rollproof_runtime.process import marks, watchdog

if TYPE_CHECKING:
    from rollproof_playbooks.mcp_schema.snapshot import Snapshot


@dataclass
class Rollout:
    """Each resource is created when a step first uses it."""

    file: PlaybookFile
    paths: RolloutPaths
    progress: Progress
    exit_stack: ExitStack

    @property
    def playbook(self) -> Playbook:
        return self.file.playbook

    @property
    def rehearsal(self) -> bool:
        return self.paths.rehearsal is not None

    @property
    def records(self) -> list[Record]:
        return [entry.record for entry in self.store.entries]

    @cached_property
    def store(self) -> Store:
        """The evidence store. Its redactor knows the secrets that the playbook declares."""
        store = Store(self.paths.evidence)
        store.names = [*self.playbook.list_names(), str(home.data_dir())]
        for variables in self.playbook.declared_variables():
            store.redactor.add_from_environment(variables)
        if self.playbook.token_variable:
            store.redactor.add(os.environ.get(self.playbook.token_variable, ""), self.playbook.token_variable)
        return store

    @cached_property
    def clone(self) -> Clone:
        return Clone(self.paths.clone, self.file.repository, self.playbook.upstream)

    @cached_property
    def worktree(self) -> Checkout:
        return Checkout(self.paths.worktree, self.clone, notify=self.progress.notify)

    @cached_property
    def base_worktree(self) -> Checkout:
        return Checkout(self.paths.base_worktree, self.clone)

    @cached_property
    def environment(self) -> dict[str, str]:
        """The variables that the playbook's commands inherit."""
        repository = self.file.repository
        listing = repository.git.read_fields("worktree", "list", "--porcelain", "-z")
        checkouts = [line.removeprefix("worktree ") for line in listing if line.startswith("worktree ")]
        secret_names = [self.playbook.token_variable] if self.playbook.token_variable else []
        variables = environment.build_command_environment([repository.top, *checkouts], secret_names)
        return editable_installs.hide([repository.top, *checkouts], variables, self.paths.top / "isolation")

    @cached_property
    def forge(self) -> Forge:
        context = registry.ForgeContext(self.file, self.clone, self.records, self.store.redactor, self.progress)
        if self.rehearsal:
            base = str(self.status().subject(Step.PR).base)
            return registry.open_rehearsal_forge(context, self.paths.scratch / "forge.git", base)
        return registry.open_forge(context)

    @cached_property
    def target(self) -> Target:
        """The place where the merged commit is served. In a rehearsal, that is a private copy of the runtime."""
        runtime = self.playbook.runtime
        if runtime and self.rehearsal:
            service = Service.private(runtime, self.paths.scratch / "runtime", self.environment, self.exit_stack)
        else:
            service = Service.real(runtime, self.environment)
        return Target(
            service=service,
            clone=self.clone,
            setup=self.playbook.setup,
            fetch_upstream=lambda: self.forge.fetch_target(),
            redactor=self.store.redactor,
            progress=self.progress,
        )

    def status(self) -> RolloutStatus:
        return status_reader.from_records(self.file, self.paths, self.records)

    def command_runner(self) -> CommandRunner:
        return CommandRunner(self.store, self.environment, self.progress)

    def free_worktree(self) -> Checkout:
        """Return the worktree. Abandon a rehearsal's conflicted port first, unless the user has begun to resolve it."""
        port = port_state.read(self.worktree)
        if port and not port.head and not port_state.find_user_changes(self.worktree):
            port_state.abandon(self.worktree)
        return self.worktree

    def wait_for_ci(self, head: str, quiet_for: float = 0) -> Outcome:
        """Wait for the forge's CI results on `head`, and judge them."""
        settings = None if self.rehearsal else self.playbook.forge
        required = RequiredChecks(settings.required_checks, settings.allow_skipped) if settings else RequiredChecks()
        return waiting.wait_for_ci(self.forge.ci, head, required, self.forge.timeouts, self.progress, quiet_for)

    def find_ci_regression(self, head: str) -> Outcome | None:
        """Read CI again. If it no longer passes, return the outcome that overrules the recorded pass."""
        outcome = self.wait_for_ci(head, quiet_for=math.inf)
        return None if outcome.verdict is Verdict.PASS else replace(outcome, overrules=Step.CI)

    def refuse_unusable_runtime(self, status: RolloutStatus) -> None:
        """Raise if the playbook's runtime or saved surface could not be used after the merge."""
        self.target.service.refuse_if_unusable(self.file.repository.top)
        self.load_saved_surface(status)

    def load_saved_surface(self, status: RolloutStatus) -> "Snapshot | None":
        """Load schema.against from the base, because the change may have updated that file to hide its own break."""
        path = self.playbook.surface.against if self.playbook.surface else None
        if not path:
            return None
        from rollproof_playbooks.mcp_schema.snapshot import Snapshot  # The MCP SDK is slow to import.

        base = str(status.subject(Step.PORT).base)
        redactor = self.store.redactor.sparing(self.store.names)
        content = redactor.clean(self.clone.git.try_run("show", f"{base}:{path}").output)
        return Snapshot.from_json(content, f"schema.against: {path} at {base[:12]}")


Action = Callable[[Rollout, RolloutStatus, CommandRunner], Outcome]
"""A function that runs a step. The CommandRunner collects the command lines and blobs for the step's record."""


@contextmanager
def open_rollout(file: PlaybookFile, progress: Progress, *, rehearsal: bool = False) -> Iterator[Rollout]:
    paths = RolloutPaths.for_playbook(file)
    home.data_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    paths.top.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as exit_stack:
        try:
            exit_stack.enter_context(durable.locked(paths.top, wait=False))
        except BlockingIOError:
            message = f"Another run of {file.playbook.name} is in progress. Wait for it; `rollproof status` shows it."
            raise RollproofError("ROLLOUT_BUSY", message) from None
        mark = marks.new_mark()
        exit_stack.enter_context(watchdog.watch(mark, paths.top / "watchdog"))
        exit_stack.enter_context(marking(mark))
        stale_locks.remove_from_clone(paths.clone)
        playbook_location.remember(file)
        remove_path(paths.scratch)
        exit_stack.callback(remove_path, paths.scratch)
        yield Rollout(file, paths.new_rehearsal() if rehearsal else paths, progress, exit_stack)
