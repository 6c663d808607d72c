"""The differences between a workspace and its baseline. Paths are relative to the top of the repository."""

from dataclasses import dataclass, field
from enum import StrEnum


class ChangeKind(StrEnum):
    FILE = "file"
    """A file whose bytes, type, mode or index entries differ, or that a commit changed."""
    NEW = "new"
    """An untracked file that did not exist before. It may be a temporary file."""
    PROTECTED = "protected"
    """An ignored file that `protectedPaths` covers."""
    CONTROL = "control"
    """A git hook, or config that makes git run a program."""


@dataclass(frozen=True)
class Observation:
    changed: dict[str, ChangeKind] = field(default_factory=dict)
    ignored: frozenset[str] = frozenset()
    """Paths that changed, but that do not count because they are ignored."""
    unknown: dict[str, str] = field(default_factory=dict)
    """Paths that could not be judged, with the reason."""
