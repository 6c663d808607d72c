"""The files outside git that the tests need. They are hashed, may have no link to elsewhere, and are read-only."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from rollproof_evidence import durable, home
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.grader import sandbox
from rollproof_playbooks.replay.pins.manifest import PinnedDependency, PinnedEnvironment

_NODE_MODULES_CACHES = (".cache", ".vite", ".vite-temp")
"""Cache folders in node_modules. They are not hashed, and they start empty in the sandbox."""
_INTERPRETER_FOLDERS = ("bin", "lib", "lib64", "include", "ssl", "share/zoneinfo")

_FileStatus = tuple[str, os.stat_result]


def is_system_path(path: Path) -> bool:
    """Return whether the path is in a folder that every sandbox shows."""
    return any(map(path.is_relative_to, sandbox.SYSTEM_FOLDERS))


def required_folders(environment: PinnedEnvironment, top: Path) -> set[str]:
    """Return the paths at which the graded tree needs a folder, and therefore cannot have a file or link."""
    folders: set[str] = set()
    for dependency in environment.dependencies:
        if dependency.at:
            folders.update(str(folder) for folder in Path(dependency.at).parents)
            if (top / dependency.path).is_dir():
                folders.add(dependency.at)
    return folders


def with_hashes(environment: PinnedEnvironment, top: Path) -> PinnedEnvironment:
    """Return the environment with the current hash of each dependency."""
    hashed = tuple(
        dependency.model_copy(update={"sha256": _hash_dependency(dependency, environment, top)})
        for dependency in environment.dependencies
    )
    return environment.model_copy(update={"dependencies": hashed})


def check_unchanged(environment: PinnedEnvironment, top: Path) -> None:
    """Raise UnobservableError if a dependency no longer has its pinned hash."""
    for dependency in environment.dependencies:
        if _hash_dependency(dependency, environment, top) != dependency.sha256:
            advice = "Restore it, or pin the task again."
            message = f"{top / dependency.path} has changed since the task was pinned. {advice}"
            raise UnobservableError("DEPENDENCIES_CHANGED", message)


def mount(environment: PinnedEnvironment, top: Path, box: sandbox.GraderSandbox) -> None:
    """Show the interpreters and the dependencies in the sandbox. Nothing is copied."""
    for prefix in environment.interpreters:
        for name in _INTERPRETER_FOLDERS:
            if Path(prefix, name).is_dir():
                box.show(Path(prefix, name))
    for dependency in environment.dependencies:
        real_path = top / dependency.path
        if dependency.at is None:
            box.show(real_path)
            continue
        target = box.tree / dependency.at
        if target.resolve() != target or (target.exists() and target.is_dir() != real_path.is_dir()):
            message = f"The graded tree has a file or link in the way of {dependency.at}."
            raise UnobservableError("DEPENDENCY_BLOCKED", message)
        if target.name == "node_modules":
            _mount_node_modules(real_path, target, box, in_repository=real_path == top / dependency.at)
        else:
            box.show(top / dependency.at, real_path)


def _mount_node_modules(real_path: Path, target: Path, box: sandbox.GraderSandbox, *, in_repository: bool) -> None:
    """Show a node_modules entry by entry. The folder itself stays writable: Vite writes its configuration there."""
    target.mkdir(parents=True, exist_ok=True)
    if not in_repository:
        box.show(real_path)
    for entry in os.scandir(real_path):
        if entry.name in _NODE_MODULES_CACHES or os.path.lexists(target / entry.name):
            continue
        if not in_repository:
            (target / entry.name).symlink_to(entry.path)
        elif entry.is_symlink():
            (target / entry.name).symlink_to(os.readlink(entry))
        else:
            box.show(Path(entry.path))


def _hash_dependency(dependency: PinnedDependency, environment: PinnedEnvironment, top: Path) -> str:
    """Hash a dependency's names, modes and contents, after checking that none of its links leads elsewhere."""
    root = top / dependency.path
    if not root.exists():
        message = f"{root} no longer exists. Install it as it was, or pin the task again."
        raise UnobservableError("DEPENDENCIES_CHANGED", message)
    if dependency.at and (top / dependency.at).is_symlink() and (top / dependency.at).resolve() != root:
        raise _escaping_link_error(top / dependency.at)
    entries = sorted(_walk(str(root)))
    if not is_system_path(root):
        _check_links(entries, environment, top)
    return _hash_entries(str(root), entries)


def _check_links(entries: list[_FileStatus], environment: PinnedEnvironment, top: Path) -> None:
    allowed = [(top / dependency.path).resolve() for dependency in environment.dependencies]
    allowed += [Path(prefix).resolve() for prefix in environment.interpreters]
    for path, status in entries:
        if not stat.S_ISLNK(status.st_mode):
            continue
        target = Path(os.path.realpath(path))
        # In the sandbox, a link into the repository leads to the graded tree. Monorepos have such links.
        in_graded_tree = target.is_relative_to(top) and ".git" not in target.relative_to(top).parts
        if not (in_graded_tree or is_system_path(target) or any(map(target.is_relative_to, allowed))):
            raise _escaping_link_error(Path(path))


def _hash_entries(root: str, entries: list[_FileStatus]) -> str:
    """Hash the entries. The result is cached until a file's mode, size, change time or inode changes."""
    cache_key = files.json_digest(
        [(path, status.st_mode, status.st_size, status.st_ctime_ns, status.st_ino) for path, status in entries]
    )
    cache_file = home.data_dir() / "replay" / "hashes" / files.json_digest(root)
    with suppress_and_log(OSError):
        cached_key, _, cached_digest = cache_file.read_text().partition(" ")
        if cached_key == cache_key:
            return cached_digest
    digest = files.json_digest([(path[len(root) :], *_describe_file(path, status)) for path, status in entries])
    cache_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    durable.write(cache_file, f"{cache_key} {digest}".encode())
    return digest


def _walk(root: str) -> Iterator[_FileStatus]:
    """Yield every file and link at or below `root`, except those in caches."""
    pending = [(root, os.stat(root))]
    while pending:
        path, status = pending.pop()
        if stat.S_ISDIR(status.st_mode):
            caches = _NODE_MODULES_CACHES if path.endswith("/node_modules") else ("__pycache__",)
            with os.scandir(path) as entries:
                pending += [
                    (entry.path, entry.stat(follow_symlinks=False)) for entry in entries if entry.name not in caches
                ]
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield path, status
        else:
            raise UnobservableError("DEPENDENCY_LEADS_OUT", f"{path} is a socket, pipe or device. Remove it.")


def _describe_file(path: str, status: os.stat_result) -> tuple[str, str]:
    """Return a file's kind and the hash of its content, or "link" and a link's target."""
    if stat.S_ISLNK(status.st_mode):
        return "link", os.readlink(path)
    kind = "program" if status.st_mode & stat.S_IXUSR else "file"
    with open(path, "rb", buffering=0) as file:
        return kind, hashlib.file_digest(file, "sha256").hexdigest()


def _escaping_link_error(link: Path) -> UnobservableError:
    advice = "Replace it with a copy, or pin its target too with --deps."
    message = f"{link} is a link to {os.path.realpath(link)}, outside the dependencies. {advice}"
    return UnobservableError("DEPENDENCY_LEADS_OUT", message)
