"""`protectedPaths`: ignored files whose changes count all the same."""

from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Protection:
    """A pattern with no slash inside matches a name at any depth. Any other starts at the workspace."""

    patterns: tuple[str, ...] = ()
    workspace: str = ""

    def covers(self, path: str) -> bool:
        """Whether a pattern matches the path, or a folder above it."""
        return any(self._match(pattern, path, on_the_way=False) for pattern in self.patterns)

    def reaches_into(self, folder: str) -> bool:
        """Whether a folder is covered, or lies on the way to what a pattern names."""
        return any(self._match(pattern, folder, on_the_way=True) for pattern in self.patterns)

    def _match(self, pattern: str, path: str, *, on_the_way: bool) -> bool:
        names = path.rstrip("/").split("/")
        pattern = pattern.rstrip("/")
        if "/" not in (bare := pattern.removeprefix("**/")):
            return any(fnmatchcase(name, bare) for name in names)
        if not path.startswith(self.workspace):
            return False
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        return _starts_with(names[self.workspace.count("/") :], parts, on_the_way)


def _starts_with(names: list[str], parts: list[str], on_the_way: bool) -> bool:
    if not parts or not names:
        return not parts or on_the_way
    if parts[0] == "**":
        return _starts_with(names, parts[1:], on_the_way) or _starts_with(names[1:], parts, on_the_way)
    return fnmatchcase(names[0], parts[0]) and _starts_with(names[1:], parts[1:], on_the_way)
