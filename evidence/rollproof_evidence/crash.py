"""Turn an unexpected exception into an UNKNOWN answer and a crash log."""

import os
import platform
import shlex
import sys
import tempfile
import time
import traceback
from itertools import pairwise
from pathlib import Path

from rollproof_evidence import __version__, home
from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.redaction import redact_text
from rollproof_evidence.text import truncate

INTERNAL_ERROR = "INTERNAL_ERROR"

_TOKEN_FLAG = "--token-command"
_LOGS_KEPT = 50
_MAX_CAUSE_LENGTH = 1000


def report(error: BaseException) -> UnobservableError:
    """Write a crash log for `error`, and return the INTERNAL_ERROR to show in its place.

    The message includes the exception's notes, so code that knows more about a cause can say so with `add_note`.
    """
    cause = " ".join(redact_text("".join(traceback.format_exception_only(error))).split())
    cause = truncate(cause, _MAX_CAUSE_LENGTH).rstrip(".")
    log = _format_log(error)
    debug(log)
    if path := _save_log(log):
        advice = f"The crash log is {path}. Include it if you report this."
    else:
        advice = "No crash log could be written. Run the command with --debug to see the traceback."
    return UnobservableError(INTERNAL_ERROR, f"Rollproof stopped on an unexpected error: {cause}. {advice}")


def _format_log(error: BaseException) -> str:
    lines = [
        f"rollproof: {__version__}",
        f"python: {platform.python_version()} ({sys.executable})",
        f"system: {platform.system()} {platform.release()} {platform.machine()}",
        f"command: {_format_command(sys.argv)}",
        "",
        *traceback.format_exception(error),
    ]
    return redact_text("\n".join(line.rstrip("\n") for line in lines) + "\n")


def _format_command(argv: list[str]) -> str:
    """Return the command line without the value of --token-command, which may spell out the token."""
    words = []
    for previous, word in pairwise(["", *argv]):
        is_token_command = previous == _TOKEN_FLAG or word.startswith(f"{_TOKEN_FLAG}=")
        words.append("[redacted]" if is_token_command else redact_text(word))
    return shlex.join(words)


def _save_log(log: str) -> str | None:
    """Write the log to the data folder, or to the temporary folder if the data folder is what failed."""
    with suppress_and_log(OSError, RuntimeError):  # Python raises RuntimeError if the user has no home folder.
        folder = home.data_dir() / "crashes"
        home.data_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        for old_log in sorted(folder.glob("rollproof-*.log"), reverse=True)[_LOGS_KEPT - 1 :]:
            old_log.unlink(missing_ok=True)
        return _write_private_file(log, folder)
    with suppress_and_log(OSError):
        return _write_private_file(log, None)
    return None


def _write_private_file(log: str, folder: Path | None) -> str:
    prefix = time.strftime("rollproof-%Y%m%d-%H%M%S-", time.gmtime())
    descriptor, path = tempfile.mkstemp(suffix=".log", prefix=prefix, dir=folder)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(log)
    return path
