"""Handlers for the builtin commands that change the shell's own state."""

import os
from collections.abc import Callable

from rollproof_runtime.guard.shell import programs
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import ProgramCall
from rollproof_runtime.guard.shell.scope import (
    UNKNOWN,
    WORD_BREAK,
    Scope,
    ShellOutcome,
    empty_stream,
    is_known,
    unknown_stream,
)

DECLARING_COMMANDS = ("declare", "typeset", "local", "readonly")
_ERREXIT = "-e"
"""A pseudo-variable that holds its own name while `set -e` is on."""
_FOLDER_STACK = "DIRSTACK"


def is_errexit_on(scope: Scope) -> bool:
    """Return whether `set -e` is known to be on."""
    return scope.get(_ERREXIT) == _ERREXIT


def _continue_with(scope: Scope) -> ShellOutcome:
    """Return the outcome of a command that leaves the same scope whether it succeeds or fails."""
    return ShellOutcome(scope, scope)


def _handle_cd(call: ProgramCall) -> ShellOutcome:
    """Handle cd, pushd and popd."""
    options = Options(call.args)
    scope = call.scope
    stack = scope.get_or_unknown(_FOLDER_STACK)
    if call.name == "popd":
        target, _, stack = stack.partition(WORD_BREAK)
    elif call.name == "pushd":
        target = options.operand(0, UNKNOWN)
        stack = scope.folder + WORD_BREAK + stack
    else:
        target = options.operand(0, scope.get_or_unknown("HOME"))
    if target == "-":
        target = scope.get_or_unknown("OLDPWD")
    folder = call.resolve_path(target or UNKNOWN)
    if UNKNOWN in folder:
        folder = UNKNOWN
    elif options.has("-P"):
        folder = os.path.realpath(folder)
    else:
        folder = os.path.normpath(folder)
    on_success = scope.with_variables({"PWD": folder, "OLDPWD": scope.folder, _FOLDER_STACK: stack})
    # If the folder may not exist, a command after `;` may run in the old folder.
    on_failure = None if call.is_folder(folder) else scope
    return ShellOutcome(on_success, on_failure, empty_stream)


def _handle_declare(call: ProgramCall) -> ShellOutcome:
    """Handle quoted assignments and bare names. The analyzer has already made the plain assignments."""
    options = Options(call.args)
    exports = call.name == "export" or options.has("-x")
    assignments = {}
    for operand in options.operands:
        name, equals, value = operand.partition("=")
        if exports:
            call.shell.exported.add(name)
        if equals:
            assignments[name] = value
    return _continue_with(call.scope.with_variables(assignments))


def _handle_unset(call: ProgramCall) -> ShellOutcome:
    return _continue_with(call.scope.with_variables(dict.fromkeys(Options(call.args).operands, "")))


def _handle_read(call: ProgramCall) -> ShellOutcome:
    options = Options(call.args, "-a -d -i -n -N -p -t -u" if call.name == "read" else "-d -n -O -s -u")
    names = [*options.operands, *options.values("-a"), "REPLY"]
    return _continue_with(call.scope.with_variables(dict.fromkeys(names, UNKNOWN)))


def _handle_printf(call: ProgramCall) -> ShellOutcome:
    if call.args[:1] == ["-v"]:
        return _continue_with(call.scope.with_variables(dict.fromkeys(call.args[1:2], UNKNOWN)))
    return ShellOutcome(call.scope, call.scope, programs.handle_call(call) or unknown_stream)


def _handle_set(call: ProgramCall) -> ShellOutcome:
    turns_off = any(word.startswith("+") for word in call.args)
    args = [f"-{word[1:]}" if word.startswith("+") else word for word in call.args]
    options = Options(args, "-o", stop_at_operand=True)
    scope = call.scope.with_arguments(options.operands) if options.operands else call.scope
    if options.has("-e") or "errexit" in options.values("-o"):
        scope = scope.with_variables({_ERREXIT: "" if turns_off else _ERREXIT})
    return _continue_with(scope)


def _handle_shift(call: ProgramCall) -> ShellOutcome:
    arguments = call.scope.get_or_unknown("@")
    remaining = UNKNOWN
    if is_known(arguments) and not call.args:
        _, _, remaining = arguments.partition(WORD_BREAK)
    return _continue_with(call.scope.with_variables({"@": remaining}))


def _handle_eval(call: ProgramCall) -> ShellOutcome:
    return call.shell.analyze_script(" ".join(call.args), call.scope, call.stdin)


def _handle_source(call: ProgramCall) -> ShellOutcome:
    """Analyze code that is sourced from a pipe. A sourced file counts as an unknown program."""
    if not call.args or not call.args[0].startswith("/dev/"):
        return _continue_with(call.scope)
    script = call.stdin() if call.args[0] == "/dev/stdin" else UNKNOWN
    return call.shell.analyze_script(script, call.scope, call.stdin)


def _handle_trap(call: ProgramCall) -> ShellOutcome:
    operands = Options(call.args).operands
    if len(operands) > 1:
        call.shell.analyze_script(operands[0], call.scope, call.stdin)
    return _continue_with(call.scope)


def _handle_command(call: ProgramCall) -> ShellOutcome:
    """Handle command, builtin and exec."""
    options = Options(call.args, "-a", stop_at_operand=True)
    if options.has("-v -V"):
        return ShellOutcome(call.scope, call.scope, lambda: f"{UNKNOWN}/{options.operand(0)}")
    return call.shell.analyze_program(options.operands, call.scope, call.stdin)


def _handle_exit(call: ProgramCall) -> ShellOutcome:
    return ShellOutcome(on_success=None, on_failure=None)


HANDLERS: dict[str, Callable[[ProgramCall], ShellOutcome]] = {
    **dict.fromkeys(("cd", "pushd", "popd"), _handle_cd),
    **dict.fromkeys((*DECLARING_COMMANDS, "export"), _handle_declare),
    **dict.fromkeys(("read", "mapfile", "readarray", "getopts"), _handle_read),
    **dict.fromkeys(("source", "."), _handle_source),
    **dict.fromkeys(("command", "builtin", "exec"), _handle_command),
    "unset": _handle_unset,
    "printf": _handle_printf,
    "set": _handle_set,
    "shift": _handle_shift,
    "eval": _handle_eval,
    "trap": _handle_trap,
    "exit": _handle_exit,
}
