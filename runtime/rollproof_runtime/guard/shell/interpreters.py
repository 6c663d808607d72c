"""Handlers for programs that take code from their command line or from stdin."""

import re

from rollproof_runtime.guard.shell import javascript, mentions_gate
from rollproof_runtime.guard.shell.files import record_in_place_edits
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, Stream, empty_stream, is_known, unknown_stream

_STDIN_NAMES = ("", "-", "/dev/stdin")
_SED_BRACKETS = r"\[\^?\]?(?>(?:\[:\w+:\]|[^\]\n]){0,200})\]"  # A delimiter inside brackets is plain text.
_SED_ADDRESS = (
    rf"(?:[\d{UNKNOWN}{UNKNOWN_NAME}]+|\$|/(?>(?:\\.|{_SED_BRACKETS}|[^/\\\n])*)/I?"
    r"|\\[|#%,@!:](?>(?:\\.|[^|#%,@!:\\\n])*).I?)"
)
# One sed command. `file` is the file that it writes, and `execute` or an "e" in `flags` runs a program.
_SED_COMMAND = (
    rf"[\s;{{}}]*+(?:{_SED_ADDRESS}(?:[,~]\+?{_SED_ADDRESS})?)?[\s!]*+"
    rf"(?:[sy](?P<delimiter>[^\n\\])(?>(?:\\[\s\S]|{_SED_BRACKETS}|(?!(?P=delimiter))[^\\])*)(?P=delimiter)"
    r"(?>(?:\\[\s\S]|(?!(?P=delimiter))[^\\])*)(?P=delimiter)(?P<flags>[gpiImMe\d]*+)"
    r"|[aicrR#](?>(?:\\\n|.)*)|[:btT][^;\n]*+|(?=[wWe])|[^\n])?(?:[wW]\s*(?P<file>.+)|(?P<execute>e.*))?"
)
# Perl code that only substitutes, transliterates and prints.
_HARMLESS_PERL = (
    r"(?:\s*(?:(?:s|y|tr)([/|#,])(?:(?>(?:\\.|(?!\1)[^\\@{])*)\1){2}[gimsxdr]*"
    r"|print(?: \$(?:\w+|F\[\d+\]))?(?: (?:if|unless) /(?>(?:\\.|[^/\\@{])*)/i?)?)\s*;?)+"
)
_AWK_STRING_OR_REGEX = r'"(?>(?:\\.|[^"\\\n])*)"|(?<![\w)\]])(?<![\w)\]] )/(?>(?:\\.|[^/\\\n])+)/'
_AWK_PIPE_TO_LITERAL = r'(?<!\|)\| *"(\d+)"(?= *(?:[;}\n]|$))'
# For each of the other interpreters, the options whose value is code.
_CODE_OPTIONS = {
    "node": "-e -p --eval --print",
    "bun": "-e -p --eval --print",
    "tsx": "-e -p --eval --print",
    "php": "-r",
    "lua": "-e",
    "Rscript": "-e",
    "pwsh": "-c",
    "fish": "-c --command",
}
_OTHER_VALUE_OPTIONS = {"node": "-r --require --import --input-type", "php": "-d -c", "lua": "-l"}


def _handle_shell(call: ProgramCall) -> Stream | None:
    args = ["-o" if word in ("+o", "+O") else word for word in call.args]
    options = Options(args, "-o -O --rcfile --init-file", stop_at_operand=True)
    if options.has("-n"):
        return None
    if options.has("-c"):
        return call.analyze_child_shell(options.operand(0), options.operands[1:])
    if options.has("-s") or options.operand(0) in _STDIN_NAMES:
        script = call.stdin()
        call.stdin = empty_stream  # The shell has consumed its input.
        script_args = options.operands if options.has("-s") else options.operands[1:]
        return call.analyze_child_shell(script, [call.name, *script_args])
    if options.operand(0).startswith("/dev/fd/"):
        call.record_undecided(f"{call.name} runs another command's output")
    return None


def _handle_python(call: ProgramCall) -> Stream | None:
    for index, word in enumerate(call.args):
        # -c and -m end Python's own options.
        if match := re.fullmatch(r"(?s)-[bBdEiIOPqsSuv]*(?P<option>[cm])(?P<value>.*)", word):
            rest = call.args[index + 1 :]
            if match["value"]:
                rest.insert(0, match["value"])
            if match["option"] == "m":
                return call.analyze_child(rest)
            _check_python_code(call, rest[0] if rest else "")
            return None
        is_option_value = index > 0 and call.args[index - 1] in ("-W", "-X")
        if not word.startswith("-") and not is_option_value:  # The word names the script.
            if word in _STDIN_NAMES:
                _check_python_code(call, call.stdin())
            return None
        if word == "-":
            break
    if not Options(call.args).has("-V -h"):
        _check_python_code(call, call.stdin())
    return None


def _check_python_code(call: ProgramCall, code: str) -> None:
    if call.shell.checks_files or mentions_gate(code):
        from rollproof_runtime.guard.shell import python

        if UNKNOWN in code or not python.is_read_only(code):
            _record_inline_code(call, code)


def _record_inline_code(call: ProgramCall, code: str = "") -> None:
    """Record code that may write. A gated command in the code counts only if the code can start a program."""
    can_start_program = re.search(r"\b(subprocess|child_process|system|popen|qx)\b", code)
    call.record_undecided(f"{call.name} runs inline code that may write", code if can_start_program else "")


def _handle_perl_or_ruby(call: ProgramCall) -> None:
    value_options = "-e -E -I -r" if call.name == "ruby" else "-e -E -I"
    options = Options(call.args, value_options, attached_options="-i -M -m -F -C -x", stop_at_operand=True)
    code_lines = options.values("-e -E")
    if options.has("-i"):  # Without inline code, the first operand is the script's file.
        record_in_place_edits(call, options.operands if code_lines else options.operands[1:])
    reads_code_from_stdin = options.operand(0) in _STDIN_NAMES and not options.has("-v -V -h")
    if (code_lines or reads_code_from_stdin) and not re.fullmatch(_HARMLESS_PERL, ";".join(code_lines)):
        _record_inline_code(call, "\n".join(code_lines) or call.stdin())


def _handle_other_interpreter(call: ProgramCall) -> None:
    name = call.name.rstrip("0123456789.")
    code_options = _CODE_OPTIONS[name]
    options = Options(call.args, f"{code_options} {_OTHER_VALUE_OPTIONS.get(name, '')}", stop_at_operand=True)
    if options.has(code_options):
        # The operands count as code too, because in `node -pe CODE` the value of -p is "e".
        code = "\n".join(options.values(code_options) + options.operands)
    elif options.operand(0) in _STDIN_NAMES and not options.has("-v -h --test --run"):
        code = call.stdin()
    else:
        return
    if call.name != "node" or UNKNOWN in code or not javascript.is_read_only(code):
        _record_inline_code(call, code)


def _split_script_and_files(options: Options, script_options: str, file_options: str) -> tuple[str, list[str]]:
    """Return the inline script and the input files of sed or awk. Without an option, the script is an operand."""
    if options.has(f"{script_options} {file_options}"):
        return "\n".join(options.values(script_options)), options.operands
    return options.operand(0), options.operands[1:]


def _handle_sed(call: ProgramCall) -> None:
    options = Options(_drop_bsd_backup_suffix(call.args), "-e -f -l --expression --file", attached_options="-i -I")
    script, files = _split_script_and_files(options, "-e --expression", "-f --file")
    if options.has("-i -I --in-place"):
        record_in_place_edits(call, files)
        if backup_suffix := options.value("-i -I --in-place"):
            call.record_writes(*(name + backup_suffix for name in files))
    if "w" in script.lower() or "e" in script:  # Only then is the large pattern worth compiling.
        for command in re.finditer(_SED_COMMAND, script):
            call.record_writes(command["file"] or "")
            if command["execute"] or "e" in (command["flags"] or ""):
                _record_inline_code(call)


def _drop_bsd_backup_suffix(args: list[str]) -> list[str]:
    """Remove the backup suffix that BSD's sed takes as a separate word after -i."""
    if "-i" not in args:
        return args
    position = args.index("-i") + 1
    if position < len(args) and args[position] in ("", ".bak", ".orig"):
        return args[:position] + args[position + 1 :]
    return args


def _handle_awk(call: ProgramCall) -> None:
    options = Options(call.args, "-F -v -f -i -e --include --file --assign --source", stop_at_operand=True)
    script, operands = _split_script_and_files(options, "-e --source", "-f --file")
    if "inplace" in options.values("-i --include"):
        record_in_place_edits(call, [word for word in operands if not re.match(r"\w+=", word)])
    code, literals = _extract_awk_literals(script)
    for index in re.findall(_AWK_PIPE_TO_LITERAL, code):
        ProgramCall(call.shell, call.name, [], call.scope, unknown_stream).analyze_child_shell(literals[int(index)])
    if re.search(r"\bsystem *\(|(?<!\|)\|(?!\|)", re.sub(_AWK_PIPE_TO_LITERAL, "", code)):
        _record_inline_code(call, script)
    for statement in re.findall(r"\bprintf?\b[^;}\n]*", code):
        # Inside parentheses, > is a comparison and not a redirection.
        if redirection := re.search(r'>>? *(?:"(?P<index>\d+)" *$)?', _collapse_parentheses(statement)):
            name = literals[int(redirection["index"])] if redirection["index"] else UNKNOWN
            call.record_writes(name if is_known(name) else UNKNOWN)


def _extract_awk_literals(script: str) -> tuple[str, list[str]]:
    """Replace each string and regular expression with its quoted index. Return that code, and the literals."""
    literals: list[str] = []

    def replace_with_index(match: re.Match[str]) -> str:
        literals.append(match[0][1:-1])
        return f'"{len(literals) - 1}"'

    return re.sub(_AWK_STRING_OR_REGEX, replace_with_index, script), literals


def _collapse_parentheses(code: str) -> str:
    while True:
        code, count = re.subn(r"\([^()]*\)", "_", code)
        if not count:
            return code


HANDLERS: dict[str, Handler] = {
    "sh bash zsh dash ksh ash": _handle_shell,
    "python pypy": _handle_python,
    "perl ruby": _handle_perl_or_ruby,
    " ".join(_CODE_OPTIONS): _handle_other_interpreter,
    "sed gsed": _handle_sed,
    "awk gawk mawk nawk": _handle_awk,
}
