"""The one way to run git. It drops inherited GIT_* variables, and turns off hooks, fsmonitor and maintenance."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError
from rollproof_runtime.process import marks

GIT_NOT_FOUND = "GIT_NOT_FOUND"

_INHERITED_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
_DEFAULT_VARIABLES = {
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LANGUAGE": "en",
}
_DEFAULT_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "gc.auto": "0",
    "maintenance.auto": "false",
}

_marks: list[str] = []
"""The marks that every git command gets. See `marking`."""


@contextmanager
def marking(mark: str) -> Iterator[None]:
    """Mark every git command that starts during the block, in any thread, so that a watchdog can find it."""
    _marks.append(mark)
    try:
        yield
    finally:
        _marks.remove(mark)


class GitError(UnobservableError):
    def __init__(self, message: str, code: str = "GIT_FAILED") -> None:
        super().__init__(code, message)


@dataclass(frozen=True)
class GitResult:
    """A finished git command. `command` is the subcommand's name, and `output` is its stdout."""

    command: str
    code: int
    output: bytes
    stderr: str

    def check_output(self) -> bytes:
        """Return stdout, or raise GitError if the command failed."""
        if self.code:
            reason = self.stderr or f"exit code {self.code}"
            raise GitError(f"git {self.command} failed: {reason}")
        return self.output


@dataclass(frozen=True)
class RunningGit:
    """A git command that is running in the background."""

    command: str
    process: "subprocess.Popen[bytes]"
    timeout: float

    def wait(self, stdin: bytes | None = None) -> GitResult:
        with self.process:
            try:
                output, stderr = self.process.communicate(stdin, self.timeout)
            except subprocess.TimeoutExpired as error:
                raise GitError(f"git {self.command} timed out after {self.timeout:.0f} s.") from error
            finally:
                self.process.kill()
        result = GitResult(self.command, self.process.returncode, output, escape_undecodable(stderr).strip())
        if result.code:
            debug(f"git {self.command} exited with code {result.code}. {result.stderr}".rstrip())
        return result


@dataclass(frozen=True)
class Git:
    """A runner of git commands in one folder, with extra config settings and environment variables."""

    folder: "str | os.PathLike[str]"
    settings: tuple[tuple[str, str], ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 1800
    mark: str | None = None
    """A process mark for these commands alone."""

    def with_variables(self, **variables: str) -> "Git":
        """Return a copy that also sets these environment variables."""
        return replace(self, variables={**self.variables, **variables})

    def with_settings(self, *settings: tuple[str, str]) -> "Git":
        """Return a copy that also has these config settings."""
        return replace(self, settings=(*self.settings, *settings))

    def start(self, *arguments: str, piped: bool = False) -> RunningGit:
        """Start a command in the background. With `piped`, `RunningGit.wait` can write to its stdin."""
        settings = (*_DEFAULT_SETTINGS.items(), *self.settings)
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name in _INHERITED_VARIABLES
        }
        environment |= {**_DEFAULT_VARIABLES, **self.variables, "GIT_CONFIG_COUNT": str(len(settings))}
        for index, (key, value) in enumerate(settings):
            environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        if _marks or self.mark:
            environment = marks.add_mark(environment, ":".join(filter(None, [*_marks, self.mark])))
        debug(f"git {' '.join(arguments)} (in {self.folder})")
        try:
            process = subprocess.Popen(
                ["git", "-C", self.folder, *arguments],
                env=environment,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except FileNotFoundError as error:
            raise GitError("git is not on PATH. Install git 2.39 or later.", GIT_NOT_FOUND) from error
        except OSError as error:
            raise GitError(f"git could not start: {error.strerror}.") from error
        return RunningGit(arguments[0], process, self.timeout)

    def try_run(self, *arguments: str, stdin: bytes | None = None) -> GitResult:
        """Run a command, and return its result even if the command fails."""
        return self.start(*arguments, piped=stdin is not None).wait(stdin)

    def run(self, *arguments: str, stdin: bytes | None = None) -> bytes:
        """Run a command and return its stdout. Raises GitError if the command fails."""
        return self.try_run(*arguments, stdin=stdin).check_output()

    def read_line(self, *arguments: str, stdin: bytes | None = None) -> str:
        """Run a command and return its stdout as text, without the final newline."""
        return os.fsdecode(self.run(*arguments, stdin=stdin).removesuffix(b"\n"))

    def read_fields(self, *arguments: str, stdin: bytes | None = None) -> list[str]:
        """Run a command and return the NUL-terminated fields of its stdout."""
        return split_nul(self.run(*arguments, stdin=stdin))

    def resolve_commit(self, revision: str) -> str | None:
        """Return the full id of the commit that a revision names, or None if it names no commit."""
        result = self.try_run("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return None if result.code == 1 else result.check_output().decode().strip()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.succeeds("merge-base", "--is-ancestor", older, newer)

    def succeeds(self, *arguments: str, stdin: bytes | None = None) -> bool:
        """Run a command that answers with exit code 0 or 1. Raises GitError for any other code."""
        result = self.try_run(*arguments, stdin=stdin)
        if result.code == 1:
            return False
        result.check_output()
        return True


def split_nul(output: bytes) -> list[str]:
    """Split NUL-terminated fields, and decode them like file names."""
    return os.fsdecode(output).split("\0")[:-1]


def join_nul(paths: "list[str] | tuple[str, ...]") -> bytes:
    """Encode paths as NUL-terminated fields."""
    return os.fsencode("".join(f"{path}\0" for path in paths))


def escape_undecodable(text: bytes | str) -> str:
    r"""Return text that JSON can hold. A byte that is not UTF-8 becomes an escape such as \xff."""
    return os.fsencode(text).decode(errors="backslashreplace")
