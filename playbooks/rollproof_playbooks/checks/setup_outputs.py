"""List what a setup has created, and later bring that output back to the listed state."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.model import Model
from rollproof_playbooks.git.checkout import remove_path


class OutputListing(Model):
    roots: tuple[str, ...]
    folders: dict[str, str]
    """The names in each folder, joined by "/"."""
    digest: str | None
    """A digest of every entry's status. None if an entry could not be read."""


def list_outputs(top: Path, roots: Iterable[str]) -> OutputListing:
    paths = tuple(sorted({root.rstrip("/") for root in roots}))
    folders: dict[str, str] = {}
    digest = _walk(top, paths, folders, is_restoring=False)
    return OutputListing(roots=paths, folders=folders, digest=digest)


def restore(top: Path, listing: OutputListing) -> bool:
    """Remove the entries that are not in the listing, and return whether all the others are as they were."""
    return (
        listing.digest is not None and _walk(top, listing.roots, listing.folders, is_restoring=True) == listing.digest
    )


def _walk(top: Path, roots: Iterable[str], folders: dict[str, str], *, is_restoring: bool) -> str | None:
    """Return the digest of everything under the roots. `folders` is filled in, or enforced if `is_restoring`."""
    digest = hashlib.sha256()
    pending = list(roots)
    try:
        while pending:
            path = pending.pop()
            full_path = f"{top}/{path}"
            status = os.lstat(full_path)
            digest.update(_describe(status))
            if not stat.S_ISDIR(status.st_mode):
                continue
            names = os.listdir(full_path)
            if not is_restoring:
                folders[path] = "/".join(names)
            listed = folders.get(path, "").split("/") if folders.get(path) else []
            for name in set(names).difference(listed):
                remove_path(Path(full_path, name))
            pending += [f"{path}/{name}" for name in listed]
    except OSError as error:
        debug(f"A setup's output could not be read: {error}")
        return None
    return digest.hexdigest()


def _describe(status: os.stat_result) -> bytes:
    if stat.S_ISDIR(status.st_mode):
        return b"%d;" % status.st_mode
    # pnpm and uv link files from a shared store, and each new link elsewhere changes the file's change time.
    changed_at = status.st_ctime_ns if status.st_nlink == 1 else 0
    return b"%d %d %d %d %d;" % (status.st_mode, status.st_size, status.st_mtime_ns, changed_at, status.st_ino)
