"""A scratch repository that borrows the source's objects. Trees are built here, and the source is never written to."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_runtime.git import Git, GitError, split, terminated

LINK_MODE, SUBMODULE_MODE = "120000", "160000"


@dataclass(frozen=True)
class SourceEntry:
    mode: str
    blob: str


TreeChanges = Mapping[str, SourceEntry | None]
"""What each path becomes. None is a deletion."""


class PatchError(Exception):
    pass


def isolated_git(folder: Path) -> Git:
    """With none of the user's settings, so that every machine makes the same trees."""
    git = Git(folder, (("core.attributesFile", os.devnull), ("core.fsync", "none")))
    return git.using(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")


def init_repository(git: Git, git_dir: Path, *flags: str) -> None:
    """A repository in which a file is the bytes of its blob, whatever .gitattributes says."""
    git.run("init", "--template=", *flags)
    (git_dir / "info").mkdir(exist_ok=True)
    (git_dir / "info/attributes").write_text("* -text -eol -ident -filter -working-tree-encoding\n")


def find_top(folder: Path) -> Path:
    """Of a checkout, or of a bare repository."""
    for question in ("--show-toplevel", "--absolute-git-dir"):
        if not (reply := Git(folder).attempt("rev-parse", question)).code:
            return Path(os.fsdecode(reply.output.removesuffix(b"\n"))).resolve()
    raise RollproofError("NO_REPOSITORY", f"{folder} is not a git repository: {reply.stderr}")


class SourceRepository:
    def __init__(self, top: Path, scratch: Path) -> None:
        answers = Git(top).line("rev-parse", "--show-object-format", "--path-format=absolute", "--git-common-dir")
        self.algorithm, _, common = answers.partition("\n")
        self.top, self.git_dir = top, Path(common)
        # Git touches a borrowed object when it is asked to write the same one. So what writes borrows nothing.
        self._own = isolated_git(scratch).using(GIT_DIR=str(scratch))
        init_repository(self._own, scratch, "--bare", f"--object-format={self.algorithm}")
        (scratch / "borrowed").symlink_to(self.git_dir / "objects")
        self._objects = scratch / "objects"
        self.git = self._own.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=f"{self._objects}{os.pathsep}{scratch}/borrowed")
        self._listings: dict[str, dict[str, SourceEntry]] = {}

    def resolve_tree(self, commit: str) -> str | None:
        reply = self.git.attempt("rev-parse", "--quiet", "--verify", f"{commit}^{{tree}}")
        return None if reply.code else reply.output.decode().strip()

    def list_tree(self, tree: str) -> dict[str, SourceEntry]:
        if tree not in self._listings:
            rows = (row.partition("\t") for row in self.git.fields("ls-tree", "-r", "-z", tree))
            self._listings[tree] = {path: SourceEntry(about[:6], about.rpartition(" ")[2]) for about, _, path in rows}
        return self._listings[tree]

    def list_changes(self, old: str, new: str) -> dict[str, SourceEntry | None]:
        fields = self.git.fields("diff-tree", "-r", "-z", "--no-renames", old, new)
        rows = zip((about.split() for about in fields[::2]), fields[1::2], strict=True)
        return {path: None if kind == "D" else SourceEntry(mode, blob) for (_, mode, _, blob, kind), path in rows}

    def diff(self, old: str, new: str) -> bytes:
        return self.git.run("diff-tree", "--patch", "--binary", "--no-renames", old, new)

    def read_blobs(self, blobs: list[str]) -> list[bytes]:
        output, found, at = self.git.run("cat-file", "--batch", stdin="".join(f"{b}\n" for b in blobs).encode()), [], 0
        for blob in blobs:
            start = output.index(b"\n", at) + 1
            if not (size := output[at:start].split()[-1]).isdigit():
                raise GitError(f"{self.top} lacks the object {blob}.")
            found.append(output[start : start + int(size)])
            at = start + int(size) + 1
        return found

    def apply_patch(self, tree: str, patch: bytes, *flags: str) -> str:
        """To the index alone, so no patch can write through a link."""
        if not patch.strip():
            return tree
        # Read both ways, a patch gives the old names of what it renames too.
        counted = (self._own.attempt("apply", "--numstat", "-z", *flags, *way, stdin=patch) for way in ((), ("-R",)))
        named = {row.split("\t", 2)[-1] for reply in counted for row in split(reply.output)}
        needed = [
            entry.blob for path in named if (entry := self.list_tree(tree).get(path)) and entry.mode != SUBMODULE_MODE
        ]
        self.copy_objects(needed, self._objects)
        self.git.run("read-tree", tree)
        reply = self._own.attempt("apply", "--cached", "--binary", "--whitespace=nowarn", *flags, stdin=patch)
        if reply.code < 0 or "No space left" in reply.stderr:
            reply.checked()
        if reply.code:
            raise PatchError(reply.stderr.replace("error: ", "").replace("\n", "; ")[:500])
        return self._own.line("write-tree", "--missing-ok")

    def apply_changes(self, tree: str, changes: TreeChanges) -> str:
        if not changes:
            return tree
        gone = SourceEntry("0", "0" * len(tree))
        rows = [f"{(entry or gone).mode} {(entry or gone).blob}\t{path}" for path, entry in changes.items()]
        self.git.run("read-tree", tree)
        self.git.run("update-index", "-z", "--index-info", stdin=terminated(rows))
        return self._own.line("write-tree", "--missing-ok")

    def copy_objects(self, ids: list[str], objects: Path) -> None:
        """These objects and all that they lead to, into a folder of objects."""
        git, wanted = self.git.using(GIT_OBJECT_DIRECTORY=str(objects)), "".join(f"{each}\n" for each in ids)
        git.run("pack-objects", "--quiet", "--revs", "--window=0", str(objects / "pack/pack"), stdin=wanted.encode())

    def check_out(self, tree: str, folder: Path) -> None:
        folder.mkdir()
        self.git.using(GIT_WORK_TREE=str(folder)).run("read-tree", "--reset", "-u", tree)


@contextmanager
def open_source(top: Path) -> Iterator[SourceRepository]:
    with tempfile.TemporaryDirectory(prefix="rollproof-objects-") as scratch:
        yield SourceRepository(top, Path(scratch))
