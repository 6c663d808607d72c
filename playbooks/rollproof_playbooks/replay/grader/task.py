"""Opening a pinned fix: finding its repository and its prompt, and checking both against the pin."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.grader import dependencies, startup_files
from rollproof_playbooks.replay.grader.roles import PathClassifier, PathRole
from rollproof_playbooks.replay.pins import swe_bench
from rollproof_playbooks.replay.pins.manifest import FixPin, Manifest, PinChangedError, PinnedInstance
from rollproof_playbooks.replay.pins.source import SourceRepository, TreeChanges, find_top, open_source
from rollproof_playbooks.replay.test_runners.interface import TestRunner
from rollproof_playbooks.replay.test_runners.registry import RUNNERS

_MAX_PROMPT_LENGTH = 1_000_000


@dataclass
class ReplayTask:
    """A pinned fix, with its open repository and its prompt."""

    pin: FixPin
    source: SourceRepository
    prompt: str

    @property
    def runner(self) -> TestRunner:
        return RUNNERS[self.pin.runner]

    @cached_property
    def landed_changes(self) -> TreeChanges:
        return self.source.list_changes(self.pin.base.tree, self.pin.fix.tree)

    @cached_property
    def roles(self) -> PathClassifier:
        pin = self.pin
        top = self.source.top
        held_out = {file.path for file in (*pin.tests, *pin.support, *pin.left_out)}
        startup = startup_files.find_startup_files(pin.command, self.source, pin.fix.tree) - held_out
        roots = [top / dependency.path for dependency in pin.environment.dependencies]
        return PathClassifier(
            runner=self.runner,
            known_paths=self.source.list_tree(pin.base.tree).keys() | self.landed_changes.keys(),
            held_out=held_out,
            extra_tooling=startup | dependencies.required_folders(pin.environment, top),
            installed_modules={module for runner in RUNNERS.values() for module in runner.installed_modules(roots)},
        )

    @property
    def overlay(self) -> TreeChanges:
        """The fix's changes to tests and tooling. They are applied on top of every candidate."""
        return {
            path: entry
            for path, entry in self.landed_changes.items()
            if self.roles.classify(path) is not PathRole.SOURCE
        }

    def start_tree(self) -> str:
        """Return the tree that a worker starts from: the base without the withheld files."""
        return self.source.apply_changes(self.pin.base.tree, dict.fromkeys(self.pin.withheld))

    def landed_patch(self) -> bytes:
        return self.source.diff(self.pin.base.tree, self.pin.fix.tree)


def read_prompt(path: str) -> str:
    prompt = files.read_text(files.resolve_path(path), "BAD_PROMPT")
    if not prompt.strip() or len(prompt) > _MAX_PROMPT_LENGTH:
        raise RollproofError("BAD_PROMPT", f"{path}: expected a prompt of 1 to {_MAX_PROMPT_LENGTH:,} characters.")
    return prompt


@contextmanager
def open_task(manifest: Manifest, name: str) -> Iterator[ReplayTask]:
    """Open a task, or raise PinChangedError at the first difference from its pin.

    The dependencies are not checked here, but where they are used.
    """
    pin = manifest.get_fix(name)
    try:
        top = find_top(manifest.locate(pin.repo))
    except RollproofError as error:
        raise PinChangedError(name, error.message) from error
    with open_source(top) as source:
        for revision in (pin.base, pin.fix):
            if revision.commit and source.resolve_tree(revision.commit) != revision.tree:
                raise PinChangedError(name, f"{top} has no commit {revision.commit} with the tree {revision.tree}.")
        if pin.instance:
            prompt = _load_instance(manifest, pin, pin.instance, source).problem_statement
        else:
            prompt = _load_prompt(manifest, pin)
        _check_pinned_files(pin, source)
        yield ReplayTask(pin, source, prompt)


def _check_pinned_files(pin: FixPin, source: SourceRepository) -> None:
    pinned_files = [*pin.tests, *pin.support, *pin.left_out]
    entries = source.list_tree(pin.fix.tree)
    for file in pinned_files:
        if file.path not in entries or entries[file.path].blob != file.blob:
            raise PinChangedError(pin.id, f"{file.path} is not the blob {file.blob} in the fix.")
    contents = source.read_blobs([file.blob for file in pinned_files])
    for file, content in zip(pinned_files, contents, strict=True):
        if files.sha256(content) != file.sha256:
            raise PinChangedError(pin.id, f"{file.path} does not have the SHA-256 {file.sha256}.")


def _load_instance(
    manifest: Manifest, pin: FixPin, instance: PinnedInstance, source: SourceRepository
) -> swe_bench.SweBenchRow:
    """Read the task's SWE-bench instance, and build its fix tree in the scratch repository."""
    row = swe_bench.load_pinned_row(manifest, pin.id, instance)
    if swe_bench.build_fix_tree(source, pin.base.tree, row) != pin.fix.tree:
        raise PinChangedError(pin.id, f"its patches do not give the tree {pin.fix.tree}.")
    return row


def _load_prompt(manifest: Manifest, pin: FixPin) -> str:
    if pin.prompt is None:
        raise PinChangedError(pin.id, "it has no prompt.")
    path = manifest.locate(pin.prompt.file)
    try:
        prompt = read_prompt(str(path))
    except RollproofError as error:
        raise PinChangedError(pin.id, error.message) from error
    if files.sha256(prompt.encode()) != pin.prompt.sha256:
        raise PinChangedError(pin.id, f"the prompt in {path} has changed.")
    return prompt
