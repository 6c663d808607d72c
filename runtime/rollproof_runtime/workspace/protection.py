"""Matching `protectedPaths`, which names the files whose changes count even though git ignores them."""

from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Protection:
    """A workspace's protected patterns.

    A pattern with no slash inside matches a name at any depth. Any other pattern is relative to the workspace.
    The order of the fields is a stored format: see `storage`.
    """

    patterns: tuple[str, ...] = ()
    workspace: str = ""

    def covers(self, path: str) -> bool:
        """Return whether a pattern matches the path or a folder above it."""
        return any(self._matches(pattern, path, allow_partial=False) for pattern in self.patterns)

    def reaches_into(self, folder: str) -> bool:
        """Return whether a folder is covered, or is on the way to a path that a pattern names."""
        return any(self._matches(pattern, folder, allow_partial=True) for pattern in self.patterns)

    def _matches(self, pattern: str, path: str, *, allow_partial: bool) -> bool:
        names = path.rstrip("/").split("/")
        pattern = pattern.rstrip("/")
        name_pattern = pattern.removeprefix("**/")
        if "/" not in name_pattern:
            return any(fnmatchcase(name, name_pattern) for name in names)
        if not path.startswith(self.workspace):
            return False
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        return _matches_start(names[self.workspace.count("/") :], parts, allow_partial)


def _matches_start(names: list[str], parts: list[str], allow_partial: bool) -> bool:
    """Return whether a pattern's parts match a path's first names. With `allow_partial`, the path may end early."""
    if not parts:
        return True
    if not names:
        return allow_partial
    if parts[0] == "**":
        return _matches_start(names, parts[1:], allow_partial) or _matches_start(names[1:], parts, allow_partial)
    return fnmatchcase(names[0], parts[0]) and _matches_start(names[1:], parts[1:], allow_partial)
