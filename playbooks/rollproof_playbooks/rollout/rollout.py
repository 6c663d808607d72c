"""An open rollout: its project, its evidence and its forge. Only one process at a time can open a rollout."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from rollproof_evidence import durable, layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Record
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.forges import registry, waiting
from rollproof_playbooks.forges.ci_verdict import RequiredChecks
from rollproof_playbooks.forges.interface import Forge
from rollproof_playbooks.git import port_state, repositories
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.project import Project
from rollproof_playbooks.rollout import catalog, history, status_reader
from rollproof_playbooks.rollout.catalog import RolloutNote
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.rollout.selection import SelectedRollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


@dataclass
class Rollout(Project):
    paths: RolloutPaths

    @property
    def rollout_folder(self) -> Path:
        return self.paths.top

    @property
    def rehearsal(self) -> bool:
        return self.paths.rehearsal is not None

    @property
    def records(self) -> list[Record]:
        """The records of the rollout's own steps."""
        return history.own_records(self.store.records)

    @cached_property
    def store(self) -> Store:
        return self.open_store(self.paths.evidence)

    @cached_property
    def forge(self) -> Forge:
        context = registry.ForgeContext(self.file, self.clone, self.records, self.redactor, self.progress)
        if self.rehearsal:
            base = str(self.status().subject(Step.PR).base)
            return registry.open_rehearsal_forge(context, self.work_area.scratch / "forge.git", base)
        return registry.open_forge(context)

    def status(self) -> RolloutStatus:
        return status_reader.from_records(self.file, self.paths, self.store.records)

    def free_worktree(self) -> Checkout:
        """Return the worktree. Abandon a rehearsal's conflicted port first, unless the user has begun to resolve it."""
        port = port_state.read(self.worktree)
        if port and not port.head and not port_state.find_user_changes(self.worktree):
            port_state.abandon(self.worktree)
        return self.worktree

    def wait_for_ci(self, head: str, quiet_for: float = 0) -> Outcome:
        """Wait for the forge's CI results on `head`, and judge them."""
        settings = None if self.rehearsal else self.playbook.forge
        required = RequiredChecks()
        if settings:
            required = RequiredChecks(settings.required_checks, settings.allow_skipped, settings.ignore_checks)
        return waiting.wait_for_ci(self.forge.ci, head, required, self.forge.timeouts, self.progress, quiet_for)

    def find_ci_regression(self, head: str) -> Outcome | None:
        """Read CI again. If it no longer passes, return the outcome that overrules the recorded pass."""
        outcome = self.wait_for_ci(head, quiet_for=math.inf)
        return None if outcome.verdict is Verdict.PASS else replace(outcome, overrules=Step.CI)


Action = Callable[[Rollout, RolloutStatus, CommandRunner], Outcome]
"""A function that runs a step. The CommandRunner collects the command lines and blobs for the step's record."""


@contextmanager
def open_rollout(selected: SelectedRollout, progress: Progress, *, rehearsal: bool = False) -> Iterator[Rollout]:
    paths = selected.paths
    repositories.remember(selected.file.repository)
    paths.top.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as exit_stack:
        try:
            exit_stack.enter_context(durable.locked(paths.top, wait=False))
        except BlockingIOError:
            name = selected.file.playbook.name
            message = f"Another run of {name} is in progress. Wait for it; `rollproof status` shows it."
            raise RollproofError("ROLLOUT_BUSY", message) from None
        _write_note(selected, is_rehearsal=rehearsal)
        yield Rollout(selected.file, progress, exit_stack, paths.new_rehearsal() if rehearsal else paths)


def _write_note(selected: SelectedRollout, *, is_rehearsal: bool) -> None:
    file = selected.file
    earlier = catalog.read_note(selected.paths)
    note = RolloutNote(
        checkout=file.repository.top,
        playbook=str(file.path),
        name=file.playbook.name,
        source=file.playbook.change.source,
        target=file.playbook.upstream.branch,
        follows_branch=selected.follows_branch,
        was_rehearsed=is_rehearsal or bool(earlier and earlier.was_rehearsed),
    )
    is_redirected = earlier and earlier.source and (earlier.source, earlier.target) != (note.source, note.target)
    # A finished rollout keeps the source and the target that it merged, whatever it is called with now.
    if earlier and is_redirected and history.find_merged_port(layout.read_trusted_records(selected.paths.evidence)):
        note = note.model_copy(update={"source": earlier.source, "target": earlier.target})
    catalog.write_note(selected.paths, note)
