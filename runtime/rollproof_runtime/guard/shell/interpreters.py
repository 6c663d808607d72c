"""Programs that take code on their command line or their input."""

import re

from rollproof_runtime.guard.shell import javascript, mentions_gate
from rollproof_runtime.guard.shell.files import edits_in_place
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, Stream, is_known, unknown_stream

_FROM_INPUT = ("", "-", "/dev/stdin")
_BRACKETS = r"\[\^?\]?(?>(?:\[:\w+:\]|[^\]\n]){0,200})\]"  # A delimiter in them is plain text.
_SED_ADDRESS = rf"(?:[\d{UNKNOWN}{UNKNOWN_NAME}]+|\$|/(?>(?:\\.|{_BRACKETS}|[^/\\\n])*)/I?|\\[|#%,@!:](?>(?:\\.|[^|#%,@!:\\\n])*).I?)"
_SED_COMMAND = (
    rf"[\s;{{}}]*+(?:{_SED_ADDRESS}(?:[,~]\+?{_SED_ADDRESS})?)?[\s!]*+"
    rf"(?:[sy](?P<cut>[^\n\\])(?>(?:\\[\s\S]|{_BRACKETS}|(?!(?P=cut))[^\\])*)(?P=cut)"
    r"(?>(?:\\[\s\S]|(?!(?P=cut))[^\\])*)(?P=cut)(?P<flags>[gpiImMe\d]*+)"
    r"|[aicrR#](?>(?:\\\n|.)*)|[:btT][^;\n]*+|(?=[wWe])|[^\n])?(?:[wW]\s*(?P<file>.+)|(?P<runs>e.*))?"
)
_PLAIN_PERL = (
    r"(?:\s*(?:(?:s|y|tr)([/|#,])(?:(?>(?:\\.|(?!\1)[^\\@{])*)\1){2}[gimsxdr]*"
    r"|print(?: \$(?:\w+|F\[\d+\]))?(?: (?:if|unless) /(?>(?:\\.|[^/\\@{])*)/i?)?)\s*;?)+"
)
# The options that carry code, and the others that take a value.
_INLINE = {
    "node": ("-e -p --eval --print", "-r --require --import --input-type"),
    "bun": ("-e -p --eval --print", ""),
    "tsx": ("-e -p --eval --print", ""),
    "php": ("-r", "-d -c"),
    "lua": ("-e", "-l"),
    "Rscript": ("-e", ""),
    "pwsh": ("-c", ""),
    "fish": ("-c --command", ""),
}


def _shell(run: ProgramCall) -> Stream | None:
    words = ["-o" if word in ("+o", "+O") else word for word in run.words]
    options = Options(words, "-o -O --rcfile --init-file", stops=True)
    if options.has("-n"):
        return None
    if options.has("-c"):
        return run.starts_shell(options.operand(0), options.operands[1:])
    if options.has("-s") or options.operand(0) in _FROM_INPUT:
        script, run.stdin = run.stdin(), str
        return run.starts_shell(script, [run.name, *options.operands[not options.has("-s") :]])
    if options.operand(0).startswith("/dev/fd/"):
        run.cannot_tell(f"{run.name} runs another command's output")
    return None


def _python(run: ProgramCall) -> Stream | None:
    for index, word in enumerate(run.words):  # -c and -m end the options.
        if found := re.fullmatch(r"(?s)-[bBdEiIOPqsSuv]*([cm])(.*)", word):
            given = [found[2]] * bool(found[2]) + run.words[index + 1 :]
            if found[1] == "m":
                return run.starts(given)
            return _python_code(run, "".join(given[:1]))
        if not word.startswith("-") and run.words[index - 1 : index] not in (["-W"], ["-X"]):
            return _python_code(run, run.stdin()) if word in _FROM_INPUT else None
        if word == "-":
            break
    return None if Options(run.words).has("-V -h") else _python_code(run, run.stdin())


def _python_code(run: ProgramCall, code: str) -> Stream | None:
    if run.shell.with_files or mentions_gate(code):
        from rollproof_runtime.guard.shell import python

        if UNKNOWN in code or not python.only_reads(code):
            _inline(run, code)
    return None


def _inline(run: ProgramCall, code: str = "") -> None:
    """Code that names a gated command matters to an agent that may write only if it can start a program."""
    starts = re.search(r"\b(subprocess|child_process|system|popen|qx)\b", code)
    run.cannot_tell(f"{run.name} runs inline code that may write", code if starts else "")


def _perl(run: ProgramCall) -> None:
    """And ruby, which has its options."""
    options = Options(run.words, "-e -E -I" + " -r" * (run.name == "ruby"), attached="-i -M -m -F -C -x", stops=True)
    code = options.values("-e -E")
    if options.has("-i"):
        edits_in_place(run, options.operands[not code :])
    is_inline = code or (options.operand(0) in _FROM_INPUT and not options.has("-v -V -h"))
    if is_inline and not re.fullmatch(_PLAIN_PERL, ";".join(code)):
        _inline(run, "\n".join(code) or run.stdin())


def _other(run: ProgramCall) -> None:
    inline, valued = _INLINE[run.name.partition("@")[0].rstrip("0123456789.")]
    options = Options(run.words, f"{inline} {valued}", stops=True)
    if options.has(inline) or (options.operand(0) in _FROM_INPUT and not options.has("-v -h --test --run")):
        # In `node -pe CODE`, -p takes the e.
        code = "\n".join(options.values(inline) + options.operands) if options.has(inline) else run.stdin()
        if run.name != "node" or UNKNOWN in code or not javascript.only_reads(code):
            _inline(run, code)


def _sed(run: ProgramCall) -> None:
    words = run.words
    if "-i" in words and words[(after := words.index("-i") + 1) : after + 1] in ([""], [".bak"], [".orig"]):
        words = words[:after] + words[after + 1 :]  # BSD's sed takes the suffix as a word.
    options = Options(words, "-e -f -l --expression --file", attached="-i -I")
    own = int(not options.has("-e -f --expression --file"))
    if options.has("-i -I --in-place"):
        edits_in_place(run, options.operands[own:])
        if suffix := options.value("-i -I --in-place"):
            run.writes(*(name + suffix for name in options.operands[own:]))
    script = "\n".join(options.values("-e --expression") + options.operands[:own])
    if "w" in script.lower() or "e" in script:
        for command in re.finditer(_SED_COMMAND, script):
            run.writes(command["file"] or "")
            if command["runs"] or "e" in (command["flags"] or ""):
                _inline(run)


def _awk(run: ProgramCall) -> None:
    options = Options(run.words, "-F -v -f -i -e --include --file --assign --source", stops=True)
    own = int(not options.has("-f -e --file --source"))
    if "inplace" in options.values("-i --include"):
        edits_in_place(run, [word for word in options.operands[own:] if not re.match(r"\w+=", word)])
    program = "\n".join(options.values("-e --source") + options.operands[:own])
    texts: list[str] = []

    def numbered(found: re.Match[str]) -> str:
        texts.append(found[0][1:-1])
        return f'"{len(texts) - 1}"'

    code = re.sub(r'"(?>(?:\\.|[^"\\\n])*)"|(?<![\w)\]])(?<![\w)\]] )/(?>(?:\\.|[^/\\\n])+)/', numbered, program)
    piped = r'(?<!\|)\| *"(\d+)"(?= *(?:[;}\n]|$))'
    for number in re.findall(piped, code):
        ProgramCall(run.shell, run.name, [], run.scope, unknown_stream).starts_shell(texts[int(number)])
    if re.search(r"\bsystem *\(|(?<!\|)\|(?!\|)", re.sub(piped, "", code)):
        _inline(run, program)
    for statement in re.findall(r"\bprintf?\b[^;}\n]*", code):
        while (outer := re.sub(r"\([^()]*\)", "_", statement)) != statement:  # In brackets, > compares.
            statement = outer
        if found := re.search(r'>>? *(?:"(\d+)" *$)?', statement):
            name = texts[int(found[1])] if found[1] else UNKNOWN
            run.writes(name if is_known(name) else UNKNOWN)


READERS: dict[str, Handler] = {
    "sh bash zsh dash ksh ash": _shell,
    "python pypy": _python,
    "perl ruby": _perl,
    " ".join(_INLINE): _other,
    "sed gsed": _sed,
    "awk gawk mawk nawk": _awk,
}
