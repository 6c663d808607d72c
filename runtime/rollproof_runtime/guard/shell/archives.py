"""Handlers for programs that pack, unpack and download files."""

import os

from rollproof_runtime.guard.acts import Replace, WriteInFolder
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall

_TAR_VALUE_OPTIONS = "-f -C -T -X -I -b --file --directory --exclude --files-from --transform --strip-components"
_COMPRESSOR_SUFFIXES = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
_CURL_OUTPUT_OPTIONS = "-o -D -c --output --dump-header --cookie-jar --trace --stderr"
_CURL_VALUE_OPTIONS = f"{_CURL_OUTPUT_OPTIONS} --output-dir -A -b -d -e -F -H -K -m -r -T -u -w -x -X --data --header"
_WGET_OUTPUT_OPTIONS = "-O -o -a --output-document --output-file"
_WGET_VALUE_OPTIONS = f"{_WGET_OUTPUT_OPTIONS} -P -t -T -U --directory-prefix --header"


def _handle_tar(call: ProgramCall) -> None:
    options = Options(_expand_old_style_options(call.args), _TAR_VALUE_OPTIONS)
    call_in_folder = call.in_folder(options.value("-C --directory"))
    archive = options.value("-f --file", "-")
    if options.has("-x --extract --get"):
        if not options.has("-O --to-stdout"):
            call_in_folder.record_writes(".", kind=WriteInFolder)
    elif options.has("-c -r -u -A --create --append --update --delete") and archive != "-":
        call.record_writes(archive)
    if options.has("--remove-files"):
        call_in_folder.record_writes(*options.operands, kind=Replace)


def _expand_old_style_options(args: list[str]) -> list[str]:
    """Rewrite tar's `cf FILE` as `-c -f FILE`. In the old style, the values follow all the letters."""
    if not args or args[0].startswith("-"):
        return args
    remaining = iter(args[1:])
    expanded = []
    for letter in args[0]:
        expanded.append(f"-{letter}")
        if f"-{letter}" in _TAR_VALUE_OPTIONS.split():
            expanded.append(next(remaining, ""))
    return [*expanded, *remaining]


def _handle_zip(call: ProgramCall) -> None:
    options = Options(call.args, "-x -i -P -b -n")
    archive = options.operand(0, "-")
    if archive != "-" and "-sf" not in call.args:
        call.record_writes(archive if "." in os.path.basename(archive) else f"{archive}.zip")
    if options.has("-m --move"):
        call.record_writes(*options.operands[1:], kind=Replace)


def _handle_unzip(call: ProgramCall) -> None:
    options = Options(call.args, "-d -P")
    if not options.has("-l -t -p -c -v -z -Z"):
        folder = options.value("-d", ".")
        call.record_writes(folder, kind=WriteInFolder)
        call.remember_folder(folder)


def _handle_compressor(call: ProgramCall) -> None:
    options = Options(call.args, "-S -T -o")
    if options.has("-c -l -t --stdout --to-stdout --list --test"):
        return
    if options.has("-o"):
        call.record_writes(options.value("-o"))
        return
    decompresses = call.name not in _COMPRESSOR_SUFFIXES or options.has("-d --decompress")
    for name in _drop_standard_stream(options.operands):
        stem, _ = os.path.splitext(name)
        call.record_writes(stem if decompresses else name + _COMPRESSOR_SUFFIXES[call.name])
        if not options.has("-k --keep") and "zstd" not in call.name:
            call.record_writes(name, kind=Replace)


def _handle_curl(call: ProgramCall) -> None:
    options = Options(call.args, _CURL_VALUE_OPTIONS)
    names = options.values(_CURL_OUTPUT_OPTIONS)
    if options.has("-O --remote-name --remote-name-all"):
        names += map(_name_download, options.operands)
    call.in_folder(options.value("--output-dir")).record_writes(*_drop_standard_stream(names))


def _handle_wget(call: ProgramCall) -> None:
    options = Options(call.args, _WGET_VALUE_OPTIONS)
    call.record_writes(*_drop_standard_stream(options.values(_WGET_OUTPUT_OPTIONS)))
    if not options.has("-O --output-document --spider"):
        call.in_folder(options.value("-P --directory-prefix")).record_writes(*map(_name_download, options.operands))


def _name_download(url: str) -> str:
    """Return the file name under which a URL is saved by default."""
    address, _, _ = url.partition("?")
    return os.path.basename(address) or "index.html"


def _drop_standard_stream(names: list[str]) -> list[str]:
    return [name for name in names if name != "-"]


HANDLERS: dict[str, Handler] = {
    "tar gtar bsdtar": _handle_tar,
    "zip": _handle_zip,
    "unzip": _handle_unzip,
    "gzip gunzip bzip2 bunzip2 xz unxz zstd unzstd": _handle_compressor,
    "curl": _handle_curl,
    "wget": _handle_wget,
}
