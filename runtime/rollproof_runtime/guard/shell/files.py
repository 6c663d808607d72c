"""Handlers for programs that create, change, move and remove files."""

import os
import re
from functools import partial

from rollproof_runtime.guard import hosts
from rollproof_runtime.guard.acts import Replace, Write, WriteInFolder
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, Stream

_CP_VALUE_OPTIONS = "-t -S --target-directory --suffix"
_VALUE_OPTIONS_BY_COPIER = {
    "install": f"{_CP_VALUE_OPTIONS} -m -o -g --mode --owner --group",
    "rsync": "-e -f --rsh --filter --exclude --include --exclude-from --include-from --files-from --chmod",
    "scp": "-i -P -o -F -J -c -l",
}


class _Formatter:
    """The options that decide whether a code formatter rewrites its files."""

    def __init__(self, *, writes_with: str = "", checks_with: str = "", value_options: str = "") -> None:
        self.writes_with = writes_with
        """The options that make the formatter write. Empty if it writes by default."""
        self.checks_with = checks_with
        """The options that keep the formatter from writing."""
        self.value_options = value_options


_FORMATTERS = {
    "black": _Formatter(
        checks_with="--check --diff -c --code", value_options="-l -t --line-length --target-version --config --exclude"
    ),
    "isort": _Formatter(checks_with="-c --check --check-only --diff", value_options="--profile -l"),
    "rustfmt": _Formatter(checks_with="--check", value_options="--edition --config"),
    "ruff format": _Formatter(checks_with="--check --diff", value_options="--config --line-length --exclude"),
    "ruff check": _Formatter(
        writes_with="--fix --fix-only",
        checks_with="--diff",
        value_options="--config --select --ignore --exclude --output-format",
    ),
    "cargo fmt": _Formatter(checks_with="--check", value_options="-p --package"),
    "prettier": _Formatter(writes_with="-w --write", value_options="--config --ignore-path --log-level"),
    "eslint": _Formatter(writes_with="--fix", value_options="-c --config --ext --rule --max-warnings"),
    "gofmt": _Formatter(writes_with="-w", value_options="-r"),
    "clang-format": _Formatter(writes_with="-i", checks_with="-n --dry-run"),
}


def record_in_place_edits(call: ProgramCall, names: list[str]) -> None:
    """Record edits of files. A link counts twice: some programs write through it, and others replace it."""
    call.record_writes(*names)
    call.record_writes(*(name for name in names if _is_link(call, name)), kind=Replace)


def _write_operands(call: ProgramCall, value_options: str) -> None:
    """Handle a program that writes to each of its operands."""
    call.record_writes(*Options(call.args, value_options).operands)


def _write_output_option(call: ProgramCall, output_options: str, value_options: str = "") -> None:
    """Handle a program that writes only to a file that an option names."""
    call.record_writes(*Options(call.args, f"{output_options} {value_options}").values(output_options))


def _write_second_operand(call: ProgramCall, value_options: str) -> None:
    """Handle a program whose operands are an input file and an optional output file."""
    output = Options(call.args, value_options).operand(1)
    if output != "-":
        call.record_writes(output)


def _handle_remove(call: ProgramCall) -> None:
    options = Options(call.args)
    call.may_fail = not (options.has("-f --force") and options.has("-r -R --recursive"))
    call.record_writes(*options.operands, kind=Replace)


def _handle_tee(call: ProgramCall) -> Stream:
    call.record_writes(*Options(call.args).operands)
    return call.stdin


def _handle_mkdir(call: ProgramCall, value_options: str = "-m --mode") -> None:
    options = Options(call.args, value_options)
    call.may_fail = not options.has("-p --parents") and any(map(call.is_folder, options.operands))
    for name in options.operands:
        if not call.is_folder(name):
            call.record_writes(name, kind=WriteInFolder)
            call.remember_folder(name)


def _handle_mktemp(call: ProgramCall) -> Stream:
    options = Options(call.args, "-p --suffix")
    template = options.operand(0)
    folder = options.value("-p --tmpdir")
    if not folder and (not template or options.has("-t --tmpdir")):
        folder = call.scope.get("TMPDIR") or "/tmp"
    path = os.path.join(folder, re.sub("XXX+", UNKNOWN_NAME, template or "tmp.XXX") + options.value("--suffix"))
    if not options.has("-u --dry-run"):
        call.record_writes(path)
    if options.has("-d --directory"):
        call.remember_folder(path)
    return lambda: path


def _handle_permissions(call: ProgramCall) -> None:
    # The mode in `chmod -x` looks like an option.
    options = Options([word.lstrip("-") if re.fullmatch("-[rwxXst]+", word) else word for word in call.args])
    targets = options.operands if options.has("--reference") else options.operands[1:]
    for name in targets:
        if options.has("-R --recursive") and call.is_folder(name):
            call.record_writes(os.path.join(name, ""), kind=Replace)
        else:
            call.record_writes(name)


def _handle_copy(call: ProgramCall) -> None:
    """Handle cp, mv, ln, install, rsync and scp."""
    options = Options(call.args, _VALUE_OPTIONS_BY_COPIER.get(call.name, _CP_VALUE_OPTIONS))
    if call.name == "install" and options.has("-d --directory"):
        _handle_mkdir(call, _VALUE_OPTIONS_BY_COPIER["install"])
        return
    if call.name == "rsync" and options.has("-n --dry-run --list-only"):
        return
    can_be_remote = call.name in ("rsync", "scp")
    target_folder = "" if can_be_remote else options.value("-t --target-directory")
    sources, target = _split_sources_and_target(call.name, options.operands, target_folder)
    if not sources and UNKNOWN not in target:
        return
    if call.name == "mv" or options.has("--remove-source-files"):
        call.record_writes(*sources, kind=Replace)
    if can_be_remote and re.match("[^/]*:", target):
        return
    into_folder = bool(target_folder) or len(sources) > 1 or target.endswith("/") or call.is_folder(target)
    replaces_link = call.name == "ln" and options.has("-n") and _is_link(call, target)
    if replaces_link or options.has("-T --no-target-directory"):
        into_folder = False
    for source in sources or [UNKNOWN]:
        destination = target
        if into_folder:
            name = os.path.basename(source if call.name == "rsync" else source.rstrip("/"))
            destination = os.path.join(target, name.replace(UNKNOWN, UNKNOWN_NAME))
        _record_copy(call, options, source, destination)


def _split_sources_and_target(program: str, operands: list[str], target_folder: str) -> tuple[list[str], str]:
    if target_folder or not operands:
        return operands, target_folder
    if program == "ln" and len(operands) == 1:
        return operands, "."
    return operands[:-1], operands[-1]


def _is_link(call: ProgramCall, name: str) -> bool:
    return os.path.islink(call.resolve_path(name))


def _record_copy(call: ProgramCall, options: Options, source: str, destination: str) -> None:
    if call.name in ("ln", "mv") and _is_link(call, destination):
        call.record_writes(destination, kind=Replace)
    elif call.name != "ln" and call.is_folder(source):
        call.record_writes(destination, kind=Replace if options.has("--delete") else WriteInFolder)
        call.remember_folder(destination)
    else:
        call.record_writes(destination)
    if call.name == "ln":  # A later write through the new link changes the link's source.
        link = os.path.normpath(os.path.join(call.scope.folder, destination))
        is_relative_to_link = options.has("-s --symbolic") and not options.has("-r --relative")
        base = call.in_folder(os.path.dirname(link)) if is_relative_to_link else call
        call.shell.new_links[link] = base.resolve_path(source)


def _handle_dd(call: ProgramCall) -> None:
    call.record_writes(*(word.removeprefix("of=") for word in call.args if word.startswith("of=")))


def _handle_split(call: ProgramCall) -> None:
    options = Options(call.args, "-a -b -C -l -n -t -f --lines --bytes --number --prefix")
    prefix = options.operand(1, "x") if call.name == "split" else options.value("-f --prefix", "xx")
    call.record_writes(prefix + UNKNOWN_NAME)


def _handle_patch(call: ProgramCall) -> None:
    options = Options(call.args, "-d -i -o -p -r -B -F -z --directory --input --output --strip --reject-file")
    call = call.in_folder(options.value("-d --directory"))
    if options.has("--dry-run --check -C"):
        return
    target = options.value("-o --output") or options.operand(0)
    if not target:
        call.record_writes(".", kind=WriteInFolder)
    elif target != "-":
        call.record_writes(target)


def _handle_apply_patch(call: ProgramCall) -> None:
    patch = call.args[0] if call.args else call.stdin()
    for act in hosts.parse_patch(patch, ""):
        if isinstance(act, Write):
            call.record_writes(act.path, kind=type(act))
        else:
            call.record(act)


def _handle_editor(call: ProgramCall) -> None:
    options = Options(call.args, "-p" if call.name == "ed" else "-c -u -S -i --cmd")
    if not options.has("-R"):
        call.record_writes(*(word for word in options.operands if not word.startswith(("+", "-"))))


def _handle_yq(call: ProgramCall) -> None:
    options = Options(call.args, "-o -p -I")
    if options.has("-i --inplace --in-place"):
        first_file = 2 if options.operand(0) in ("e", "eval") else 1
        call.record_writes(*options.operands[first_file:])


def _handle_rename(call: ProgramCall) -> None:
    options = Options(call.args)
    if not options.has("-n --no-act --nono"):
        # Perl's rename takes one expression before the files, and util-linux's takes two words.
        first_file = 1 if re.match(r"(s|y|tr)\W", options.operand(0)) else 2
        call.record_writes(*options.operands[first_file:], kind=Replace)


def _handle_formatter(call: ProgramCall) -> None:
    formatter = _FORMATTERS.get(call.name)
    args = call.args
    if formatter is None and args:  # The formatter may be a subcommand, as in `ruff format`.
        formatter = _FORMATTERS.get(f"{call.name} {args[0]}")
        args = args[1:]
    if formatter is None:
        return
    options = Options([word for word in args if word != "--"], formatter.value_options)
    writes = not formatter.writes_with or options.has(formatter.writes_with)
    if not writes or options.has(f"{formatter.checks_with} -h --help"):
        return
    for name in options.operands or ["."]:
        if name != "-":
            call.record_writes(name, kind=WriteInFolder if call.is_folder(name) else Write)


HANDLERS: dict[str, Handler] = {
    "rm rmdir unlink trash rimraf": _handle_remove,
    "touch": partial(_write_operands, value_options="-d -r -t --date --reference"),
    "truncate": partial(_write_operands, value_options="-s -r --size --reference"),
    "shred": partial(_write_operands, value_options="-n -s --iterations --size"),
    "fallocate": partial(_write_operands, value_options="-l -o --length --offset"),
    "mkfifo sponge dos2unix unix2dos": partial(_write_operands, value_options="-m"),
    "sort": partial(_write_output_option, output_options="-o --output", value_options="-k -t -S -T"),
    "shuf iconv": partial(_write_output_option, output_options="-o --output", value_options="-f -t -n -i"),
    "zipfile tarfile": partial(_write_output_option, output_options="-c --create"),
    "uniq": partial(_write_second_operand, value_options="-f -s -w --skip-fields --skip-chars --check-chars"),
    "xxd json.tool": partial(_write_second_operand, value_options="-c -g -l -s -o -n --indent"),
    "tee": _handle_tee,
    "mkdir": _handle_mkdir,
    "venv virtualenv": partial(_handle_mkdir, value_options="-p --python --prompt"),
    "mktemp": _handle_mktemp,
    "chmod chown chgrp": _handle_permissions,
    "cp mv ln install rsync scp": _handle_copy,
    "dd": _handle_dd,
    "split csplit": _handle_split,
    "patch": _handle_patch,
    "apply_patch applypatch": _handle_apply_patch,
    "ed ex vi vim nvim nano": _handle_editor,
    "yq": _handle_yq,
    "rename": _handle_rename,
    " ".join(command.split()[0] for command in _FORMATTERS): _handle_formatter,
}
