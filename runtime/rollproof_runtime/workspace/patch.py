"""Exporting changes as a binary patch against the baseline. Git builds the patch in a scratch repository."""

import os
import stat
from collections.abc import Callable, Iterable

from rollproof_evidence.diagnostics import debug
from rollproof_runtime.git import Git
from rollproof_runtime.workspace.files import Stamp, get_mode, get_size
from rollproof_runtime.workspace.origin import Origin
from rollproof_runtime.workspace.scanner import WorkspaceScanner

_MAX_FILE_BYTES = 16 << 20
_MAX_TOTAL_BYTES = 128 << 20


class _NotPatchableError(Exception):
    """A change that a patch cannot hold, or must not reveal."""


def write(
    scanner: WorkspaceScanner, paths: Iterable[str], scratch: str, target: str, has_secret: Callable[[bytes], bool]
) -> list[str]:
    """Write a patch of the changes to `paths` into the file `target`, and return the paths that were left out.

    Paths in the patch are relative to the top of the repository, as in git's own patches. A file with a secret is left
    out, because a patch with masked text would apply and give the wrong content.
    """
    old_commands = []
    new_commands = []
    left_out = []
    total_bytes = 0
    for path in paths:
        try:
            old_command, new_command = _build_import_commands(scanner, path)
            if has_secret(old_command + new_command):
                raise _NotPatchableError("the file contains a secret")
        except (OSError, _NotPatchableError) as error:
            debug(f"{path} is left out of the patch: {error}")
            left_out.append(path)
            continue
        total_bytes += len(old_command) + len(new_command)
        if total_bytes > _MAX_TOTAL_BYTES:
            left_out.append(path)
            continue
        old_commands.append(old_command)
        new_commands.append(new_command)
    if not old_commands:
        with open(target, "wb"):
            return left_out

    git = _create_scratch_repository(scanner.baseline.origins, scratch)
    stream = b"".join(
        b"commit refs/heads/%b\ncommitter - <-> 0 +0000\ndata 0\n%b" % (branch, b"".join(commands))
        for branch, commands in ((b"before", old_commands), (b"after", new_commands))
    )
    # Keep the objects in a pack. Unpacking would update the times of objects that the user's repository also has.
    git.with_settings(("fastimport.unpackLimit", "0"), ("core.fsync", "none")).run("fast-import", stdin=stream)
    git.run("diff-tree", "--patch", "--binary", "--no-renames", f"--output={target}", "before", "after")
    return left_out


def _create_scratch_repository(origins: list[Origin], scratch: str) -> Git:
    """Create a bare repository that can read the objects of every repository in the baseline."""
    object_folders = [os.path.join(origin.repository.common_dir, "objects") for origin in origins]
    git = Git(scratch, (("core.attributesFile", os.devnull), ("core.quotePath", "false"))).with_variables(
        GIT_DIR=os.path.join(scratch, "patch.git"),
        GIT_CONFIG_GLOBAL=os.devnull,
        GIT_CONFIG_NOSYSTEM="1",
        GIT_ALTERNATE_OBJECT_DIRECTORIES=os.pathsep.join(_quote_path(folder).decode() for folder in object_folders),
    )
    git.run("init", "--bare", "--template=", f"--object-format={origins[0].repository.algorithm}")
    return git


def _build_import_commands(scanner: WorkspaceScanner, path: str) -> tuple[bytes, bytes]:
    """Return the fast-import commands for a file's old and new state. A command is empty if the file is absent."""
    baseline = scanner.baseline
    if not scanner.differs_on_disk(path):
        raise _NotPatchableError("only git's record of the file changed")
    if not path.startswith(baseline.workspace) or "/.git/" in f"/{path}/":
        raise _NotPatchableError("the file is outside the workspace or inside .git")
    if baseline.protection.covers(path) and not baseline.index_entries(path):
        raise _NotPatchableError("the file is protected and untracked")
    quoted_path = _quote_path(path)
    old_command = new_command = b""
    if stamp := scanner.stamp_before(path):
        blob_id = baseline.indexed_blob(path)
        if blob_id and baseline.hashed.get(path, blob_id) == blob_id and get_size(stamp) <= _MAX_FILE_BYTES:
            old_command = b"M %b %b %b\n" % (_format_git_mode(stamp), blob_id.encode(), quoted_path)
        else:
            old_command = _build_inline_command(stamp, quoted_path, baseline.copies.get(path))
    if stamp := scanner.stamp_now(path):
        new_command = _build_inline_command(stamp, quoted_path, scanner.tree.read(path, _MAX_FILE_BYTES))
    return old_command, new_command


def _build_inline_command(stamp: Stamp, quoted_path: bytes, content: bytes | None) -> bytes:
    if content is None:
        raise _NotPatchableError("the file is too large, or its earlier content was not kept")
    return b"M %b inline %b\ndata %d\n%b\n" % (_format_git_mode(stamp), quoted_path, len(content), content)


def _format_git_mode(stamp: Stamp) -> bytes:
    mode = get_mode(stamp)
    if stat.S_ISLNK(mode):
        return b"120000"
    if not stat.S_ISREG(mode):
        raise _NotPatchableError("the path is neither a regular file nor a link")
    return b"100755" if mode & stat.S_IXUSR else b"100644"


def _quote_path(path: str) -> bytes:
    """Quote a path in git's C style, with every byte as an octal escape."""
    return b'"%b"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
