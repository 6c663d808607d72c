"""Running a command with no network, where it sees only the system's programs and the paths that it is given."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_runtime.process.boundary import Boundary, CommandExit, OutputTail

_ON_MACOS = sys.platform == "darwin"
MECHANISM = "sandbox-exec" if _ON_MACOS else "bubblewrap"
SYSTEM_FOLDERS = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")))
if _ON_MACOS:
    SYSTEM_FOLDERS += (Path("/System"), Path("/Library"), Path("/opt/homebrew"))
SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_ETC_ENTRIES = (
    "alternatives",
    "ld.so.cache",
    "mime.types",
    "os-release",
    "protocols",
    "services",
    "ssl/certs",
    "fonts",
)
_HOME = Path("/sandbox/home")
_REPORTS = Path("/sandbox/reports")
_MAX_LOG_BYTES = 1 << 20


@dataclass
class GraderSandbox:
    """A disposable folder with the graded tree, and the other paths that the command may see."""

    folder: Path
    mount_point: Path
    """Where the tree appears if it can be mounted: at the repository's path, so that editable installs find it."""
    shown: dict[Path, Path] = field(default_factory=dict)
    """Maps each path inside the sandbox to the outside path that is mounted there, read-only."""
    hidden: Sequence[Path] = ()
    """Folders that are empty inside the sandbox, even if they are inside a folder that is shown."""

    @property
    def tree(self) -> Path:
        return self.folder / "tree"

    @property
    def reports(self) -> Path:
        return self.folder / "reports"

    @property
    def tree_inside(self) -> Path:
        return self.tree if _ON_MACOS else self.mount_point

    @property
    def reports_inside(self) -> Path:
        return self.reports if _ON_MACOS else _REPORTS

    def show(self, path: Path, real: Path | None = None) -> None:
        """Make `real` readable at `path` inside the sandbox. By default, `real` is the same path outside."""
        self.shown[path] = real or path
        if _ON_MACOS and path.is_relative_to(self.mount_point):  # macOS has no bind mounts.
            link = self.tree / path.relative_to(self.mount_point)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(real or path)

    def run(self, argv: Sequence[str], variables: Mapping[str, str], timeout: float) -> tuple[CommandExit, bytes]:
        """Run a command in the sandbox. Return how it ended, and the end of its output."""
        if _ON_MACOS:
            wrapper = self._seatbelt_arguments()
            folders = {"HOME": str(self.folder / "home"), "TMPDIR": str(self.folder / "tmp")}
        else:
            wrapper = self._bubblewrap_arguments()
            folders = {"HOME": str(_HOME), "TMPDIR": "/tmp"}
        environment = {**folders, "USER": "grader", "LANG": "C.UTF-8", "TZ": "UTC", **variables}
        log = OutputTail(_MAX_LOG_BYTES)
        with Boundary(merge_stderr=True) as boundary:
            boundary.launch([_find_sandbox_program(), *wrapper, *argv], str(self.tree), environment, timeout)
            return boundary.wait(log.write), log.text().encode()

    def _bubblewrap_arguments(self) -> list[str]:
        etc_files = {
            "passwd": f"grader:x:{os.getuid()}:{os.getgid()}::{_HOME}:/bin/sh\n",
            "group": f"grader:x:{os.getgid()}:\n",
            "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        }
        mounts: dict[Path, tuple[str | Path, ...]] = {Path("/proc"): ("--proc",), Path("/dev"): ("--dev",)}
        for path in filter(Path.exists, SYSTEM_FOLDERS):
            mounts[path] = ("--symlink", os.readlink(path)) if path.is_symlink() else ("--ro-bind", path)
        mounts |= {Path("/etc", name): ("--ro-bind-try", f"/etc/{name}") for name in _ETC_ENTRIES}
        for name, text in etc_files.items():
            (self.folder / name).write_text(text)
            mounts[Path("/etc", name)] = ("--ro-bind", self.folder / name)
        mounts |= {inside: ("--ro-bind", outside) for inside, outside in self.shown.items()}
        for path in (*self.hidden, Path("/usr/local/var"), Path("/usr/local/etc")):
            if path.is_dir() and any(path.is_relative_to(shown) for shown in (*SYSTEM_FOLDERS, *self.shown)):
                mounts[path] = ("--tmpfs",)
        writable = {Path("/tmp"): "tmp", _HOME: "home", _REPORTS: "reports", self.mount_point: "tree"}
        mounts |= {inside: ("--bind", self.folder / name) for inside, name in writable.items()}
        outer_first = sorted(mounts, key=lambda path: len(path.parts))
        return [
            *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox"),
            *(str(word) for path in outer_first for word in (*mounts[path], path)),
            *("--remount-ro", "/", "--chdir", str(self.mount_point), "--"),
        ]

    def _seatbelt_arguments(self) -> list[str]:
        def subpaths(paths: Sequence[Path | str]) -> str:
            return " ".join(f"(subpath {json.dumps(str(path), ensure_ascii=False)})" for path in paths)

        # The last rule that matches wins.
        rules = (
            "(version 1) (deny default) (allow process-exec process-fork sysctl-read file-read-metadata)",
            "(allow signal (target same-sandbox)) (allow ipc-posix-sem)",
            f'(allow file-read* (literal "/") {subpaths([*SYSTEM_FOLDERS, "/dev", "/private/var/db/timezone"])})',
            f"(deny file-read-data {subpaths([self.mount_point, *self.hidden])})",
            f"(allow file-read* {subpaths([self.folder, *self.shown.values()])})",
            f'(allow file-write* (literal "/dev/null") {subpaths([self.folder])})',
        )
        return ["-p", "\n".join(rules)]


@contextmanager
def open_sandbox(mount_point: Path, hidden: Sequence[Path] = ()) -> Iterator[GraderSandbox]:
    """Create a sandbox, and remove it afterwards. The caller creates the sandbox's `tree` folder."""
    with tempfile.TemporaryDirectory(prefix="rollproof-grade-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        for part in ("home", "reports", "tmp"):
            (folder / part).mkdir()
        yield GraderSandbox(folder, mount_point, hidden=hidden)


@cache
def require() -> None:
    """Raise NO_SANDBOX unless a sandbox works on this machine. Replay never grades without one."""
    with open_sandbox(Path("/sandbox/tree")) as probe:
        probe.tree.mkdir()
        result, output = probe.run(["/bin/sh", "-c", ":"], {}, 60)
    if result.code != 0:
        reason = output.decode().strip() or result.failure or result.ending
        message = f"{MECHANISM} cannot make a sandbox here, so replay cannot grade: {reason}"
        raise UnobservableError("NO_SANDBOX", message)


def _find_sandbox_program() -> str:
    if program := shutil.which("sandbox-exec" if _ON_MACOS else "bwrap"):
        return os.path.abspath(program)
    advice = "" if _ON_MACOS else " Install the system's package, for example with `apt install bubblewrap`."
    raise UnobservableError("NO_SANDBOX", f"{MECHANISM} is not on PATH, and replay cannot grade without it.{advice}")
