"""Cache folders that tools make as they run. They count as ignored, though no baseline rule says so."""

from collections.abc import Container, Set

from rollproof_runtime.workspace.files import Tree, parent

_WELL_KNOWN = frozenset({"__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_TAG, _RULES = "CACHEDIR.TAG", ".gitignore"
_TAG_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"


def is_well_known(path: str) -> bool:
    return not _WELL_KNOWN.isdisjoint(path.split("/")[:-1])


def is_marker(tree: Tree, path: str) -> bool:
    """Whether a file is a valid cache tag, or rules that ignore their whole folder."""
    if path.endswith(f"/{_TAG}"):
        return (tree.read(path, 4096) or b"").startswith(_TAG_SIGNATURE)
    return path.endswith(f"/{_RULES}") and b"*" in (tree.read(path, 4096) or b"").splitlines()


def folders(markers: Set[str], existing: Container[str]) -> set[str]:
    """The new folders that have both markers."""
    return {
        folder
        for folder in map(parent, markers)
        if {folder + _TAG, folder + _RULES} <= markers and folder not in existing
    }
