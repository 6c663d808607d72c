"""Find the files that a server wrote in its checkout, and copy them to the next checkout.

A file is the server's if it is not as the checkout or the build left it. Caches, dependencies and build output are
left out, because a start command may make them too, and a copy would put the old commit's code in the new checkout.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollproof_playbooks.git.checkout import remove_path
from rollproof_playbooks.git.clone import isolated_git

Stamps = dict[str, tuple[int, int]]
"""The size and the modification time of each file."""

_CACHE_FOLDER = re.compile(r"__pycache__|\.(cache|turbo|gradle|parcel-cache|\w+_cache)|.*\.egg-info")
_CACHE_FILE = re.compile(r".*\.(pyc|tsbuildinfo)|\.eslintcache|\.DS_Store")
_LOCK_FILE = re.compile(r"(package-lock|npm-shrinkwrap)\.json|pnpm-lock\.yaml|(yarn|bun|uv|poetry|Cargo)\.lock|go\.sum")
_DEPENDENCY_MARKERS = {"pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"}
_DATABASE = re.compile(r".*\.(db|sqlite3?|duckdb|jsonl|ndjson)(-wal|-shm|-journal|\.wal)?")
_BUILD_FOLDERS = {"dist", "build", "out", "lib", "bin", "obj", "target", ".next", ".output"}
_CODE = re.compile(r"(?P<stem>.*?)(\.d)?\.([cm]?js|[cm]?ts|wasm|so|dylib|dll|node|o|a|class|jar|py)(\.map)?")
_EXECUTABLE_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


@dataclass(frozen=True)
class WrittenFiles:
    """How a checkout differs from the state that its build left it in."""

    data: list[str]
    has_other_code: bool
    """Whether a tracked file or the build's output has changed, so that the checkout is no longer its commit."""


def stamp_files(checkout: Path) -> Stamps:
    """Describe the files of a checkout that a server could write its data to."""
    return dict(_walk(checkout, "", in_dependencies=False))


def find_written(checkout: Path, built: Mapping[str, tuple[int, int]]) -> WrittenFiles:
    """Compare a checkout with `built`, the stamps from the end of its build."""
    git = isolated_git(checkout)
    tracked = set(git.read_fields("ls-files", "-z"))
    stamps = stamp_files(checkout)
    touched = {path for path in (*stamps, *built) if built.get(path) != stamps.get(path)}
    touched = {path for path in touched if not _LOCK_FILE.fullmatch(os.path.basename(path))}
    edited = touched & tracked
    if edited:  # A file may have been written again with the same content.
        edited.intersection_update(git.read_fields("diff", "--no-renames", "--name-only", "-z", "HEAD"))
    untracked = (touched - tracked) & stamps.keys()
    code = {path for path in untracked if _is_build_output(checkout, path, tracked)}
    data = (untracked - code) | (edited & stamps.keys())
    return WrittenFiles(sorted(data), has_other_code=bool(edited) or not code.isdisjoint(built))


def find_collisions(paths: Iterable[str], tracked: Iterable[str]) -> list[str]:
    """Return the paths that cannot be written without replacing a tracked file or folder."""
    files = set(map(Path, tracked))
    folders = {folder for file in files for folder in file.parents}
    return [path for path in paths if Path(path) in folders or not files.isdisjoint((Path(path), *Path(path).parents))]


def copy_files(paths: Sequence[str], source: Path, target: Path) -> None:
    """Copy files with their modes and times, and links as links."""
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        remove_path(target / path)
        shutil.copy2(source / path, target / path, follow_symlinks=False)
    for folder in {folder for path in paths for folder in Path(path).parents if folder.name}:
        shutil.copymode(source / folder, target / folder)


def move_files(paths: Iterable[str], source: Path, target: Path) -> None:
    for path in paths:
        os.makedirs((target / path).parent, mode=0o700, exist_ok=True)
        os.replace(source / path, target / path)


def _walk(checkout: Path, folder: str, *, in_dependencies: bool) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield each file and link with its stamp. Among dependencies, only databases are looked at."""
    with os.scandir(checkout / folder) as listing:
        entries = list(listing)
    if folder and any(entry.name in _DEPENDENCY_MARKERS for entry in entries):
        in_dependencies = True
    for entry in entries:
        path = folder + entry.name
        if entry.is_dir(follow_symlinks=False):
            if path != ".git" and not _CACHE_FOLDER.fullmatch(entry.name):
                is_dependency = in_dependencies or entry.name == "node_modules"
                yield from _walk(checkout, f"{path}/", in_dependencies=is_dependency)
        elif _DATABASE.fullmatch(entry.name) or not (in_dependencies or _CACHE_FILE.fullmatch(entry.name)):
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:  # The server is still running, and has just removed it.
                continue
            if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                yield path, (status.st_size, status.st_mtime_ns)


def _is_build_output(checkout: Path, path: str, tracked: set[str]) -> bool:
    if code := _CODE.fullmatch(path):
        has_source = any(f"{code['stem']}{suffix}" in tracked for suffix in (".ts", ".mts", ".tsx", ".c", ".java"))
        return has_source or not _BUILD_FOLDERS.isdisjoint(Path(path).parent.parts)
    if os.access(checkout / path, os.X_OK) and (checkout / path).is_file():
        with (checkout / path).open("rb") as file:
            return file.read(4) in _EXECUTABLE_MAGIC
    return False
