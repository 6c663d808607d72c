"""Whether a file still has its baseline content, where only the index knows that content.

Git may store other bytes than the file's: line ends are converted, or Git LFS keeps a pointer.
Those two are worked out here, because no filter may be run. Any other gives no answer.
"""

import hashlib
from collections.abc import Iterator

from rollproof_runtime.workspace.files import Tree, blob_id
from rollproof_runtime.workspace.repository import Repository

_TEXT_LIMIT = 64 << 20


def stored_sizes(repository: Repository, blobs: set[str]) -> dict[str, int]:
    lines = repository.git.line("cat-file", "--batch-check", stdin="\n".join([*blobs, ""]).encode())
    return {found[0]: int(found[2]) for found in map(str.split, lines.splitlines()) if len(found) == 3}


def differs(tree: Tree, path: str, size: int, algorithm: str, blob: str, stored_size: int) -> bool | None:
    """For a file that has the size that it had, and whose own bytes are not the blob."""
    if size == stored_size:
        return True
    for stored in _as_stored(tree, path, size):
        if len(stored) == stored_size:
            return blob_id(algorithm, stored) != blob
    return None


def _as_stored(tree: Tree, path: str, size: int) -> Iterator[bytes]:
    if (content := tree.read(path, _TEXT_LIMIT)) is not None:
        yield content.replace(b"\r\n", b"\n")
    digest = hashlib.sha256()
    for chunk in tree.chunks(path):
        digest.update(chunk)
    yield f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest.hexdigest()}\nsize {size}\n".encode()
