"""Reuse the output of a checkout's setup commands, where running them in a fresh clone would give the same."""

import hashlib
import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_playbooks.checks import file_reads, setup_inputs, setup_outputs, toolchain
from rollproof_playbooks.checks.file_reads import FileReads
from rollproof_playbooks.checks.setup_inputs import ObservedReads, PathChange
from rollproof_playbooks.checks.setup_outputs import OutputListing
from rollproof_playbooks.git.checkout import Checkout, SetupOutput
from rollproof_playbooks.playbook.commands import Setup
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.workspace.baseline import Baseline


class _SetupRecord(Model):
    """One run of a setup command."""

    key: str
    commit: str
    reads: ObservedReads | None
    listing: OutputListing
    """The output of this command and of all earlier ones, as this command left it."""


class _SetupRecords(StateFile):
    records: tuple[_SetupRecord, ...] = ()


class SetupCache:
    """The setup of one checkout at one commit. Call `keep_reusable`, then run and `add` each remaining command."""

    def __init__(
        self, checkout: Checkout, commit: str, setup: Sequence[Setup], variables: Mapping[str, str], cwd: str
    ) -> None:
        self._checkout = checkout
        self._commit = commit
        self._setup = setup
        self._variables = variables
        self._cwd = cwd
        self._records: list[_SetupRecord] = []

    def keep_reusable(self) -> int:
        """Remove all output but that of the first commands that need not run again, and return their number."""
        stored = _SetupRecords.read(self._checkout.setup_records_path) or _SetupRecords()
        keys = [self._compute_key(index) for index in range(len(self._setup))]
        for record, output, command, key in zip(
            stored.records, self._checkout.setup_outputs, self._setup, keys, strict=False
        ):
            is_same_command = record.key == output.key == key
            cause = (
                self._find_cause(record, output, command) if is_same_command else "it or its environment has changed"
            )
            if cause:
                debug(f"`{format_command(command.run)}` runs again, because {cause}.")
                break
            self._records.append(record)
        # A later command or a check may have written into an earlier command's output.
        while self._records and not setup_outputs.restore(self._checkout.path, self._records[-1].listing):
            debug(f"Setup {len(self._records)} runs again, because its output was changed.")
            self._records.pop()
        self._checkout.update_state(made=self._checkout.setup_outputs[: len(self._records)])
        self._checkout.remove_stray_paths()
        if not self._records:
            self._checkout.empty_submodules()
        return len(self._records)

    def observe_reads(self, before: Baseline) -> AbstractContextManager[FileReads]:
        """Observe the next command's reads of the tracked files."""
        if not self._checkout.is_worktree:
            return nullcontext(FileReads())
        index = before.origins[0].index
        return file_reads.observe(self._checkout.path, ["", *filter(index.has_folder, filter(None, before.listings))])

    def add(self, reads: FileReads, *, is_reusable: bool) -> None:
        """Record the next command, which has just passed. It is not reusable if part of its effect will be undone."""
        checkout = self._checkout
        # The key is computed again, because the command may have installed a tool.
        key = self._compute_key(len(self._records)) if is_reusable else ""
        outputs = (*checkout.setup_outputs, SetupOutput(key=key, paths=tuple(sorted(checkout.stray_paths()))))
        checkout.update_state(made=outputs)
        roots = [*(path for output in outputs for path in output.paths), *checkout.list_submodules()]
        listing = setup_outputs.list_outputs(checkout.path, roots if checkout.is_worktree else [])
        observed = ObservedReads(files=tuple(reads.files), folders=tuple(reads.folders)) if reads.is_complete else None
        self._records.append(_SetupRecord(key=key, commit=self._commit, reads=observed, listing=listing))
        if checkout.is_worktree:
            _SetupRecords(records=tuple(self._records)).write(checkout.setup_records_path)

    def _compute_key(self, index: int) -> str:
        """Return a digest of a command, its variables, its tools and the files that its `inputs` name."""
        command = self._setup[index]
        digest = hashlib.sha256(command.model_dump_json(exclude_defaults=True).encode())
        description = toolchain.describe(format_command(command.run), {**self._variables, **command.env})
        digest.update(os.fsencode(description + self._cwd))
        if command.inputs:
            pathspecs = [f":(){posixpath.join(self._cwd, path)}" for path in command.inputs]
            listing = self._checkout.git.run("ls-files", "--stage", "-z", "--", *pathspecs)
            if not listing:
                message = f"setup.{index}.inputs: no tracked file matches {command.inputs[0]}."
                raise RollproofError("BAD_PLAYBOOK", message)
            digest.update(listing)
        return digest.hexdigest()

    def _find_cause(self, record: _SetupRecord, output: SetupOutput, command: Setup) -> str | None:
        if record.commit == self._commit:
            return None
        fields = self._checkout.git.read_fields("diff-tree", "-t", "-z", "--no-renames", record.commit, self._commit)
        changes = [
            PathChange(path, *entry.removeprefix(":").split()[:2])
            for entry, path in zip(fields[::2], fields[1::2], strict=True)
        ]
        if setup_inputs.overlaps(output.paths, changes):
            return "the commit has a path that it created"
        return setup_inputs.find_cause(record.reads, format_command(command.run), changes, self._cwd)
