"""Changes as a binary patch from the baseline, made by git in a scratch repository."""

import os
import stat
from collections.abc import Iterable

from rollproof_runtime.git import Git
from rollproof_runtime.workspace.files import Stamp
from rollproof_runtime.workspace.scanner import WorkspaceScanner

FILE_LIMIT = 16 << 20
_TOTAL_LIMIT = 128 << 20


def write(scanner: WorkspaceScanner, paths: Iterable[str], scratch: str, target: str) -> list[str]:
    """Its paths start at the top of the repository, as git's own do. Returns those that had to be left out."""
    baseline = scanner.baseline
    before, after, left_out, size = [], [], [], 0
    for path in paths:
        try:
            old, new = _sides(scanner, path)
        except (OSError, LookupError):
            left_out.append(path)
            continue
        if (size := size + len(old) + len(new)) > _TOTAL_LIMIT:
            left_out.append(path)
            continue
        before.append(old)
        after.append(new)
    if not before:
        with open(target, "wb"):
            return left_out

    objects = [os.path.join(origin.repository.common_dir, "objects") for origin in baseline.origins]
    git = Git(scratch, (("core.attributesFile", os.devnull), ("core.quotePath", "false"))).using(
        GIT_DIR=os.path.join(scratch, "patch.git"),
        GIT_CONFIG_GLOBAL=os.devnull,
        GIT_CONFIG_NOSYSTEM="1",
        GIT_ALTERNATE_OBJECT_DIRECTORIES=os.pathsep.join(_quoted(folder).decode() for folder in objects),
    )
    git.run("init", "--bare", "--template=", f"--object-format={baseline.origins[0].repository.algorithm}")
    stream = b"".join(
        b"commit refs/heads/%b\ncommitter - <-> 0 +0000\ndata 0\n%b" % (name, b"".join(files))
        for name, files in ((b"before", before), (b"after", after))
    )
    # Kept as a pack: unpacking would touch the times of objects that the user's repository has too.
    git.configured(("fastimport.unpackLimit", "0"), ("core.fsync", "none")).run("fast-import", stdin=stream)
    git.run("diff-tree", "--patch", "--binary", "--no-renames", f"--output={target}", "before", "after")
    return left_out


def _sides(scanner: WorkspaceScanner, path: str) -> tuple[bytes, bytes]:
    """A file before and after, as fast-import commands. LookupError if it cannot be in a patch."""
    baseline = scanner.baseline
    if not (scanner.has_other_content(path) and path.startswith(baseline.workspace)) or "/.git/" in f"/{path}/":
        raise LookupError(path)
    if baseline.protection.covers(path) and not baseline.index_entries(path):
        raise LookupError(path)
    name = _quoted(path)
    old = new = b""
    if stamp := scanner.stamp_before(path):
        blob = baseline.indexed_blob(path)
        if blob and baseline.hashed.get(path, blob) == blob and stamp[1] <= FILE_LIMIT:
            old = b"M %b %b %b\n" % (_mode(stamp), blob.encode(), name)
        else:
            old = _inline(stamp, name, baseline.copies[path])
    if stamp := scanner.stamp_now(path):
        new = _inline(stamp, name, scanner.tree.read(path, FILE_LIMIT))
    return old, new


def _inline(stamp: Stamp, name: bytes, content: bytes | None) -> bytes:
    if content is None:
        raise LookupError(name)
    return b"M %b inline %b\ndata %d\n%b\n" % (_mode(stamp), name, len(content), content)


def _mode(stamp: Stamp) -> bytes:
    if stat.S_ISLNK(stamp[0]):
        return b"120000"
    if not stat.S_ISREG(stamp[0]):
        raise LookupError(stamp)
    return b"100755" if stamp[0] & stat.S_IXUSR else b"100644"


def _quoted(path: str) -> bytes:
    return b'"%b"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
