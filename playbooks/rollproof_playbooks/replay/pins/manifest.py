"""The manifest, which pins each task by commits, trees and hashes. It contains no test and no fix.

Each pin stores a digest of its JSON, so the names, defaults and enum values of these models' fields must not change.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.text import list_some
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.files import DigestedModel

_ERROR_CODE = "BAD_MANIFEST"

ObjectId = Annotated[str, StringConstraints(pattern="^[0-9a-f]{40}([0-9a-f]{24})?$")]


class PinChangedError(RollproofError):
    def __init__(self, task: str, difference: str) -> None:
        super().__init__("PIN_CHANGED", f"Task {task} has changed since it was pinned: {difference}")


class RunnerName(StrEnum):
    """The stored name of each test runner in `test_runners.registry`."""

    PYTEST = "pytest"
    VITEST = "vitest"


class PinnedRevision(Model):
    commit: ObjectId | None = None
    """None for a fix that came as a patch."""
    tree: ObjectId


class HashedFile(Model):
    file: str
    sha256: str


class PinnedFile(Model):
    path: str
    blob: ObjectId
    sha256: str


class HeldOutFile(PinnedFile):
    """A test file that grades candidates, and that workers do not get."""

    passed: tuple[str, ...]
    """The tests that pass after the fix. A name is listed once for each time that it ran."""
    skipped: tuple[str, ...] = ()
    """The tests that are skipped even after the fix."""


class LeftOutFile(PinnedFile):
    """A test file that cannot grade candidates."""

    reason: str


class PinnedDependency(Model):
    """A folder or file outside git that the tests need."""

    path: str
    """A relative path starts at the repository."""
    at: str | None = None
    """The path in the graded tree at which the dependency also appears."""
    sha256: str = ""


class PinnedEnvironment(Model):
    """What a task's command needs in the sandbox."""

    search_path: tuple[str, ...] = ()
    interpreters: tuple[str, ...] = ()
    """The installation prefixes of Python or Node, unless they are the system's."""
    dependencies: tuple[PinnedDependency, ...] = ()


class ReferenceGrade(Model):
    """The grade that the base or the landed fix got when the task was pinned."""

    code: str
    counts: dict[str, int]
    failures: tuple[str, ...] = ()


class PinnedInstance(Model):
    """The location and hash of a SWE-bench instance."""

    file: str
    id: str
    sha256: str


class FixPin(DigestedModel):
    """A landed fix that can be run and graded on this machine."""

    kind: Literal["fix"] = "fix"
    id: str
    repo: str
    base: PinnedRevision
    fix: PinnedRevision
    prompt: HashedFile | None = None
    instance: PinnedInstance | None = None
    """The SWE-bench instance that has the prompt and the fix, if the task came from one."""
    runner: RunnerName
    command: tuple[str, ...]
    setup: str | None = None
    timeout_seconds: float
    environment: PinnedEnvironment
    tests: tuple[HeldOutFile, ...] = ()
    support: tuple[PinnedFile, ...] = ()
    left_out: tuple[LeftOutFile, ...] = ()
    withheld: tuple[str, ...] = ()
    """Files of the base that a worker does not get."""
    before: ReferenceGrade | None = None
    after: ReferenceGrade | None = None


class SweBenchPin(DigestedModel):
    """An imported SWE-bench instance. It needs a container, so it cannot be run."""

    kind: Literal["swe-bench"] = "swe-bench"
    basis: Literal["imported-unverified"] = "imported-unverified"
    id: str
    instance: PinnedInstance
    repository: str
    base_commit: str
    prompt_sha256: str
    patch_sha256: str
    test_patch_sha256: str
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]


class TerminalBenchPin(DigestedModel):
    """An imported Terminal-Bench task folder. It needs containers, so it cannot be run."""

    kind: Literal["terminal-bench"] = "terminal-bench"
    id: str
    folder: str
    tree: ObjectId
    files: dict[str, str]
    licence: HashedFile
    budgets: dict[str, float]
    """Seconds for `agent`, `verifier` and `build`. `agent` is absent if the task sets no limit for the agent."""


Pin = FixPin | SweBenchPin | TerminalBenchPin


class _ManifestFile(Model):
    format: Literal["rollproof-replay-manifest"] = "rollproof-replay-manifest"
    version: Literal[1]
    tasks: tuple[Annotated[Pin, Field(discriminator="kind")], ...]


@dataclass(frozen=True)
class Manifest:
    """A loaded manifest file, with its pins by task id."""

    path: Path
    pins: dict[str, Pin]

    @classmethod
    def load(cls, path: Path, *, may_be_new: bool = False) -> Self:
        if may_be_new and not (path.exists() and path.stat().st_size):
            return cls(path, {})
        tasks = files.load(_ManifestFile, path, _ERROR_CODE).tasks
        duplicates = [name for name, count in Counter(pin.id for pin in tasks).items() if count > 1]
        if duplicates:
            raise RollproofError(_ERROR_CODE, f"{path}: task {duplicates[0]} is listed twice.")
        return cls(path, {pin.id: pin for pin in tasks})

    def locate(self, path: str) -> Path:
        """Resolve a path that a pin stores, which may be relative to the manifest."""
        return files.resolve_path(str(self.path.parent / path))

    def get_pin(self, task: str) -> Pin:
        """Return a task's pin. Raise PinChangedError if the pin does not match its digest."""
        if task not in self.pins:
            known = list_some(self.pins, 20) or "none"
            raise RollproofError("UNKNOWN_TASK", f"{self.path} has no task {task!r}. Its tasks are: {known}.")
        pin = self.pins[task]
        if pin.digest != pin.content_digest():
            raise PinChangedError(
                task, f"its entry in {self.path} was edited. Restore the entry, or pin the task again."
            )
        return pin

    def get_fix(self, task: str) -> FixPin:
        """Return the pin of a task that can run on this machine. Refuse a task that needs a container."""
        pin = self.get_pin(task)
        if not isinstance(pin, FixPin):
            raise RollproofError("NEEDS_CONTAINER", f"Task {task}: {explain_not_runnable(pin)}")
        return pin

    def add(self, pins: Iterable[Pin]) -> None:
        """Add pins to the file. The file is read again first, because another process may have added to it."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with durable.locked(self.path.parent):
            merged = self.load(self.path, may_be_new=True).pins | {pin.id: pin for pin in pins}
            files.save(_ManifestFile(version=1, tasks=tuple(merged.values())), self.path)


def explain_not_runnable(pin: SweBenchPin | TerminalBenchPin) -> str:
    if isinstance(pin, SweBenchPin):
        return "A SWE-bench instance needs its container image, and Rollproof runs no containers."
    return "A Terminal-Bench task needs containers for its agent and its verifier, and Rollproof runs none."
