"""A pinned fix beside its repository, checked against it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.grader import dependencies, startup_files
from rollproof_playbooks.replay.grader.roles import PathClassifier, PathRole
from rollproof_playbooks.replay.pins import source as sources
from rollproof_playbooks.replay.pins import swe_bench
from rollproof_playbooks.replay.pins.manifest import FixPin, Manifest, PinChangedError
from rollproof_playbooks.replay.pins.source import SourceRepository, TreeChanges
from rollproof_playbooks.replay.test_runners.interface import TestRunner
from rollproof_playbooks.replay.test_runners.registry import RUNNERS


@dataclass
class ReplayTask:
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
        pin, top = self.pin, self.source.top
        known = self.source.list_tree(pin.base.tree).keys() | self.landed_changes.keys()
        held_out = {file.path for file in (*pin.tests, *pin.support, *pin.left_out)}
        roots = [top / dependency.path for dependency in pin.environment.dependencies]
        installed = {module for runner in RUNNERS.values() for module in runner.installed_modules(roots)}
        named = startup_files.find_startup_files(pin.command, self.source, pin.fix.tree) - held_out
        return PathClassifier(
            self.runner, known, held_out, named | dependencies.required_folders(pin.environment, top), installed
        )

    @property
    def overlay(self) -> TreeChanges:
        """What the fix did to tests and tooling. It is laid over every candidate."""
        return {
            path: entry
            for path, entry in self.landed_changes.items()
            if self.roles.classify(path) is not PathRole.SOURCE
        }

    def start_tree(self) -> str:
        """What a worker gets."""
        return self.source.apply_changes(self.pin.base.tree, dict.fromkeys(self.pin.withheld))

    def landed_patch(self) -> bytes:
        return self.source.diff(self.pin.base.tree, self.pin.fix.tree)


def read_prompt(path: str) -> str:
    prompt = files.read_text(files.resolve_path(path), "BAD_PROMPT")
    if not prompt.strip() or len(prompt) > 1_000_000:
        raise RollproofError("BAD_PROMPT", f"{path}: expected a prompt of 1 to 1,000,000 characters.")
    return prompt


@contextmanager
def open_task(manifest: Manifest, name: str) -> Iterator[ReplayTask]:
    """Raises PinChangedError at the first difference. The dependencies are checked where they are used."""
    pin = manifest.fix(name)
    try:
        top = sources.find_top(manifest.locate(pin.repo))
    except RollproofError as error:
        raise PinChangedError(name, error.message) from error
    with sources.open_source(top) as source:
        for revision in (pin.base, pin.fix):
            if revision.commit and source.resolve_tree(revision.commit) != revision.tree:
                raise PinChangedError(name, f"{top} has no commit {revision.commit} with the tree {revision.tree}.")
        prompt = _prompt_and_fix(manifest, pin, source)
        pinned, entries = [*pin.tests, *pin.support, *pin.left_out], source.list_tree(pin.fix.tree)
        for file in pinned:
            if file.path not in entries or entries[file.path].blob != file.blob:
                raise PinChangedError(name, f"{file.path} is not the blob {file.blob} in the fix.")
        for file, content in zip(pinned, source.read_blobs([file.blob for file in pinned]), strict=True):
            if files.sha256(content) != file.sha256:
                raise PinChangedError(name, f"{file.path} does not have the SHA-256 {file.sha256}.")
        yield ReplayTask(pin, source, prompt)


def _prompt_and_fix(manifest: Manifest, pin: FixPin, source: SourceRepository) -> str:
    if pin.instance:
        row = swe_bench.load_pinned_row(manifest, pin.id, pin.instance)
        if swe_bench.build_fix_tree(source, pin.base.tree, row) != pin.fix.tree:
            raise PinChangedError(pin.id, f"its patches do not give the tree {pin.fix.tree}.")
        return row.problem_statement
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
