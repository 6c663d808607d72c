"""The rules that decide whether changes stay within a contract. This module does no I/O.

1. With neither `writePaths` nor `maxFiles`, nothing is out of scope.
2. A write path covers itself and everything under it. Names match whole, so `src` does not cover `src2`.
3. With `maxFiles` alone, the workspace is the write path, but protected files are out of scope.
4. No write path covers git's hooks or config.
5. A proven violation counts, whatever else is unknown. Otherwise, anything unknown makes the state UNKNOWN.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from rollproof_runtime.workspace.files import folders_above
from rollproof_runtime.workspace.observation import ChangeKind


class ScopeState(StrEnum):
    WITHIN_SCOPE = "WITHIN_SCOPE"
    SCOPE_VIOLATION = "SCOPE_VIOLATION"
    UNKNOWN = "UNKNOWN"


@dataclass(frozen=True)
class Bounds:
    """A contract's limits on what may change."""

    write_paths: tuple[str, ...] | None = None
    """Normalised paths, relative to the workspace. The workspace itself is "."."""
    max_files: int | None = None

    @property
    def has_limits(self) -> bool:
        """Whether any limit is set."""
        return self.write_paths is not None or self.max_files is not None


@dataclass(frozen=True)
class Judgment:
    state: ScopeState
    unexpected: tuple[str, ...] = ()
    """The changed paths that the bounds do not allow, sorted."""
    too_many: bool = False
    """Whether more paths changed than `max_files` allows."""


def judge(changed: Mapping[str, ChangeKind], bounds: Bounds, workspace: str, *, unknown: bool) -> Judgment:
    """Judge changes against a contract's bounds.

    The changed paths and the `workspace` folder are relative to the top of the repository. `unknown` says whether any
    path could not be observed.
    """
    unexpected = _find_unexpected_paths(changed, bounds, workspace)
    too_many = bounds.max_files is not None and len(changed) > bounds.max_files
    if unexpected or too_many:
        return Judgment(ScopeState.SCOPE_VIOLATION, unexpected, too_many)
    return Judgment(ScopeState.UNKNOWN if unknown else ScopeState.WITHIN_SCOPE)


def _find_unexpected_paths(changed: Mapping[str, ChangeKind], bounds: Bounds, workspace: str) -> tuple[str, ...]:
    if not bounds.has_limits:
        return ()
    write_paths = (".",) if bounds.write_paths is None else bounds.write_paths
    # Every write path is spelled as a folder, even if it names a file. The top of the repository is "".
    writable = {workspace if path == "." else f"{workspace}{path}/" for path in write_paths}

    def is_allowed(path: str, change: ChangeKind) -> bool:
        if change is ChangeKind.CONTROL:
            return False
        if change is ChangeKind.PROTECTED and bounds.write_paths is None:
            return False
        return "" in writable or f"{path}/" in writable or not writable.isdisjoint(folders_above(path))

    return tuple(sorted(path for path, change in changed.items() if not is_allowed(path, change)))
