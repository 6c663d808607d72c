"""What was found to differ from a baseline. Paths start at the top of the repository."""

from dataclasses import dataclass, field
from enum import StrEnum


class ChangeKind(StrEnum):
    FILE = "file"
    """Its bytes, type, mode or index entries differ, or a commit changed it."""
    NEW = "new"
    """Untracked, and not there before. It may be a temporary file."""
    PROTECTED = "protected"
    """Ignored, and under `protectedPaths`."""
    CONTROL = "control"
    """A git hook, or config that makes git run a program."""


@dataclass(frozen=True)
class Observation:
    changed: dict[str, ChangeKind] = field(default_factory=dict)
    ignored: frozenset[str] = frozenset()
    unknown: dict[str, str] = field(default_factory=dict)
    """Paths that could not be judged, with the reason."""
