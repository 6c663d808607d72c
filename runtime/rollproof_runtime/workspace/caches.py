"""Cache folders that tools create as they run. They count as ignored, even if no rule in the baseline ignores them."""

from collections.abc import Container, Set

from rollproof_runtime.workspace.files import FileTree, parent_folder

_WELL_KNOWN_FOLDERS = frozenset({"__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_TAG_FILE = "CACHEDIR.TAG"
_IGNORE_FILE = ".gitignore"
_TAG_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"
_MAX_MARKER_BYTES = 4096


def is_in_well_known_cache(path: str) -> bool:
    return not _WELL_KNOWN_FOLDERS.isdisjoint(path.split("/")[:-1])


def is_marker(tree: FileTree, path: str) -> bool:
    """Return whether a file is a valid cache tag, or a .gitignore that ignores its whole folder."""
    if path.endswith(f"/{_TAG_FILE}"):
        return _read_marker(tree, path).startswith(_TAG_SIGNATURE)
    if path.endswith(f"/{_IGNORE_FILE}"):
        return b"*" in _read_marker(tree, path).splitlines()
    return False


def find_new_cache_folders(markers: Set[str], existing_folders: Container[str]) -> set[str]:
    """Return the folders that have both markers and did not exist before."""
    return {
        folder
        for folder in map(parent_folder, markers)
        if {folder + _TAG_FILE, folder + _IGNORE_FILE} <= markers and folder not in existing_folders
    }


def _read_marker(tree: FileTree, path: str) -> bytes:
    return tree.read(path, _MAX_MARKER_BYTES) or b""
