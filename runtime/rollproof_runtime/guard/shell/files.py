"""Programs that make, change, move and remove files."""

import os
import re

from rollproof_runtime.guard import hosts
from rollproof_runtime.guard.acts import Replace, Write, WriteInFolder
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, Stream

_COPYING = "-t -S --target-directory --suffix"
_VALUED = {
    "install": f"{_COPYING} -m -o -g --mode --owner --group",
    "rsync": "-e -f --rsh --filter --exclude --include --exclude-from --include-from --files-from --chmod",
    "scp": "-i -P -o -F -J -c -l",
}
# What makes a formatter rewrite its files, what stops that, and its options with values.
_FORMATTERS = {
    "black": ("", "--check --diff -c --code", "-l -t --line-length --target-version --config --exclude"),
    "isort": ("", "-c --check --check-only --diff", "--profile -l"),
    "rustfmt": ("", "--check", "--edition --config"),
    "ruff format": ("", "--check --diff", "--config --line-length --exclude"),
    "ruff check": ("--fix --fix-only", "--diff", "--config --select --ignore --exclude --output-format"),
    "cargo fmt": ("", "--check", "-p --package"),
    "prettier": ("-w --write", "", "--config --ignore-path --log-level"),
    "eslint": ("--fix", "", "-c --config --ext --rule --max-warnings"),
    "gofmt": ("-w", "", "-r"),
    "clang-format": ("-i", "-n --dry-run", ""),
}


def _operands(valued: str) -> Handler:
    return lambda run: run.writes(*Options(run.words, valued).operands)


def _output(names: str, valued: str = "") -> Handler:
    return lambda run: run.writes(*Options(run.words, f"{names} {valued}").values(names))


def _remove(run: ProgramCall) -> None:
    options = Options(run.words)
    run.may_fail = not (options.has("-f --force") and options.has("-r -R --recursive"))
    run.writes(*options.operands, how=Replace)


def _tee(run: ProgramCall) -> Stream:
    run.writes(*Options(run.words).operands)
    return run.stdin


def _mkdir(run: ProgramCall, valued: str = "-m --mode") -> None:
    options = Options(run.words, valued)
    run.may_fail = not options.has("-p --parents") and any(map(run.is_folder, options.operands))
    for word in options.operands:
        if not run.is_folder(word):
            run.writes(word, how=WriteInFolder)
            run.makes_folder(word)


def _mktemp(run: ProgramCall) -> Stream:
    options = Options(run.words, "-p --suffix")
    template = options.operand(0)
    in_temporary = not template or options.has("-t --tmpdir")
    folder = options.value("-p --tmpdir") or ((run.scope.get("TMPDIR") or "/tmp") if in_temporary else "")
    path = os.path.join(folder, re.sub("XXX+", UNKNOWN_NAME, template or "tmp.XXX") + options.value("--suffix"))
    if not options.has("-u --dry-run"):
        run.writes(path)
    if options.has("-d --directory"):
        run.makes_folder(path)
    return lambda: path


def _permissions(run: ProgramCall) -> None:
    # The mode of `chmod -x` looks like an option.
    options = Options([word.lstrip("-") if re.fullmatch("-[rwxXst]+", word) else word for word in run.words])
    targets = options.operands[0 if options.has("--reference") else 1 :]
    for word in targets:
        if options.has("-R --recursive") and run.is_folder(word):
            run.writes(os.path.join(word, ""), how=Replace)
        else:
            run.writes(word)


def _copy(run: ProgramCall) -> None:
    """And move, link and install."""
    options, remote = Options(run.words, _VALUED.get(run.name, _COPYING)), run.name in ("rsync", "scp")
    if run.name == "install" and options.has("-d --directory"):
        return _mkdir(run, _VALUED["install"])
    folder = "" if remote else options.value("-t --target-directory")
    operands = options.operands + ["."] * (run.name == "ln" and len(options.operands) == 1 and not folder)
    *sources, target = [*operands, folder] if folder else operands or [""]
    if (not sources and UNKNOWN not in target) or (run.name == "rsync" and options.has("-n --dry-run --list-only")):
        return None
    if run.name == "mv" or options.has("--remove-source-files"):
        run.writes(*sources, how=Replace)
    if remote and re.match("[^/]*:", target):
        return None
    into = bool(folder) or len(sources) > 1 or target.endswith("/") or run.is_folder(target)
    if options.has("-T --no-target-directory") or (run.name == "ln" and options.has("-n") and _is_link(run, target)):
        into = False
    for source in sources or [UNKNOWN]:
        name = os.path.basename(source if run.name == "rsync" else source.rstrip("/"))
        _place(run, options, source, os.path.join(target, name.replace(UNKNOWN, UNKNOWN_NAME)) if into else target)
    return None


def _is_link(run: ProgramCall, word: str) -> bool:
    return os.path.islink(run.path(word))


def _place(run: ProgramCall, options: Options, source: str, target: str) -> None:
    if run.name in ("ln", "mv") and _is_link(run, target):
        run.writes(target, how=Replace)
    elif run.name != "ln" and run.is_folder(source):
        run.writes(target, how=Replace if options.has("--delete") else WriteInFolder)
        run.makes_folder(target)
    else:
        run.writes(target)
    if run.name == "ln":  # A later write through it lands at its source.
        link = os.path.normpath(os.path.join(run.scope.folder, target))
        from_link = options.has("-s --symbolic") and not options.has("-r --relative")
        run.shell.links[link] = run.inside(os.path.dirname(link) * from_link).path(source)


def edits_in_place(run: ProgramCall, names: list[str]) -> None:
    """Some programs write through a link, and some put a file in its place."""
    run.writes(*names)
    run.writes(*(name for name in names if _is_link(run, name)), how=Replace)


def _dd(run: ProgramCall) -> None:
    run.writes(*(word.removeprefix("of=") for word in run.words if word.startswith("of=")))


def _second_operand(run: ProgramCall) -> None:
    valued = "-f -s -w --skip-fields --skip-chars --check-chars" if run.name == "uniq" else "-c -g -l -s -o -n --indent"
    run.writes(*(word for word in Options(run.words, valued).operands[1:2] if word != "-"))


def _split(run: ProgramCall) -> None:
    options = Options(run.words, "-a -b -C -l -n -t -f --lines --bytes --number --prefix")
    run.writes((options.operand(1, "x") if run.name == "split" else options.value("-f --prefix", "xx")) + UNKNOWN_NAME)


def _patch(run: ProgramCall) -> None:
    options = Options(run.words, "-d -i -o -p -r -B -F -z --directory --input --output --strip --reject-file")
    run = run.inside(options.value("-d --directory"))
    if options.has("--dry-run --check -C"):
        return
    if target := options.value("-o --output") or options.operand(0):
        run.writes(target * (target != "-"))
    else:
        run.writes(".", how=WriteInFolder)


def _apply_patch(run: ProgramCall) -> None:
    text = run.words[0] if run.words else run.stdin()
    for act in hosts.parse_patch(text, ""):
        if isinstance(act, Write):
            run.writes(act.path, how=type(act))
        else:
            run.does(act)


def _editor(run: ProgramCall) -> None:
    options = Options(run.words, "-p" if run.name == "ed" else "-c -u -S -i --cmd")
    if not options.has("-R"):
        run.writes(*(word for word in options.operands if word[:1] not in "+-"))


def _yq(run: ProgramCall) -> None:
    options = Options(run.words, "-o -p -I")
    if options.has("-i --inplace --in-place"):
        run.writes(*options.operands[2 if options.operand(0) in ("e", "eval") else 1 :])


def _rename(run: ProgramCall) -> None:
    options = Options(run.words)
    if not options.has("-n --no-act --nono"):
        run.writes(*options.operands[1 if re.match(r"(s|y|tr)\W", options.operand(0)) else 2 :], how=Replace)


def _formatter(run: ProgramCall) -> None:
    name, words = run.name, run.words
    if name not in _FORMATTERS:
        name, words = " ".join([name, *words[:1]]), words[1:]
    if name in _FORMATTERS:
        starts, stops, valued = _FORMATTERS[name]
        options = Options([word for word in words if word != "--"], valued)
        if (not starts or options.has(starts)) and not options.has(f"{stops} -h --help"):
            for word in options.operands or ["."]:
                run.writes(word * (word != "-"), how=WriteInFolder if run.is_folder(word) else Write)


READERS: dict[str, Handler] = {
    "rm rmdir unlink trash rimraf": _remove,
    "touch": _operands("-d -r -t --date --reference"),
    "truncate": _operands("-s -r --size --reference"),
    "shred": _operands("-n -s --iterations --size"),
    "fallocate": _operands("-l -o --length --offset"),
    "mkfifo sponge dos2unix unix2dos": _operands("-m"),
    "sort": _output("-o --output", "-k -t -S -T"),
    "shuf iconv": _output("-o --output", "-f -t -n -i"),
    "tee": _tee,
    "mkdir": _mkdir,
    "mktemp": _mktemp,
    "chmod chown chgrp": _permissions,
    "cp mv ln install rsync scp": _copy,
    "dd": _dd,
    "uniq xxd json.tool": _second_operand,
    "venv virtualenv": lambda run: _mkdir(run, "-p --python --prompt"),
    "zipfile tarfile": _output("-c --create"),
    "split csplit": _split,
    "patch": _patch,
    "apply_patch applypatch": _apply_patch,
    "ed ex vi vim nvim nano": _editor,
    "yq": _yq,
    "rename": _rename,
    " ".join(name.partition(" ")[0] for name in _FORMATTERS): _formatter,
}
