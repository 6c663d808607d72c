"""An open rollout: what its steps work with. Opening one keeps every other run of it out."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from rollproof_evidence import durable, home, verification
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Record
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import environment
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.forges import local, waiting
from rollproof_playbooks.forges.ci_verdict import RequiredChecks
from rollproof_playbooks.forges.interface import Forge
from rollproof_playbooks.forges.local import LocalForge
from rollproof_playbooks.git import port_state
from rollproof_playbooks.git.checkout import Checkout, remove_path
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.rollout import playbook_location, status_reader
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.rollout.status import RolloutStatus

if TYPE_CHECKING:
    from rollproof_playbooks.mcp_schema.snapshot import Snapshot


@dataclass
class Rollout:
    file: PlaybookFile
    paths: RolloutPaths
    progress: Progress
    closing: ExitStack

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
        store, playbook = Store(self.paths.evidence), self.playbook
        runtime = playbook.runtime
        commands = (*playbook.setup, *playbook.checks.values(), *playbook.witnesses.values())
        for command in (
            *commands,
            *filter(None, (*runtime.build, runtime.reload, runtime.rollback) if runtime else ()),
        ):
            store.redactor.learn(command.env)
        store.redactor.learn(runtime.env if runtime else {})
        if runtime and runtime.token and runtime.token.env:
            store.redactor.add(os.environ.get(runtime.token.env, ""))
        return store

    @cached_property
    def clone(self) -> Clone:
        return Clone(self.paths.clone, self.file.repository)

    @cached_property
    def worktree(self) -> Checkout:
        return Checkout(self.paths.worktree, self.paths.clone, notify=self.progress.notify)

    @cached_property
    def base_worktree(self) -> Checkout:
        return Checkout(self.paths.base_worktree, self.paths.clone)

    @cached_property
    def environment(self) -> dict[str, str]:
        runtime, repository = self.playbook.runtime, self.file.repository
        secret = runtime and runtime.token and runtime.token.env
        listed = repository.git.fields("worktree", "list", "--porcelain", "-z")
        checkouts = [line.removeprefix("worktree ") for line in listed if line.startswith("worktree ")]
        return environment.for_commands([repository.top, *checkouts], [secret] if secret else [])

    @cached_property
    def forge(self) -> Forge:
        if self.rehearsal:
            base = str(self.status().subject(Step.PR).base)
            return LocalForge.for_rehearsal(self.paths.scratch / "forge.git", base, self.playbook, self.clone)
        if self.playbook.forge and self.playbook.forge.kind == "github":
            from rollproof_playbooks.forges.github.forge import GitHubForge  # ghapi is slow to import.

            return GitHubForge(self.file, self.clone, self.records, self.store.redactor, self.progress)
        return LocalForge(local.find_upstream(self.file), self.playbook, self.clone)

    @cached_property
    def service(self) -> Service:
        runtime = self.playbook.runtime
        if runtime and self.rehearsal:
            return Service.private(runtime, self.paths.scratch / "runtime", self.environment, self.closing)
        return Service.real(runtime, self.environment)

    def free_worktree(self) -> Checkout:
        """The worktree, rid of a rehearsal's stopped port unless someone has begun to resolve that."""
        latest = port_state.read(self.worktree)
        if latest and not latest.head and not port_state.find_user_changes(self.worktree):
            port_state.abandon(self.worktree)
        return self.worktree

    def bind_ci(self, head: str, quiet_for: float = 0) -> Outcome:
        settings = None if self.rehearsal else self.playbook.forge
        required_checks = (
            RequiredChecks(settings.required_checks, settings.allow_skipped) if settings else RequiredChecks()
        )
        return waiting.wait_for_ci(self.forge.ci, head, required_checks, self.forge.timeouts, self.progress, quiet_for)

    def rebind_ci(self, head: str) -> Outcome | None:
        """What stands against the recorded CI now, if anything does."""
        bound = self.bind_ci(head, quiet_for=math.inf)
        return None if bound.verdict is Verdict.PASS else replace(bound, overrules=Step.CI)

    def refuse_unusable_runtime(self, status: RolloutStatus) -> None:
        self.service.refuse_if_unusable(self.file.repository.top)
        self.saved_surface(status)

    def saved_surface(self, status: RolloutStatus) -> "Snapshot | None":
        """From the base: the change itself may have brought the file up to date with its own break."""
        if not (path := self.playbook.surface and self.playbook.surface.against):
            return None
        from rollproof_playbooks.mcp_schema.snapshot import Snapshot  # The MCP SDK is slow to import.

        base = str(status.subject(Step.PORT).base)
        content = self.store.redactor.clean(self.clone.git.attempt("show", f"{base}:{path}").output)
        return Snapshot.from_json(content, f"schema.against: {path} at {base[:12]}")

    def damaged_evidence(self) -> Outcome | None:
        """Opening the store checked the records. This reads their blobs as well."""
        found = verification.verify(self.paths.evidence)
        return None if found.verdict is Verdict.PASS else Outcome(found.verdict, found.code, found.summary)

    def status(self) -> RolloutStatus:
        return status_reader.from_records(self.file, self.paths, self.records)

    def commands(self) -> CommandRunner:
        return CommandRunner(self.store, self.environment, self.progress)


@contextmanager
def open_rollout(file: PlaybookFile, progress: Progress, *, rehearsal: bool = False) -> Iterator[Rollout]:
    paths = RolloutPaths.for_playbook(file)
    home.data_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    paths.top.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as closing:
        try:
            closing.enter_context(durable.locked(paths.top, wait=False))
        except BlockingIOError:
            message = f"Another run of {file.playbook.name} is under way. Wait for it; `rollproof status` shows it."
            raise RollproofError("ROLLOUT_BUSY", message) from None
        playbook_location.remember(file)
        remove_path(paths.scratch)
        closing.callback(remove_path, paths.scratch)
        yield Rollout(file, paths.rehearsing(anew=True) if rehearsal else paths, progress, closing)
