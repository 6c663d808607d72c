"""The one way to git. It clears what was inherited, and runs no hook, monitor or maintenance."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError

_KEPT = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
_VARIABLES = {
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LANGUAGE": "en",
}
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "gc.auto": "0",
    "maintenance.auto": "false",
}


class GitError(UnobservableError):
    def __init__(self, message: str, code: str = "GIT_FAILED") -> None:
        super().__init__(code, message)


@dataclass(frozen=True)
class GitResult:
    command: str
    code: int
    output: bytes
    stderr: str

    def checked(self) -> bytes:
        if self.code:
            raise GitError(f"git {self.command} failed: {self.stderr or f'exit code {self.code}'}")
        return self.output


@dataclass(frozen=True)
class RunningGit:
    """A git command that works while its caller does."""

    command: str
    process: "subprocess.Popen[bytes]"
    timeout: float

    def wait(self, stdin: bytes | None = None) -> GitResult:
        with self.process:
            try:
                output, stderr = self.process.communicate(stdin, self.timeout)
            except subprocess.TimeoutExpired as error:
                raise GitError(f"git {self.command} gave no answer in {self.timeout:.0f} s.") from error
            finally:
                self.process.kill()
        result = GitResult(self.command, self.process.returncode, output, readable(stderr).strip())
        if result.code:
            debug(f"git {self.command} exited with code {result.code}. {result.stderr}".rstrip())
        return result


@dataclass(frozen=True)
class Git:
    folder: "str | os.PathLike[str]"
    settings: tuple[tuple[str, str], ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 1800

    def using(self, **variables: str) -> "Git":
        return replace(self, variables={**self.variables, **variables})

    def configured(self, *settings: tuple[str, str]) -> "Git":
        return replace(self, settings=(*self.settings, *settings))

    def start(self, *arguments: str, piped: bool = False) -> RunningGit:
        settings = (*_SETTINGS.items(), *self.settings)
        environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k in _KEPT}
        environment |= {**_VARIABLES, **self.variables, "GIT_CONFIG_COUNT": str(len(settings))}
        for index, (key, value) in enumerate(settings):
            environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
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
            raise GitError("git is not on PATH. Install git 2.39 or later.", "GIT_NOT_FOUND") from error
        except OSError as error:
            raise GitError(f"git could not start: {error.strerror}.") from error
        return RunningGit(arguments[0], process, self.timeout)

    def attempt(self, *arguments: str, stdin: bytes | None = None) -> GitResult:
        return self.start(*arguments, piped=stdin is not None).wait(stdin)

    def run(self, *arguments: str, stdin: bytes | None = None) -> bytes:
        return self.attempt(*arguments, stdin=stdin).checked()

    def line(self, *arguments: str, stdin: bytes | None = None) -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin).removesuffix(b"\n"))

    def fields(self, *arguments: str, stdin: bytes | None = None) -> list[str]:
        return split(self.run(*arguments, stdin=stdin))

    def commit(self, revision: str) -> str | None:
        """The full id of a commit, or None if the name leads to none."""
        reply = self.attempt("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return None if reply.code == 1 else reply.checked().decode().strip()

    def is_ancestor(self, older: str, newer: str) -> bool:
        reply = self.attempt("merge-base", "--is-ancestor", older, newer)
        return reply.code != 1 and not reply.checked()


def split(output: bytes) -> list[str]:
    """NUL-terminated fields, decoded as the file system's names are."""
    return os.fsdecode(output).split("\0")[:-1]


def terminated(paths: "list[str] | tuple[str, ...]") -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def readable(text: bytes | str) -> str:
    r"""Text that JSON can hold: a byte that is not UTF-8 reads as \xff."""
    return os.fsencode(text).decode(errors="backslashreplace")
