"""What a kind of package must provide, and the draft that it fills in. A module with these functions satisfies it."""

import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from rollproof_evidence.errors import RollproofError
from rollproof_runtime.git import Git


@dataclass(frozen=True)
class ServerEntry:
    """How to start a package's MCP server in a checkout."""

    command: tuple[str, ...]
    build: str | None = None


@dataclass
class PackageDraft:
    git: Git
    top: Path
    folder: Path
    """The package's folder. Every path here, and in the commands, is relative to it."""
    tracked: set[str]
    """Every tracked file of the repository. Those outside the package start with ../"""
    setup: list[object] = field(default_factory=list)
    checks: dict[str, object] = field(default_factory=dict)
    server: ServerEntry | None = None
    remarks: list[str] = field(default_factory=list)

    def read_text(self, path: str) -> str:
        if path not in self.tracked or not (self.folder / path).is_file():
            return ""
        return (self.folder / path).read_text("utf-8-sig", errors="replace")

    def read_manifest(self, path: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        try:
            manifest = parse((self.folder / path).read_text("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise RollproofError("BAD_PROJECT", f"{self.folder / path} cannot be parsed: {error}") from error
        if not isinstance(manifest, dict):
            raise bad_manifest_error(path, "the top level must be an object")
        return manifest

    def list_prefixes(self) -> Iterator[str]:
        """Yield "", "../" and so on, up to the repository's top."""
        for depth in range(len(self.folder.relative_to(self.top).parts) + 1):
            yield "../" * depth

    def add_setup(self, command: str, prefix: str = "") -> None:
        """Add a command that runs in the folder that `prefix` leads to."""
        self.setup.append(f"cd {shlex.quote(os.path.normpath(prefix))} && {command}" if prefix else command)

    def find_sources(self, pattern: str, *globs: str) -> list[str]:
        """Return the package's files, other than tests and examples, that match an extended regular expression."""
        ignored = [f":(exclude,glob,icase)**/*{word}*{end}" for word in ("test", "example") for end in ("", "/**")]
        result = self.git.try_run("grep", "-z", "-l", "-I", "-E", "-e", pattern, "--", *globs, *ignored)
        return os.fsdecode(result.output).split("\0")[:-1]


class PackageKind(Protocol):
    MANIFESTS: tuple[str, ...]
    """The files of which any one marks such a package."""

    def add_commands(self, draft: PackageDraft) -> None:
        """Add the setup, the checks, and the server's entry point if the package is an MCP server."""


def read_table(parent: dict[str, Any], manifest: str, *keys: str) -> dict[str, Any]:
    """Return a manifest's nested table, or an empty one if it is missing."""
    table: Any = parent
    for depth, key in enumerate(keys, 1):
        table = table.get(key) or {}
        if not isinstance(table, dict):
            raise bad_manifest_error(manifest, f"{'.'.join(keys[:depth])} must map names to values")
    return dict(table)


def choose_program(names: list[str], package: str) -> str | None:
    """Choose the program that is most likely the server: the package's namesake, or else one that is named for MCP."""
    namesake = package.rpartition("/")[2]
    ranked = sorted(names, key=lambda name: (name != namesake, "mcp" not in name, "server" not in name))
    return ranked[0] if ranked else None


def bad_manifest_error(manifest: str, problem: str) -> RollproofError:
    return RollproofError("BAD_PROJECT", f"{manifest}: {problem}. Fix the file, then run `rollproof init` again.")
