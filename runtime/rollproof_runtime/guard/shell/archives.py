"""Programs that pack, unpack and download."""

import os

from rollproof_runtime.guard.acts import Replace, WriteInFolder
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall

_TAR_VALUED = "-f -C -T -X -I -b --file --directory --exclude --files-from --transform --strip-components"
_ENDINGS = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
_CURL_OUTPUTS = "-o -D -c --output --dump-header --cookie-jar --trace --stderr"
_CURL_VALUED = f"{_CURL_OUTPUTS} --output-dir -A -b -d -e -F -H -K -m -r -T -u -w -x -X --data --header"


def _tar(run: ProgramCall) -> None:
    words = run.words
    if words and not words[0].startswith("-"):  # In the old style, the values follow all the letters.
        rest = iter(words[1:])
        valued = _TAR_VALUED.split()
        pairs = [[f"-{each}", next(rest, "")] if f"-{each}" in valued else [f"-{each}"] for each in words[0]]
        words = [*(word for pair in pairs for word in pair), *rest]
    options = Options(words, _TAR_VALUED)
    inside, archive = run.inside(options.value("-C --directory")), options.value("-f --file", "-")
    if options.has("-x --extract --get"):
        if not options.has("-O --to-stdout"):
            inside.writes(".", how=WriteInFolder)
    elif options.has("-c -r -u -A --create --append --update --delete") and archive != "-":
        run.writes(archive)
    if options.has("--remove-files"):
        inside.writes(*options.operands, how=Replace)


def _zip(run: ProgramCall) -> None:
    options = Options(run.words, "-x -i -P -b -n")
    if (archive := options.operand(0, "-")) != "-" and "-sf" not in run.words:
        run.writes(archive if "." in os.path.basename(archive) else f"{archive}.zip")
    if options.has("-m --move"):
        run.writes(*options.operands[1:], how=Replace)


def _unzip(run: ProgramCall) -> None:
    options = Options(run.words, "-d -P")
    if not options.has("-l -t -p -c -v -z -Z"):
        run.writes(folder := options.value("-d", "."), how=WriteInFolder)
        run.makes_folder(folder)


def _compress(run: ProgramCall) -> None:
    options = Options(run.words, "-S -T -o")
    if options.has("-c -l -t --stdout --to-stdout --list --test"):
        return
    if options.has("-o"):
        run.writes(options.value("-o"))
        return
    unpacks = run.name not in _ENDINGS or options.has("-d --decompress")
    for word in (word for word in options.operands if word != "-"):
        run.writes(os.path.splitext(word)[0] if unpacks else word + _ENDINGS[run.name])
        if not options.has("-k --keep") and "zstd" not in run.name:
            run.writes(word, how=Replace)


def _curl(run: ProgramCall) -> None:
    options = Options(run.words, _CURL_VALUED)
    names = options.values(_CURL_OUTPUTS)
    if options.has("-O --remote-name --remote-name-all"):
        names += _downloads(options)
    run.inside(options.value("--output-dir")).writes(*(name for name in names if name != "-"))


def _wget(run: ProgramCall) -> None:
    options = Options(run.words, "-O -o -a -P -t -T -U --output-document --output-file --directory-prefix --header")
    run.writes(*(name for name in options.values("-O -o -a --output-document --output-file") if name != "-"))
    if not options.has("-O --output-document --spider"):
        run.inside(options.value("-P --directory-prefix")).writes(*_downloads(options))


def _downloads(options: Options) -> list[str]:
    return [os.path.basename(url.partition("?")[0]) or "index.html" for url in options.operands]


READERS: dict[str, Handler] = {
    "tar gtar bsdtar": _tar,
    "zip": _zip,
    "unzip": _unzip,
    "gzip gunzip bzip2 bunzip2 xz unxz zstd unzstd": _compress,
    "curl": _curl,
    "wget": _wget,
}
