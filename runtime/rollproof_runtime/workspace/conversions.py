"""Comparing a file with its baseline content when only the index has that content.

Git may store different bytes than the file has: it converts line endings, and Git LFS stores a pointer. These two
conversions are reproduced here, because no filter may be run. With any other conversion the answer is unknown.
"""

import hashlib
from collections.abc import Iterator

from rollproof_runtime.workspace.files import FileTree, hash_blob
from rollproof_runtime.workspace.repository import Repository

_MAX_TEXT_BYTES = 64 << 20


def read_blob_sizes(repository: Repository, blob_ids: set[str]) -> dict[str, int]:
    """Return the size of each blob. Blobs that the repository lacks are left out."""
    output = repository.git.read_line("cat-file", "--batch-check", stdin="\n".join([*blob_ids, ""]).encode())
    sizes = {}
    for line in output.splitlines():
        match line.split():
            case [blob_id, _, size]:
                sizes[blob_id] = int(size)
    return sizes


def differs_from_blob(
    tree: FileTree, path: str, size: int, algorithm: str, blob_id: str, blob_size: int
) -> bool | None:
    """Return whether a file differs from a blob after conversion, or None if that is unknown.

    The caller has found that the file's size is unchanged, and that its raw bytes do not match the blob.
    """
    if size == blob_size:
        return True
    for converted in _generate_conversions(tree, path, size):
        if len(converted) == blob_size:
            return hash_blob(algorithm, converted) != blob_id
    return None


def _generate_conversions(tree: FileTree, path: str, size: int) -> Iterator[bytes]:
    """Yield what git might store for a file: the text with LF line endings, then the Git LFS pointer."""
    content = tree.read(path, _MAX_TEXT_BYTES)
    if content is not None:
        yield content.replace(b"\r\n", b"\n")
    digest = hashlib.sha256()
    for chunk in tree.chunks(path):
        digest.update(chunk)
    yield f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest.hexdigest()}\nsize {size}\n".encode()
