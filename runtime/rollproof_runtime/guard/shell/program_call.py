"""One program about to run, and the means for its reader to say what it would do."""

import os
from collections.abc import Callable
from typing import Protocol

from rollproof_runtime.guard import acts
from rollproof_runtime.guard.shell import mentions_gate
from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, Scope, ShellOutcome, Stream, mask_unknown


class SimulatedShell(Protocol):
    environment: dict[str, str]
    with_files: bool
    """False where no rule is about files, so that the disk need not be looked at."""
    found: list[acts.Act]
    exported: set[str]
    folders: set[str]
    """Those that the script has made so far."""
    repositories: set[str]
    """Likewise, outside any other, each with a last slash."""
    links: dict[str, str]
    """Likewise, with their targets."""

    def script(self, text: str, scope: Scope, stdin: Stream) -> ShellOutcome: ...

    def program(self, words: list[str], scope: Scope, stdin: Stream) -> ShellOutcome: ...


class ProgramCall:
    def __init__(self, shell: SimulatedShell, name: str, words: list[str], scope: Scope, stdin: Stream) -> None:
        self.shell = shell
        self.name = name
        self.words = words
        """Those after the name."""
        self.scope = scope
        self.stdin = stdin
        self.may_fail = True
        """If so, the `cd` in `this && cd there` may not have happened by the next line."""

    def does(self, act: acts.Act) -> None:
        self.shell.found.append(act)

    def cannot_tell(self, why: str, text: str = "") -> None:
        self.does(acts.Undecided(mask_unknown(why), may_be_gated=mentions_gate(text)))

    def path(self, word: str) -> str:
        path = word if word.startswith(UNKNOWN) else os.path.join(self.scope.folder, word)
        for link, target in self.shell.links.items():
            if f"{os.path.normpath(path)}/".startswith(f"{link}/"):
                return target + os.path.normpath(path)[len(link) :]
        return path

    def is_folder(self, word: str) -> bool:
        return os.path.normpath(path := self.path(word)) in self.shell.folders or os.path.isdir(path)

    def makes_folder(self, word: str) -> None:
        path = os.path.normpath(self.path(word))
        while path not in self.shell.folders and UNKNOWN not in path:
            self.shell.folders.add(path)
            path = os.path.dirname(path)

    def writes(self, *words: str, how: type[acts.Write] = acts.Write) -> None:
        for word in filter(None, words):
            path = self.path(word)
            if how is acts.Replace and (own := os.path.join(self.scope.folder, word)) in self.shell.links:
                path = own
            if UNKNOWN in path:
                self.cannot_tell(f"{self.name} writes to a computed path, {path}")
            elif not path.startswith("/dev/") or path.startswith("/dev/shm/"):
                self.does(how(path.replace(UNKNOWN_NAME, "0")))

    def inside(self, folder: str) -> "ProgramCall":
        """The same program, after an option that changes its folder."""
        return self.having({"PWD": self.path(folder)}) if folder else self

    def having(self, variables: dict[str, str]) -> "ProgramCall":
        return ProgramCall(self.shell, self.name, self.words, self.scope.having(variables), self.stdin)

    def starts(self, words: list[str]) -> Stream:
        return self.shell.program(words, self.scope, self.stdin).output

    def starts_shell(self, text: str, arguments: list[str] | None = None) -> Stream:
        """`arguments` begin with $0."""
        name, *rest = arguments or ["sh"]
        scope = self.scope.keeping(self.shell.exported).having({"0": name}).with_arguments(rest)
        return self.shell.script(text, scope, self.stdin).output


Handler = Callable[[ProgramCall], Stream | None]
"""Says what a program would do, and returns its output if that can be told."""


def table(readers: dict[str, Handler]) -> dict[str, Handler]:
    """From keys that each hold several names."""
    return {name: reader for names, reader in readers.items() for name in names.split()}
