"""The `rollproof-guard` program. It reads the host's JSON on stdin, and prints an objection on stdout or nothing.

It never answers "allow", because that would skip the host's own permission prompt.
"""

import _signal  # type: ignore[import-not-found]  # `signal` spends a millisecond on its enums.
import gc
import os
import sys

from rollproof_runtime.guard import GuardError, debug, decision, fast_json, hosts
from rollproof_runtime.guard.policy import GUARD_ERROR, Objection
from rollproof_runtime.guard.settings import HOSTS, GuardSettings, is_read_only_requested

TIMEOUT_SECONDS = 45
"""Hosts allow the call when a hook times out, so the guard gives up before they do."""
_EXIT_WARN = 1
_EXIT_BLOCK = 2
_USAGE = f"""\
Usage: rollproof-guard [--host {"|".join(HOSTS)}] [--read-only] [--delegates A,B] [--helpers C,D]

A pre-tool hook. It reads the host's JSON on stdin, and prints a denial in the host's format, or nothing.
Set it up with `rollproof guard.install`, and try it with `rollproof guard.explain`."""


def main() -> None:
    gc.disable()
    exit_code = _run(sys.argv[1:], dict(os.environ))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(exit_code)  # A normal interpreter shutdown would take a tenth of the whole run.


def _run(flags: list[str], environment: dict[str, str]) -> int:
    if "--help" in flags or "-h" in flags or os.isatty(0):
        print(_USAGE)
        return 0
    try:
        settings = GuardSettings.from_flags(flags, read_only=is_read_only_requested(environment))
    except ValueError as error:
        print(f"rollproof-guard: {error}", file=sys.stderr)
        return _EXIT_BLOCK
    _signal.signal(_signal.SIGALRM, _raise_timeout)
    _signal.alarm(TIMEOUT_SECONDS)
    input_text = ""
    try:
        input_text = sys.stdin.buffer.read().decode(errors="surrogateescape").removeprefix("\ufeff")
        call = hosts.parse_call(settings.host, fast_json.loads(input_text))
        objection = decision.decide(call, settings, environment).objection
    except Exception as error:  # A host would allow the call if the hook crashed.
        objection = Objection(GUARD_ERROR, f"{_describe_failure(error)} Tell the user.")
        if not settings.read_only and not _may_be_gated(input_text):
            print(objection, file=sys.stderr)
            return _EXIT_WARN
    if objection:
        print(fast_json.dumps(hosts.format_response(settings.host, objection)))
    return 0


def _describe_failure(error: Exception) -> str:
    """Return the message for an error. Write a crash log unless the input, git or the system caused the error."""
    if not isinstance(error, GuardError | OSError):
        try:
            from rollproof_evidence import crash

            return f"The guard could not judge this call. {crash.report(error).message}"
        except Exception as log_error:  # The host must get its answer even if the crash log fails too.
            debug(f"The crash log could not be written: {log_error!r}")
    return f"The guard could not judge this call: {str(error) or repr(error)}."


def _may_be_gated(input_text: str) -> bool:
    from rollproof_runtime.guard.shell import mentions_gate

    return mentions_gate(input_text)


def _raise_timeout(*_: object) -> None:
    raise GuardError(f"it took longer than {TIMEOUT_SECONDS} s")
