"""Running a command with no network, and with nothing of this machine but its programs and what is named."""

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
from rollproof_runtime.process.boundary import Boundary, Exit, Tail

_ON_MACOS = sys.platform == "darwin"
MECHANISM = "sandbox-exec" if _ON_MACOS else "bubblewrap"
SYSTEM_FOLDERS = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"))) + (
    tuple(map(Path, ("/System", "/Library", "/opt/homebrew"))) if _ON_MACOS else ()
)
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
_HOME, _REPORTS = Path("/sandbox/home"), Path("/sandbox/reports")
_MAX_LOG_BYTES = 1 << 20


@dataclass
class GraderSandbox:
    """One disposable folder, and what the command sees beside it."""

    folder: Path
    place: Path
    """Where the tree would best appear: where the repository is, so that editable installs lead to it."""
    shown: dict[Path, Path] = field(default_factory=dict)
    """Each path inside, and the path outside that it shows, read-only."""
    hidden: Sequence[Path] = ()
    """Empty inside, even if they are in a folder that is shown."""

    @property
    def tree(self) -> Path:
        return self.folder / "tree"

    @property
    def reports(self) -> Path:
        return self.folder / "reports"

    @property
    def tree_inside(self) -> Path:
        return self.tree if _ON_MACOS else self.place

    @property
    def reports_inside(self) -> Path:
        return self.reports if _ON_MACOS else _REPORTS

    def show(self, path: Path, real: Path | None = None) -> None:
        self.shown[path] = real or path
        if _ON_MACOS and path.is_relative_to(self.place):  # Nothing can be mounted there.
            link = self.tree / path.relative_to(self.place)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(real or path)

    def run(self, argv: Sequence[str], variables: Mapping[str, str], timeout: float) -> tuple[Exit, bytes]:
        """Returns the end of the output too."""
        home, temporary = (self.folder / "home", self.folder / "tmp") if _ON_MACOS else (_HOME, "/tmp")
        fixed = {"HOME": str(home), "TMPDIR": str(temporary), "USER": "grader", "LANG": "C.UTF-8", "TZ": "UTC"}
        wrapper, log = self._seatbelt() if _ON_MACOS else self._bubblewrap(), Tail(_MAX_LOG_BYTES)
        with Boundary(merge=True) as boundary:
            boundary.launch([_find_sandbox_program(), *wrapper, *argv], str(self.tree), {**fixed, **variables}, timeout)
            return boundary.wait(log.write), log.text().encode()

    def _bubblewrap(self) -> list[str]:
        own = {
            "passwd": f"grader:x:{os.getuid()}:{os.getgid()}::{_HOME}:/bin/sh\n",
            "group": f"grader:x:{os.getgid()}:\n",
            "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        }
        mounts: dict[Path, tuple[str | Path, ...]] = {Path("/proc"): ("--proc",), Path("/dev"): ("--dev",)}
        for path in (each for each in SYSTEM_FOLDERS if each.exists()):
            mounts[path] = ("--symlink", os.readlink(path)) if path.is_symlink() else ("--ro-bind", path)
        mounts |= {Path("/etc", name): ("--ro-bind-try", f"/etc/{name}") for name in _ETC_ENTRIES}
        for name, text in own.items():
            (self.folder / name).write_text(text)
            mounts[Path("/etc", name)] = ("--ro-bind", self.folder / name)
        mounts |= {inside: ("--ro-bind", outside) for inside, outside in self.shown.items()}
        for path in (*self.hidden, Path("/usr/local/var"), Path("/usr/local/etc")):
            if path.is_dir() and any(path.is_relative_to(shown) for shown in (*SYSTEM_FOLDERS, *self.shown)):
                mounts[path] = ("--tmpfs",)
        writable = {Path("/tmp"): "tmp", _HOME: "home", _REPORTS: "reports", self.place: "tree"}
        mounts |= {inside: ("--bind", self.folder / name) for inside, name in writable.items()}
        outer_first = sorted(mounts, key=lambda path: len(path.parts))
        return [
            *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox"),
            *(str(word) for path in outer_first for word in (*mounts[path], path)),
            *("--remount-ro", "/", "--chdir", str(self.place), "--"),
        ]

    def _seatbelt(self) -> list[str]:
        def below(paths: Sequence[Path | str]) -> str:
            return " ".join(f"(subpath {json.dumps(str(path), ensure_ascii=False)})" for path in paths)

        # The last rule that matches wins.
        rules = (
            "(version 1) (deny default) (allow process-exec process-fork sysctl-read file-read-metadata)",
            "(allow signal (target same-sandbox)) (allow ipc-posix-sem)",
            f'(allow file-read* (literal "/") {below([*SYSTEM_FOLDERS, "/dev", "/private/var/db/timezone"])})',
            f"(deny file-read-data {below([self.place, *self.hidden])})",
            f"(allow file-read* {below([self.folder, *self.shown.values()])})",
            f'(allow file-write* (literal "/dev/null") {below([self.folder])})',
        )
        return ["-p", "\n".join(rules)]


@contextmanager
def open_sandbox(place: Path, hidden: Sequence[Path] = ()) -> Iterator[GraderSandbox]:
    """The caller makes its tree."""
    with tempfile.TemporaryDirectory(prefix="rollproof-grade-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        for part in ("home", "reports", "tmp"):
            (folder / part).mkdir()
        yield GraderSandbox(folder, place, hidden=hidden)


@cache
def require() -> None:
    """There is no grading without a sandbox that works."""
    with open_sandbox(Path("/sandbox/tree")) as probe:
        probe.tree.mkdir()
        ended, said = probe.run(["/bin/sh", "-c", ":"], {}, 60)
    if ended.code != 0:
        why = said.decode().strip() or ended.failure or ended.ending
        raise UnobservableError("NO_SANDBOX", f"{MECHANISM} cannot make a sandbox here, so replay cannot grade: {why}")


def _find_sandbox_program() -> str:
    if found := shutil.which("sandbox-exec" if _ON_MACOS else "bwrap"):
        return os.path.abspath(found)
    advice = "" if _ON_MACOS else " Install the system's package, as with `apt install bubblewrap`."
    raise UnobservableError("NO_SANDBOX", f"{MECHANISM} is not on PATH, and replay cannot grade without it.{advice}")
