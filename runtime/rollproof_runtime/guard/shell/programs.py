"""The programs that the guard knows. Any other draws no objection."""

import os
import re

from rollproof_runtime.guard.shell import archives, files, git, github, interpreters, tasks, wrappers
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import ProgramCall, table
from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, Stream, is_known, unknown_stream


def read(run: ProgramCall) -> Stream | None:
    if not is_known(run.name):
        run.cannot_tell("the name of a program, or a whole command, is computed", " ".join(run.words))
        return None
    name = run.name.partition("@")[0]  # As npx and uvx take a version.
    reader = _READERS.get(name) or _READERS.get(name.rstrip("0123456789."))
    if reader is None or run.words in (["--help"], ["--version"]):
        return None
    return reader(run)


def content(run: ProgramCall, names: list[str]) -> Stream:
    """Of files that are read as input. Only stdin is known."""
    return run.stdin if names in ([], ["-"], ["/dev/stdin"]) else unknown_stream


def _echo(run: ProgramCall) -> Stream:
    count = next((n for n, word in enumerate(run.words) if not re.fullmatch("-[neE]+", word)), len(run.words))
    flags, text = "".join(run.words[:count]), " ".join(run.words[count:])
    return lambda: (_unescaped(text) if "e" in flags else text) + "\n" * ("n" not in flags)


def _printf(run: ProgramCall) -> Stream | None:
    form, *values = run.words or [""]
    pieces = _unescaped(form).split("%s")
    if "%" in "".join(pieces) or form.startswith("-"):
        return None
    each = max(len(pieces) - 1, 1)
    rounds = [values[start : start + each] for start in range(0, len(values), each)] if pieces[1:] else []
    return lambda: "".join(
        pieces[0] + "".join(value + piece for value, piece in zip([*given, *[""] * each], pieces[1:], strict=False))
        for given in rounds or [[]]
    )


def _unescaped(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t").replace("\\0", "\0")


def _part_of_path(run: ProgramCall) -> Stream | None:
    path, *suffix = Options(run.words).operands or [UNKNOWN]
    if run.name == "basename":
        name = os.path.basename(path.rstrip("/")).removesuffix("".join(suffix))
        return lambda: name.replace(UNKNOWN, UNKNOWN_NAME)
    if UNKNOWN in path:
        return None
    if run.name == "dirname":
        return lambda: os.path.dirname(path.rstrip("/")) or "."
    return (lambda: os.path.realpath(run.path(path))) if run.words[:-1] in ([], ["-f"], ["-m"], ["-e"]) else None


def _name(run: ProgramCall) -> Stream | None:
    return None if re.search("/|%[Dx]", "".join(run.words)) else lambda: UNKNOWN_NAME


_READERS = table(
    {
        "echo": _echo,
        "printf": _printf,
        "cat": lambda run: content(run, run.words),
        "pwd": lambda run: lambda: run.scope.folder,
        "which": lambda run: lambda: f"{UNKNOWN}/{Options(run.words).operand(0)}",
        "basename dirname realpath readlink": _part_of_path,
        "date whoami hostname uuidgen seq nproc": _name,
        "git": git.read,
        "gh": github.read,
        **files.READERS,
        **archives.READERS,
        **interpreters.READERS,
        **wrappers.READERS,
        **tasks.READERS,
    }
)
