"""The commands that change the shell itself."""

import os
from collections.abc import Callable

from rollproof_runtime.guard.shell import programs
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, WORD_BREAK, Scope, ShellOutcome, is_known, unknown_stream

DECLARING = ("declare", "typeset", "local", "readonly")
STOPS = "-e"
"""A variable that holds its own name under `set -e`."""
_STACK = "DIRSTACK"


def _leaving(scope: Scope) -> ShellOutcome:
    return ShellOutcome(scope, scope)


def _cd(run: ProgramCall) -> ShellOutcome:
    options, scope = Options(run.words), run.scope
    target = options.operand(0, scope.get("HOME") or UNKNOWN)
    stack = scope.get(_STACK) or UNKNOWN
    if run.name == "popd":
        target, _, stack = stack.partition(WORD_BREAK)
    elif run.name == "pushd":
        target, stack = options.operand(0, UNKNOWN), scope.folder + WORD_BREAK + stack
    if target == "-":
        target = scope.get("OLDPWD") or UNKNOWN
    folder = run.path(target or UNKNOWN)
    folder = UNKNOWN if UNKNOWN in folder else (os.path.realpath if options.has("-P") else os.path.normpath)(folder)
    moved = scope.having({"PWD": folder, "OLDPWD": scope.folder, _STACK: stack})
    # If it may fail, what follows a mere `;` may run where it stood.
    return ShellOutcome(moved, None if run.is_folder(folder) else scope, str)


def _declare(run: ProgramCall) -> ShellOutcome:
    """Plain assignments have been made already. These are quoted ones, and bare names."""
    options = Options(run.words)
    pairs = [word.partition("=") for word in options.operands]
    if run.name == "export" or options.has("-x"):
        run.shell.exported.update(name for name, _, _ in pairs)
    return _leaving(run.scope.having({name: value for name, equals, value in pairs if equals}))


def _unset(run: ProgramCall) -> ShellOutcome:
    return _leaving(run.scope.having(dict.fromkeys(Options(run.words).operands, "")))


def _read(run: ProgramCall) -> ShellOutcome:
    options = Options(run.words, "-a -d -i -n -N -p -t -u" if run.name == "read" else "-d -n -O -s -u")
    return _leaving(run.scope.having(dict.fromkeys([*options.operands, *options.values("-a"), "REPLY"], UNKNOWN)))


def _printf(run: ProgramCall) -> ShellOutcome:
    if run.words[:1] == ["-v"]:
        return _leaving(run.scope.having(dict.fromkeys(run.words[1:2], UNKNOWN)))
    return ShellOutcome(run.scope, run.scope, programs.read(run) or unknown_stream)


def _set(run: ProgramCall) -> ShellOutcome:
    options = Options([word.replace("+", "-", 1) if word[:1] == "+" else word for word in run.words], "-o", stops=True)
    scope = run.scope.with_arguments(options.operands) if options.operands else run.scope
    if options.has("-e") or "errexit" in options.values("-o"):
        scope = scope.having({STOPS: "" if any(word[:1] == "+" for word in run.words) else STOPS})
    return _leaving(scope)


def _shift(run: ProgramCall) -> ShellOutcome:
    arguments = run.scope.get("@") or UNKNOWN
    known = is_known(arguments) and not run.words
    return _leaving(run.scope.having({"@": arguments.partition(WORD_BREAK)[2] if known else UNKNOWN}))


def _eval(run: ProgramCall) -> ShellOutcome:
    return run.shell.script(" ".join(run.words), run.scope, run.stdin)


def _source(run: ProgramCall) -> ShellOutcome:
    """A file is an unknown program. A pipe is code."""
    if run.words and run.words[0].startswith("/dev/"):
        return run.shell.script(run.stdin() if run.words[0] == "/dev/stdin" else UNKNOWN, run.scope, run.stdin)
    return _leaving(run.scope)


def _trap(run: ProgramCall) -> ShellOutcome:
    operands = Options(run.words).operands
    if len(operands) > 1:
        run.shell.script(operands[0], run.scope, run.stdin)
    return _leaving(run.scope)


def _command(run: ProgramCall) -> ShellOutcome:
    options = Options(run.words, "-a", stops=True)
    if options.has("-v -V"):
        return ShellOutcome(run.scope, run.scope, lambda: f"{UNKNOWN}/{options.operand(0)}")
    return run.shell.program(options.operands, run.scope, run.stdin)


READERS: dict[str, Callable[[ProgramCall], ShellOutcome]] = {
    **dict.fromkeys(("cd", "pushd", "popd"), _cd),
    **dict.fromkeys((*DECLARING, "export"), _declare),
    **dict.fromkeys(("read", "mapfile", "readarray", "getopts"), _read),
    **dict.fromkeys(("source", "."), _source),
    **dict.fromkeys(("command", "builtin", "exec"), _command),
    "unset": _unset,
    "printf": _printf,
    "set": _set,
    "shift": _shift,
    "eval": _eval,
    "trap": _trap,
    "exit": lambda run: ShellOutcome(None, None),
}
