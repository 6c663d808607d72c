"""The registry of programs that the guard knows, and the handlers of those that only print.

The guard has no objection to a program that is not registered.
"""

import os
import re
from itertools import takewhile, zip_longest

from rollproof_runtime.guard.shell import archives, files, find, git, github, interpreters, tasks, wrappers
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, Stream, is_known, unknown_stream


def handle_call(call: ProgramCall) -> Stream | None:
    """Record what a program would do, and return its output if that is known."""
    if not is_known(call.name):
        call.record_undecided("the name of a program, or a whole command, is computed", " ".join(call.args))
        return None
    handler = _HANDLER_BY_NAME.get(call.name) or _HANDLER_BY_NAME.get(call.name.rstrip("0123456789."))
    if handler is None or call.args in (["--help"], ["--version"]):
        return None
    return handler(call)


def stream_files(names: list[str], stdin: Stream) -> Stream:
    """Return the content of input files. The content is known only if the input is stdin."""
    return stdin if names in ([], ["-"], ["/dev/stdin"]) else unknown_stream


def _handle_echo(call: ProgramCall) -> Stream:
    flag_words = list(takewhile(lambda word: re.fullmatch("-[neE]+", word), call.args))
    flags = "".join(flag_words)
    text = " ".join(call.args[len(flag_words) :])
    if "e" in flags:
        text = _expand_escapes(text)
    if "n" not in flags:
        text += "\n"
    return lambda: text


def _handle_printf(call: ProgramCall) -> Stream | None:
    """Return the output if the format has no conversion but %s."""
    template, *values = call.args or [""]
    literals = _expand_escapes(template).split("%s")
    if "%" in "".join(literals) or template.startswith("-"):
        return None
    return lambda: _fill_format(literals, values)


def _fill_format(literals: list[str], values: list[str]) -> str:
    """Put the values between the literal parts. Like printf, repeat the format until the values are used up."""
    slots = len(literals) - 1
    if not slots or not values:
        return "".join(literals)
    pieces = []
    for start in range(0, len(values), slots):
        for literal, value in zip_longest(literals, values[start : start + slots], fillvalue=""):
            pieces += [literal, value]
    return "".join(pieces)


def _expand_escapes(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t").replace("\\0", "\0")


def _handle_cat(call: ProgramCall) -> Stream:
    return stream_files(call.args, call.stdin)


def _handle_pwd(call: ProgramCall) -> Stream:
    return lambda: call.scope.folder


def _handle_which(call: ProgramCall) -> Stream:
    return lambda: f"{UNKNOWN}/{Options(call.args).operand(0)}"


def _handle_path_printer(call: ProgramCall) -> Stream | None:
    """Handle basename, dirname, realpath and readlink."""
    path, *suffix = Options(call.args).operands or [UNKNOWN]
    if call.name == "basename":
        name = os.path.basename(path.rstrip("/")).removesuffix("".join(suffix))
        return lambda: name.replace(UNKNOWN, UNKNOWN_NAME)
    if UNKNOWN in path:
        return None
    if call.name == "dirname":
        return lambda: os.path.dirname(path.rstrip("/")) or "."
    if call.args[:-1] in ([], ["-f"], ["-m"], ["-e"]):
        return lambda: os.path.realpath(call.resolve_path(path))
    return None


def _handle_name_printer(call: ProgramCall) -> Stream | None:
    """Handle a program such as `date`, whose output has no slash unless its arguments ask for one."""
    if re.search("/|%[Dx]", "".join(call.args)):
        return None
    return lambda: UNKNOWN_NAME


# Here and in each module's HANDLERS, a key lists the names of the programs that share a handler.
_HANDLERS: dict[str, Handler] = {
    "echo": _handle_echo,
    "printf": _handle_printf,
    "cat": _handle_cat,
    "pwd": _handle_pwd,
    "which": _handle_which,
    "basename dirname realpath readlink": _handle_path_printer,
    "date whoami hostname uuidgen seq nproc": _handle_name_printer,
    "find": find.handle_find,
    "git": git.handle_git,
    "gh": github.handle_gh,
    **files.HANDLERS,
    **archives.HANDLERS,
    **interpreters.HANDLERS,
    **wrappers.HANDLERS,
    **tasks.HANDLERS,
}
_HANDLER_BY_NAME = {name: handler for names, handler in _HANDLERS.items() for name in names.split()}
