"""Handlers for programs that run another program."""

import re
from collections.abc import Callable

from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, Stream, empty_stream

MAX_ITEMS = 5000
"""The most paths or input items for which a command of find or xargs is analyzed."""
_XARGS_VALUE_OPTIONS = "-a -d -E -I -j -L -n -P -s --arg-file --delimiter --max-args --max-procs --jobs"
_PACKAGE_FOLDER_OPTIONS = "-C --directory --dir --cwd"
_PACKAGE_VALUE_OPTIONS = (
    f"{_PACKAGE_FOLDER_OPTIONS} -p -w -n --package --with --from --python --project --extra --group --spec --filter"
)


def _make_wrapper_handler(
    value_options: str = "",
    *,
    own_operands: int = 0,
    folder_options: str = "",
    output_options: str = "",
    script_options: str = "",
) -> Handler:
    """Return the handler for a program that runs the command in its operands.

    `own_operands` counts the operands before the command. The last three parameters name the options that give a
    working folder, an output file and a shell script.
    """

    def handle_wrapper(call: ProgramCall) -> Stream:
        all_value_options = f"{value_options} {folder_options} {output_options} {script_options}"
        options = Options(call.args, all_value_options, stop_at_operand=True)
        call.record_writes(*options.values(output_options))
        call = call.in_folder(options.value(folder_options))
        argv = options.operands[own_operands:]
        if options.has(script_options):
            return call.analyze_child_shell(" ".join([options.value(script_options), *map(_quote, argv)]))
        if argv[:1] == ["-c"]:  # flock takes -c after its lock file.
            return call.analyze_child_shell(argv[1] if len(argv) > 1 else "")
        return _analyze_with_assignments(call, argv)

    return handle_wrapper


def _analyze_with_assignments(call: ProgramCall, argv: list[str]) -> Stream:
    """Analyze a command that may start with NAME=VALUE words or "-", as `env` allows."""
    for position, word in enumerate(argv):
        if assignment := re.fullmatch(r"(?s)(\w+)=(.*)", word):
            name, value = assignment.groups()
            call.shell.exported.add(name)
            call = call.with_variables({name: value})
        elif word != "-":
            return call.analyze_child(argv[position:])
    return call.analyze_child([])


def _quote(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"


def _handle_script_or_su(call: ProgramCall) -> Stream:
    options = Options(call.args, "-c --command")
    if call.name == "script":
        call.record_writes(options.operand(0, "typescript"))
    scripts = options.values("-c --command")
    return call.analyze_child_shell(scripts[0]) if scripts else call.analyze_child(options.operands[1:])


def _handle_watch(call: ProgramCall) -> Stream:
    return call.analyze_child_shell(" ".join(Options(call.args, "-n --interval", stop_at_operand=True).operands))


def _handle_package_manager(call: ProgramCall) -> Stream | None:
    """Handle a command such as `uv run`. A package's own scripts, such as `npm test`, count as unknown programs."""
    options = Options(call.args, _PACKAGE_VALUE_OPTIONS, stop_at_operand=True)
    call = call.in_folder(options.value(_PACKAGE_FOLDER_OPTIONS))
    words = options.operands[1:] if options.operand(0) == "tool" else options.operands
    running_verbs = ("exec", "dlx", "x") if call.name in ("npm", "pnpm", "yarn", "bundle") else ("run",)
    if words and words[0] in running_verbs:
        call.args = words[1:]
        return _handle_package_runner(call)
    if call.name in ("pnpm", "yarn") and words[:1] == ["dev-loops"]:
        return call.analyze_child(words)
    return None


def analyze_for_items(
    call: ProgramCall, list_items: Callable[[], list[str]], analyze: Callable[[list[str]], None]
) -> None:
    """Analyze a command that find or xargs runs on a list of items.

    Most such commands only read, so the items are listed only if the command has an effect on an unknown item.
    """
    acts_before = len(call.shell.acts)
    analyze([UNKNOWN])
    if len(call.shell.acts) == acts_before:
        return
    items = list_items()
    if len(items) <= MAX_ITEMS:
        del call.shell.acts[acts_before:]
        analyze(items)


def _handle_xargs_or_parallel(call: ProgramCall) -> None:
    options = Options(call.args, _XARGS_VALUE_OPTIONS, attached_options="-i -e -l", stop_at_operand=True)
    argv = options.operands
    inline_items = []
    if ":::" in argv:
        inline_items = argv[argv.index(":::") + 1 :]
        argv = argv[: argv.index(":::")]
    placeholder = options.value("-I -i --replace")
    if not placeholder and (options.has("-i --replace") or call.name == "parallel"):
        placeholder = "{}"
    item_input = call.stdin
    call.stdin = empty_stream  # The commands do not inherit the input.

    def list_items() -> list[str]:
        if inline_items:
            return inline_items
        if options.has("-a --arg-file -d --delimiter"):
            return [UNKNOWN]
        if options.has("-0 --null"):
            return [item for item in item_input().split("\0") if item]
        if placeholder:
            return [item for item in item_input().split("\n") if item]
        return item_input().split()

    def analyze(items: list[str]) -> None:
        if call.name == "parallel":
            for item in items:
                call.analyze_child_shell(_build_parallel_script(argv, placeholder, item))
        elif placeholder:
            for item in items:
                call.analyze_child([word.replace(placeholder, item) for word in argv])
        elif options.value("-n -L --max-args") == "1":
            for item in items:
                call.analyze_child([*argv, item])
        elif argv:
            call.analyze_child(argv + items)

    analyze_for_items(call, list_items, analyze)


def _build_parallel_script(argv: list[str], placeholder: str, item: str) -> str:
    """Return the script that parallel runs for one item. Without a command, the item itself is the script."""
    if not argv:
        return item
    script = " ".join(argv)
    if placeholder not in "".join(argv):
        script += " {}"
    return script.replace(placeholder, _quote(item))


_handle_package_runner = _make_wrapper_handler(
    _PACKAGE_VALUE_OPTIONS, folder_options=_PACKAGE_FOLDER_OPTIONS, script_options="-c --call"
)
HANDLERS: dict[str, Handler] = {
    "env": _make_wrapper_handler("-u --unset", folder_options="-C --chdir", script_options="-S --split-string"),
    "sudo doas": _make_wrapper_handler("-u -g -h -p -C -T -U --user --group", folder_options="-D --chdir"),
    "timeout gtimeout": _make_wrapper_handler("-s -k --signal --kill-after", own_operands=1),
    "time": _make_wrapper_handler("-f --format", output_options="-o --output"),
    "nice ionice": _make_wrapper_handler("-n -c --adjustment"),
    "stdbuf": _make_wrapper_handler("-i -o -e"),
    "strace": _make_wrapper_handler("-e -p -s", output_options="-o"),
    "flock taskset chrt": _make_wrapper_handler("-w -E --timeout", own_operands=1),
    "nohup setsid busybox unbuffer chronic caffeinate cross-env": _make_wrapper_handler(),
    "npx bunx pnpx uvx": _handle_package_runner,
    "npm pnpm yarn bundle uv poetry pipx pdm pipenv hatch conda": _handle_package_manager,
    "script su": _handle_script_or_su,
    "watch": _handle_watch,
    "xargs parallel": _handle_xargs_or_parallel,
}
