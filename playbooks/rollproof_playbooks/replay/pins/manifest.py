"""The manifest: each task, pinned by commits, trees and hashes. It holds no test and no fix."""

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
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.files import DigestedModel

_ERROR_CODE = "BAD_MANIFEST"

ObjectId = Annotated[str, StringConstraints(pattern="^[0-9a-f]{40}([0-9a-f]{24})?$")]


class PinChangedError(RollproofError):
    def __init__(self, task: str, difference: str) -> None:
        super().__init__("PIN_CHANGED", f"Task {task} is not as it was pinned: {difference}")


class RunnerName(StrEnum):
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
    passed: tuple[str, ...]
    """The tests that pass after the fix. A name is here as often as it ran."""
    skipped: tuple[str, ...] = ()
    """Those that do not run even then."""


class LeftOutFile(PinnedFile):
    reason: str


class PinnedDependency(Model):
    """A folder or file that the tests need beside the repository's own. A relative path starts at the repository."""

    path: str
    at: str | None = None
    """Where in the graded tree it also appears."""
    sha256: str = ""


class PinnedEnvironment(Model):
    search_path: tuple[str, ...] = ()
    interpreters: tuple[str, ...] = ()
    """The prefixes of Python or Node, where they are not the system's."""
    dependencies: tuple[PinnedDependency, ...] = ()


class ReferenceGrade(Model):
    code: str
    counts: dict[str, int]
    failures: tuple[str, ...] = ()


class PinnedInstance(Model):
    """A SWE-bench instance."""

    file: str
    id: str
    sha256: str


class FixPin(DigestedModel):
    """A task that runs here."""

    kind: Literal["fix"] = "fix"
    id: str
    repo: str
    base: PinnedRevision
    fix: PinnedRevision
    prompt: HashedFile | None = None
    instance: PinnedInstance | None = None
    """For a SWE-bench instance: it has the prompt and the fix."""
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
    kind: Literal["terminal-bench"] = "terminal-bench"
    id: str
    folder: str
    tree: ObjectId
    files: dict[str, str]
    licence: HashedFile
    budgets: dict[str, float]
    """Seconds for `agent`, `verifier` and `build`. With no `agent`, the task sets it no limit."""


Pin = FixPin | SweBenchPin | TerminalBenchPin


class _ManifestFile(Model):
    format: Literal["rollproof-replay-manifest"] = "rollproof-replay-manifest"
    version: Literal[1]
    tasks: tuple[Annotated[Pin, Field(discriminator="kind")], ...]


@dataclass(frozen=True)
class Manifest:
    path: Path
    pins: dict[str, Pin]

    @classmethod
    def load(cls, path: Path, *, may_be_new: bool = False) -> Self:
        if may_be_new and not (path.exists() and path.stat().st_size):
            return cls(path, {})
        tasks = files.load(_ManifestFile, path, _ERROR_CODE).tasks
        if twice := [name for name, count in Counter(pin.id for pin in tasks).items() if count > 1]:
            raise RollproofError(_ERROR_CODE, f"{path}: task {twice[0]} is there twice.")
        return cls(path, {pin.id: pin for pin in tasks})

    def locate(self, path: str) -> Path:
        return files.resolve_path(str(self.path.parent / path))

    def get_pin(self, task: str) -> Pin:
        if task not in self.pins:
            known = ", ".join(list(self.pins)[:20]) or "none"
            raise RollproofError("UNKNOWN_TASK", f"{self.path} has no task {task!r}. It has: {known}.")
        pin = self.pins[task]
        if pin.digest != pin.content_digest():
            raise PinChangedError(task, f"its entry in {self.path} was edited. Restore that, or pin it again.")
        return pin

    def fix(self, task: str) -> FixPin:
        if not isinstance(pin := self.get_pin(task), FixPin):
            raise RollproofError("NEEDS_CONTAINER", f"Task {task}: {explain_not_runnable(pin)}")
        return pin

    def add(self, pins: Iterable[Pin]) -> None:
        """To the file as it is now, which another process may have added to."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with durable.locked(self.path.parent):
            merged = self.load(self.path, may_be_new=True).pins | {pin.id: pin for pin in pins}
            files.save(_ManifestFile(version=1, tasks=tuple(merged.values())), self.path)


def explain_not_runnable(pin: SweBenchPin | TerminalBenchPin) -> str:
    if isinstance(pin, SweBenchPin):
        return "A SWE-bench instance needs its container image, and Rollproof runs no containers."
    return "A Terminal-Bench task needs containers for its agent and its verifier, and Rollproof runs none."
