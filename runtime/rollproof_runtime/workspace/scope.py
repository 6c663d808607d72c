"""Whether changes stay within a contract. No I/O.

1. With neither `writePaths` nor `maxFiles`, nothing is out of scope.
2. A write path covers itself and what is under it, by whole names.
3. With `maxFiles` alone the workspace is the write path, but protected files stay out of it.
4. No write path covers git's hooks or config.
5. A proven violation counts, whatever else is unknown. Otherwise anything unknown is UNKNOWN.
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
    write_paths: tuple[str, ...] | None = None
    """Normalised, and relative to the workspace, which itself is "."."""
    max_files: int | None = None

    @property
    def bind(self) -> bool:
        return self.write_paths is not None or self.max_files is not None


@dataclass(frozen=True)
class Judgment:
    state: ScopeState
    unexpected: tuple[str, ...] = ()
    too_many: bool = False


def judge(changed: Mapping[str, ChangeKind], bounds: Bounds, workspace: str, *, unknown: bool) -> Judgment:
    """`changed` and `workspace` start at the top of the repository."""
    named = (".",) if bounds.write_paths is None else bounds.write_paths
    allowed = {workspace if path == "." else f"{workspace}{path}/" for path in named}

    def is_allowed(path: str, change: ChangeKind) -> bool:
        if change is ChangeKind.CONTROL or (change is ChangeKind.PROTECTED and bounds.write_paths is None):
            return False
        return "" in allowed or not allowed.isdisjoint(folders_above(f"{path}/x"))

    unexpected = tuple(sorted(p for p, change in changed.items() if bounds.bind and not is_allowed(p, change)))
    too_many = bounds.max_files is not None and len(changed) > bounds.max_files
    if unexpected or too_many:
        return Judgment(ScopeState.SCOPE_VIOLATION, unexpected, too_many)
    return Judgment(ScopeState.UNKNOWN if unknown else ScopeState.WITHIN_SCOPE)
