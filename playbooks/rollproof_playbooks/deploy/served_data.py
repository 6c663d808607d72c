"""Find the files that a server wrote in its checkout, and copy them to the next checkout.

A file is the server's if it is not as the checkout or the build left it. Caches, dependencies and build output are
left out, because a start command may make them too, and a copy would put the old commit's code in the new checkout.
Names such as `dist` or `.cache` count only directly in a package's folder. Elsewhere they may be a user's own.
"""

import filecmp
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rollproof_playbooks.git.checkout import remove_path
from rollproof_playbooks.git.clone import isolated_git
from rollproof_runtime.workspace.files import folders_above, parent_folder

Stamps = dict[str, tuple[int, int]]
"""The size and the modification time of each file."""

_MANIFESTS = {"package.json", "pyproject.toml", "setup.py", "Cargo.toml", "go.mod", "pom.xml", "Makefile"}
_PACKAGE_CACHE = re.compile(r"\.(cache|turbo|gradle|parcel-cache|eslintcache|\w+_cache)|.*\.tsbuildinfo")
_CACHE_ANYWHERE = re.compile(r"__pycache__|.*\.egg-info|\.DS_Store")
_LOCK_FILE = re.compile(r"(package-lock|npm-shrinkwrap)\.json|pnpm-lock\.yaml|(yarn|bun|uv|poetry|Cargo)\.lock|go\.sum")
_DEPENDENCY_MARKERS = {"pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"}
_DATABASE = re.compile(r".*\.(db|sqlite3?|duckdb|jsonl|ndjson)(-wal|-shm|-journal|\.wal)?")
_BUILD_FOLDERS = {"dist", "build", "out", "lib", "bin", "obj", "target", ".next", ".output"}
_CODE = re.compile(
    r"(?P<stem>.*?)(\.d)?\.([cm]?[jt]sx?|wasm|so|dylib|dll|node|o|a|class|jar|py|rb|php|sh|go|rs)(\.map)?"
)
_EXECUTABLE_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe")
_EMPTY_FOLDER = (-1, 0)


@dataclass(frozen=True)
class WrittenFiles:
    """How a checkout differs from the state that its build left it in."""

    data: list[str]
    has_other_code: bool
    """Whether tracked or built code has changed, so that the checkout no longer runs its commit."""


class CheckoutFiles:
    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        self._git = isolated_git(checkout)
        self._tracked = set(self._git.read_fields("ls-files", "-z"))
        self._packages = {"", *(parent_folder(path) for path in self._tracked if os.path.basename(path) in _MANIFESTS)}

    def stamp(self) -> Stamps:
        """Describe the files that a server could write its data to."""
        return dict(self._walk("", in_dependencies=False))

    def find_written(self, built: Mapping[str, tuple[int, int]]) -> WrittenFiles:
        """Compare the checkout with `built`, the stamps from the end of its build."""
        stamps = self.stamp()
        touched = {path for path in (*stamps, *built) if built.get(path) != stamps.get(path)}
        edited = touched & self._tracked
        if edited:  # A file may have been written again with the same content.
            edited.intersection_update(self._git.read_fields("diff", "--no-renames", "--name-only", "-z", "HEAD"))
        untracked = (touched - self._tracked) & stamps.keys()
        built_code = set(filter(self._is_built_code, untracked))
        data = (untracked - built_code) | (edited & stamps.keys())
        return WrittenFiles(sorted(data), any(map(_CODE.fullmatch, edited)) or not built_code.isdisjoint(built))

    def stamp_start_output(self, brought: Collection[str]) -> Stamps:
        """Describe what a start command has built. `brought` is the data that the server was started with."""
        by_name: dict[str, list[str]] = {}
        for path in self._tracked:
            by_name.setdefault(os.path.basename(path), []).append(path)

        def is_output(path: str) -> bool:
            if path in brought or path in self._tracked or _DATABASE.fullmatch(path):
                return False
            sources = [self._checkout / source for source in by_name.get(os.path.basename(path), ())]
            is_copy = (self._checkout / path).is_file() and any(
                source.is_file() and filecmp.cmp(source, self._checkout / path, shallow=False) for source in sources
            )
            return is_copy or self._is_in_build_folder(path) or self._is_built_code(path)

        return {path: stamp for path, stamp in self.stamp().items() if is_output(path)}

    def _walk(self, folder: str, *, in_dependencies: bool) -> Iterator[tuple[str, tuple[int, int]]]:
        """Yield each file, link and empty folder with its stamp. Among dependencies, only databases are looked at."""
        try:
            with os.scandir(self._checkout / folder) as listing:
                entries = list(listing)
        except FileNotFoundError:  # The server is still running, and has just removed it.
            return
        if not entries and not in_dependencies:
            yield folder.removesuffix("/"), _EMPTY_FOLDER
        if parent_folder(folder.removesuffix("/")) in self._packages and folder:
            in_dependencies |= folder.endswith("node_modules/") or any(
                entry.name in _DEPENDENCY_MARKERS for entry in entries
            )
        for entry in entries:
            path = folder + entry.name
            is_tools_own = _PACKAGE_CACHE.fullmatch(entry.name) or _LOCK_FILE.fullmatch(entry.name)
            if path == ".git" or _CACHE_ANYWHERE.fullmatch(entry.name) or (folder in self._packages and is_tools_own):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from self._walk(f"{path}/", in_dependencies=in_dependencies)
            elif (entry.is_symlink() or entry.is_file()) and (not in_dependencies or _DATABASE.fullmatch(entry.name)):
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    yield path, (status.st_size, status.st_mtime_ns)

    def _is_in_build_folder(self, path: str) -> bool:
        folders = (folder.removesuffix("/") for folder in folders_above(path))
        return any(
            os.path.basename(folder) in _BUILD_FOLDERS and parent_folder(folder) in self._packages for folder in folders
        )

    def _is_built_code(self, path: str) -> bool:
        if code := _CODE.fullmatch(path):
            suffixes = (".ts", ".mts", ".tsx", ".c", ".java")
            return self._is_in_build_folder(path) or any(code["stem"] + suffix in self._tracked for suffix in suffixes)
        file = self._checkout / path
        if (
            (parent_folder(path) in self._packages or self._is_in_build_folder(path))
            and file.is_file()
            and os.access(file, os.X_OK)
        ):
            with file.open("rb") as program:
                return program.read(4) in _EXECUTABLE_MAGIC
        return False


def find_collisions(paths: Iterable[str], occupied: Iterable[str]) -> list[str]:
    """Return the paths that cannot be written without replacing or passing through one of the occupied files."""
    files = set(map(Path, occupied))
    folders = {folder for file in files for folder in file.parents}
    return [path for path in paths if Path(path) in folders or not files.isdisjoint((Path(path), *Path(path).parents))]


def copy_files(paths: Sequence[str], source: Path, target: Path) -> None:
    """Copy files with their modes and times, and links as links. A path that is a folder is an empty one."""
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        if is_folder(source / path):
            (target / path).mkdir(exist_ok=True)
        else:
            remove_path(target / path)
            shutil.copy2(source / path, target / path, follow_symlinks=False)
    for folder in {folder for path in paths for folder in Path(path).parents if folder.name}:
        shutil.copymode(source / folder, target / folder)


def move_files(paths: Iterable[str], source: Path, target: Path) -> None:
    for path in paths:
        os.makedirs((target / path).parent, mode=0o700, exist_ok=True)
        os.replace(source / path, target / path)


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
