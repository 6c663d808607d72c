"""What the tests need beside the repository: hashed, with no link that leads out, and shown read-only."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rollproof_evidence import durable, home
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.grader import sandbox
from rollproof_playbooks.replay.pins.manifest import PinnedDependency, PinnedEnvironment

_VITES_CACHES = (".cache", ".vite", ".vite-temp")
"""In the sandbox they start empty."""
_OF_AN_INTERPRETER = ("bin", "lib", "lib64", "include", "ssl", "share/zoneinfo")


def is_system_path(path: Path) -> bool:
    return any(map(path.is_relative_to, sandbox.SYSTEM_FOLDERS))


def required_folders(environment: PinnedEnvironment, top: Path) -> set[str]:
    """Where the graded tree needs a folder, and so can have no file or link."""
    places = {each.at: top / each.path for each in environment.dependencies if each.at}
    above = {str(folder) for at in places for folder in Path(at).parents}
    return above | {at for at, real in places.items() if real.is_dir()}


def with_hashes(environment: PinnedEnvironment, top: Path) -> PinnedEnvironment:
    found = (each.model_copy(update={"sha256": _digest(each, environment, top)}) for each in environment.dependencies)
    return environment.model_copy(update={"dependencies": tuple(found)})


def check_unchanged(environment: PinnedEnvironment, top: Path) -> None:
    for each in environment.dependencies:
        if _digest(each, environment, top) != each.sha256:
            message = f"{top / each.path} is not as it was when the task was pinned. Restore it, or pin the task again."
            raise UnobservableError("DEPENDENCIES_CHANGED", message)


def mount(environment: PinnedEnvironment, top: Path, cell: sandbox.GraderSandbox) -> None:
    """Nothing is copied. A node_modules is a folder of the tree's own, as Vite writes its configuration there."""
    for path in (Path(prefix, part) for prefix in environment.interpreters for part in _OF_AN_INTERPRETER):
        if path.is_dir():
            cell.show(path)
    for each in environment.dependencies:
        real = top / each.path
        if each.at is None:
            cell.show(real)
            continue
        target = cell.tree / each.at
        if target.resolve() != target or (target.exists() and target.is_dir() != real.is_dir()):
            raise UnobservableError(
                "DEPENDENCY_BLOCKED", f"The graded tree has a file or link in the way of {each.at}."
            )
        if target.name != "node_modules":
            cell.show(top / each.at, real)
            continue
        target.mkdir(parents=True, exist_ok=True)
        in_place = real == top / each.at
        if not in_place:
            cell.show(real)
        for entry in os.scandir(real):
            if entry.name in _VITES_CACHES or os.path.lexists(target / entry.name):
                continue
            if not in_place or entry.is_symlink():
                (target / entry.name).symlink_to(os.readlink(entry) if in_place else entry.path)
            else:
                cell.show(Path(entry.path))


def _digest(dependency: PinnedDependency, environment: PinnedEnvironment, top: Path) -> str:
    """Of names, modes and contents. It is remembered for as long as no file's change time moves."""
    root = top / dependency.path
    if not root.exists():
        raise UnobservableError("DEPENDENCIES_CHANGED", f"{root} is gone. Install it as it was, or pin the task again.")
    if dependency.at and (top / dependency.at).is_symlink() and (top / dependency.at).resolve() != root:
        raise _leads_out(top / dependency.at)
    inside = [*(top / each.path for each in environment.dependencies), *map(Path, environment.interpreters)]
    inside = [path.resolve() for path in inside]
    entries = sorted(_walk(str(root), os.stat(root)))
    for path in (Path(path) for path, status in entries if stat.S_ISLNK(status.st_mode) and not is_system_path(root)):
        target = Path(os.path.realpath(path))
        # A link into the repository, as in a monorepo, leads to the graded tree.
        ours = target.is_relative_to(top) and ".git" not in target.relative_to(top).parts
        if not (ours or is_system_path(target) or any(map(target.is_relative_to, inside))):
            raise _leads_out(path)
    stamps = files.json_digest([(path, s.st_mode, s.st_size, s.st_ctime_ns, s.st_ino) for path, s in entries])
    memo = home.data_dir() / "replay" / "hashes" / files.json_digest(str(root))
    with suppress(OSError):
        if (remembered := memo.read_text().split())[:1] == [stamps]:
            return remembered[-1]
    digest = files.json_digest([(path[len(str(root)) :], *_content(path, status)) for path, status in entries])
    memo.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    durable.write(memo, f"{stamps} {digest}".encode())
    return digest


def _walk(path: str, status: os.stat_result) -> Iterator[tuple[str, os.stat_result]]:
    pending = [(path, status)]
    while pending:
        path, status = pending.pop()
        if stat.S_ISDIR(status.st_mode):
            caches = _VITES_CACHES if path.endswith("/node_modules") else ("__pycache__",)
            with os.scandir(path) as entries:
                pending += [(e.path, e.stat(follow_symlinks=False)) for e in entries if e.name not in caches]
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield path, status
        else:
            raise UnobservableError("DEPENDENCY_LEADS_OUT", f"{path} is a socket, pipe or device. Remove it.")


def _content(path: str, status: os.stat_result) -> tuple[str, str]:
    if stat.S_ISLNK(status.st_mode):
        return "link", os.readlink(path)
    with open(path, "rb", buffering=0) as file:
        return "program" if status.st_mode & stat.S_IXUSR else "file", hashlib.file_digest(file, "sha256").hexdigest()


def _leads_out(link: Path) -> UnobservableError:
    advice = "Replace it with a copy, or pin its target too with --deps."
    message = f"{link} is a link to {os.path.realpath(link)}, outside the dependencies. {advice}"
    return UnobservableError("DEPENDENCY_LEADS_OUT", message)
