"""One call of a program in a script, and the methods with which the program's handler records its effects."""

import os
from collections.abc import Callable
from typing import Protocol

from rollproof_runtime.guard.acts import Act, Replace, Undecided, Write
from rollproof_runtime.guard.shell import mentions_gate
from rollproof_runtime.guard.shell.scope import (
    UNKNOWN,
    UNKNOWN_NAME,
    Scope,
    ShellOutcome,
    Stream,
    is_known,
    mask_unknown,
)


class SimulatedShell(Protocol):
    """The state of a whole script's analysis. It is shared by all branches and subshells."""

    environment: dict[str, str]
    checks_files: bool
    """False if no file rule applies to the caller, so that the disk need not be read."""
    acts: list[Act]
    exported: set[str]
    new_folders: set[str]
    """The folders that the script has created so far."""
    new_repositories: set[str]
    """The repositories that the script has created outside any other repository. Each path ends with a slash."""
    new_links: dict[str, str]
    """The links that the script has created, with their targets."""

    def analyze_script(self, script: str, scope: Scope, stdin: Stream) -> ShellOutcome: ...

    def analyze_program(self, argv: list[str], scope: Scope, stdin: Stream) -> ShellOutcome: ...


class ProgramCall:
    """A program that the script would run, with its arguments, scope and input."""

    def __init__(self, shell: SimulatedShell, name: str, args: list[str], scope: Scope, stdin: Stream) -> None:
        self.shell = shell
        self.name = name.partition("@")[0] if is_known(name) else name  # npx and uvx accept NAME@VERSION.
        self.args = args
        """The expanded words that follow the program's name."""
        self.scope = scope
        self.stdin = stdin
        self.may_fail = True
        """Whether the program can fail. If it can, the `cd` in `program && cd there` may be skipped."""

    def record(self, act: Act) -> None:
        self.shell.acts.append(act)

    def record_undecided(self, reason: str, unanalyzed_text: str = "") -> None:
        """Record that the effect cannot be determined. `unanalyzed_text` is searched for a gated command."""
        self.record(Undecided(mask_unknown(reason), may_be_gated=mentions_gate(unanalyzed_text)))

    def record_writes(self, *names: str, kind: type[Write] = Write) -> None:
        """Record a write to each file name. Empty names and devices are skipped."""
        for name in names:
            if not name:
                continue
            path = self.resolve_path(name)
            if kind is Replace:
                unresolved = os.path.join(self.scope.folder, name)
                if unresolved in self.shell.new_links:  # The link is replaced, and not its target.
                    path = unresolved
            if UNKNOWN in path:
                self.record_undecided(f"{self.name} writes to a computed path, {path}")
            elif not path.startswith("/dev/") or path.startswith("/dev/shm/"):
                self.record(kind(path.replace(UNKNOWN_NAME, "0")))

    def resolve_path(self, name: str) -> str:
        """Return the absolute path for a file name, following the links that the script has created."""
        path = name if name.startswith(UNKNOWN) else os.path.join(self.scope.folder, name)
        for link, target in self.shell.new_links.items():
            if f"{os.path.normpath(path)}/".startswith(f"{link}/"):
                return target + os.path.normpath(path)[len(link) :]
        return path

    def is_folder(self, name: str) -> bool:
        """Return whether the name is a folder on disk, or a folder that the script has created."""
        path = self.resolve_path(name)
        return os.path.normpath(path) in self.shell.new_folders or os.path.isdir(path)

    def remember_folder(self, name: str) -> None:
        """Treat a folder and its parents as existing for the rest of the script."""
        path = os.path.normpath(self.resolve_path(name))
        while path not in self.shell.new_folders and UNKNOWN not in path:
            self.shell.new_folders.add(path)
            path = os.path.dirname(path)

    def in_folder(self, folder: str) -> "ProgramCall":
        """Return this call as it is after an option that changes its folder. An empty name changes nothing."""
        return self.with_variables({"PWD": self.resolve_path(folder)}) if folder else self

    def with_variables(self, variables: dict[str, str]) -> "ProgramCall":
        return ProgramCall(self.shell, self.name, self.args, self.scope.with_variables(variables), self.stdin)

    def analyze_child(self, argv: list[str]) -> Stream:
        """Analyze a program that this program starts, and return the child's output."""
        return self.shell.analyze_program(argv, self.scope, self.stdin).output

    def analyze_child_shell(self, script: str, argv: list[str] | None = None) -> Stream:
        """Analyze a script that this program runs in a new shell, and return its output. `argv` begins with $0."""
        name, *arguments = argv or ["sh"]
        scope = self.scope.for_child_shell(self.shell.exported).with_variables({"0": name}).with_arguments(arguments)
        return self.shell.analyze_script(script, scope, self.stdin).output


Handler = Callable[[ProgramCall], Stream | None]
"""A function that records what a program would do, and returns the program's output if that is known."""
