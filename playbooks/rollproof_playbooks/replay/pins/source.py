"""Reading a task's source repository, and building trees from it without ever writing to it."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.git.clone import isolated_git
from rollproof_runtime.git import Git, GitError, join_nul, split_nul

LINK_MODE = "120000"
SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class SourceEntry:
    """A file, link or submodule in a git tree."""

    mode: str
    blob: str


TreeChanges = Mapping[str, SourceEntry | None]
"""The new entry of each changed path. None means that the path is deleted."""


class PatchError(Exception):
    """A patch does not apply."""


def scratch_git(folder: Path) -> Git:
    """Return an isolated git runner for a repository that is thrown away, and so is not synced to disk."""
    return isolated_git(folder).with_settings(("core.fsync", "none"))


def init_repository(git: Git, git_dir: Path, *flags: str) -> None:
    """Create a repository in which each file has exactly the bytes of its blob, whatever .gitattributes says."""
    git.run("init", "--template=", *flags)
    (git_dir / "info").mkdir(exist_ok=True)
    (git_dir / "info/attributes").write_text("* -text -eol -ident -filter -working-tree-encoding\n")


def find_top(folder: Path) -> Path:
    """Return the top folder of the checkout or bare repository that contains `folder`."""
    for flag in ("--show-toplevel", "--absolute-git-dir"):
        reply = Git(folder).try_run("rev-parse", flag)
        if reply.code == 0:
            return Path(os.fsdecode(reply.output.removesuffix(b"\n"))).resolve()
    raise RollproofError("NO_REPOSITORY", f"{folder} is not a git repository: {reply.stderr}")


class SourceRepository:
    """The repository that has a task's fix. New objects go to a scratch repository that borrows its objects."""

    def __init__(self, top: Path, scratch: Path) -> None:
        output = Git(top).read_line("rev-parse", "--show-object-format", "--path-format=absolute", "--git-common-dir")
        self.algorithm, _, common_dir = output.partition("\n")
        self.top = top
        self.git_dir = Path(common_dir)
        # Git touches a borrowed object when it is asked to write the same object. So the writer borrows nothing.
        self._writer = scratch_git(scratch).with_variables(GIT_DIR=str(scratch))
        init_repository(self._writer, scratch, "--bare", f"--object-format={self.algorithm}")
        (scratch / "borrowed").symlink_to(self.git_dir / "objects")
        self._objects = scratch / "objects"
        self.git = self._writer.with_variables(
            GIT_ALTERNATE_OBJECT_DIRECTORIES=f"{self._objects}{os.pathsep}{scratch}/borrowed"
        )
        self._listings: dict[str, dict[str, SourceEntry]] = {}

    def resolve_tree(self, commit: str) -> str | None:
        """Return the id of a commit's tree, or None if the repository lacks the commit."""
        reply = self.git.try_run("rev-parse", "--quiet", "--verify", f"{commit}^{{tree}}")
        return None if reply.code else reply.output.decode().strip()

    def list_tree(self, tree: str) -> dict[str, SourceEntry]:
        """Return every entry of a tree, at any depth, by path."""
        if tree not in self._listings:
            entries = {}
            for row in self.git.read_fields("ls-tree", "-r", "-z", tree):
                header, _, path = row.partition("\t")
                mode, _, blob = header.split(" ")
                entries[path] = SourceEntry(mode, blob)
            self._listings[tree] = entries
        return self._listings[tree]

    def list_changes(self, old_tree: str, new_tree: str) -> TreeChanges:
        fields = self.git.read_fields("diff-tree", "-r", "-z", "--no-renames", old_tree, new_tree)
        changes = {}
        for header, path in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, blob, status = header.split()
            changes[path] = None if status == "D" else SourceEntry(mode, blob)
        return changes

    def diff(self, old_tree: str, new_tree: str) -> bytes:
        return self.git.run("diff-tree", "--patch", "--binary", "--no-renames", old_tree, new_tree)

    def read_blobs(self, blobs: list[str]) -> list[bytes]:
        """Return the content of each blob, in the given order."""
        output = self.git.run("cat-file", "--batch", stdin=_one_per_line(blobs))
        contents = []
        offset = 0
        for blob in blobs:
            start = output.index(b"\n", offset) + 1
            size = output[offset:start].split()[-1]
            if not size.isdigit():
                raise GitError(f"{self.top} lacks the object {blob}.")
            end = start + int(size)
            contents.append(output[start:end])
            offset = end + 1
        return contents

    def apply_patch(self, tree: str, patch: bytes, *flags: str) -> str:
        """Apply a patch to a tree and return the new tree. Only the index is used, so no patch can follow a link."""
        if not patch.strip():
            return tree
        entries = self.list_tree(tree)
        patched = [entries[path] for path in self._list_patched_paths(patch, *flags) if path in entries]
        self.copy_objects([entry.blob for entry in patched if entry.mode != SUBMODULE_MODE], self._objects)
        self.git.run("read-tree", tree)
        reply = self._writer.try_run("apply", "--cached", "--binary", "--whitespace=nowarn", *flags, stdin=patch)
        if reply.code < 0 or "No space left" in reply.stderr:  # A signal or a full disk is not the patch's fault.
            reply.check_output()
        if reply.code:
            raise PatchError(reply.stderr.replace("error: ", "").replace("\n", "; ")[:500])
        return self._writer.read_line("write-tree", "--missing-ok")

    def apply_changes(self, tree: str, changes: TreeChanges) -> str:
        """Replace or delete entries of a tree, and return the new tree."""
        if not changes:
            return tree
        deletion = SourceEntry("0", "0" * len(tree))
        rows = []
        for path, entry in changes.items():
            new_entry = entry or deletion
            rows.append(f"{new_entry.mode} {new_entry.blob}\t{path}")
        self.git.run("read-tree", tree)
        self.git.run("update-index", "-z", "--index-info", stdin=join_nul(rows))
        return self._writer.read_line("write-tree", "--missing-ok")

    def copy_objects(self, ids: list[str], objects: Path) -> None:
        """Copy the given objects, and all that they refer to, into another objects folder."""
        git = self.git.with_variables(GIT_OBJECT_DIRECTORY=str(objects))
        git.run("pack-objects", "--quiet", "--revs", "--window=0", str(objects / "pack/pack"), stdin=_one_per_line(ids))

    def check_out(self, tree: str, folder: Path) -> None:
        folder.mkdir()
        self.git.with_variables(GIT_WORK_TREE=str(folder)).run("read-tree", "--reset", "-u", tree)

    def _list_patched_paths(self, patch: bytes, *flags: str) -> set[str]:
        """Return the paths that a patch touches. Reading it in reverse also gives the old names of renamed files."""
        paths: set[str] = set()
        for direction in ((), ("-R",)):
            reply = self._writer.try_run("apply", "--numstat", "-z", *flags, *direction, stdin=patch)
            paths.update(row.split("\t", 2)[-1] for row in split_nul(reply.output))
        return paths


@contextmanager
def open_source(top: Path) -> Iterator[SourceRepository]:
    with tempfile.TemporaryDirectory(prefix="rollproof-objects-") as scratch:
        yield SourceRepository(top, Path(scratch))


def _one_per_line(ids: list[str]) -> bytes:
    return "".join(f"{object_id}\n" for object_id in ids).encode()
