"""`rollproof-guard`: the host's JSON on stdin; an objection on stdout, or silence.

It never answers "allow", which would skip the user's own prompt.
"""

import _signal  # type: ignore[import-not-found]  # `signal` spends a millisecond on its enums.
import gc
import os
import sys

from rollproof_runtime.guard import decision, fast_json, hosts
from rollproof_runtime.guard.policy import Objection
from rollproof_runtime.guard.settings import HOSTS, GuardSettings, is_read_only_requested

TIMEOUT_SECONDS = 45
"""Hosts take a hook's timeout for consent, so the guard gives up first."""
_BLOCK, _WARN = 2, 1
_USAGE = f"""\
Usage: rollproof-guard [--host {"|".join(HOSTS)}] [--read-only] [--delegates A,B] [--helpers C,D]

A pre-tool hook. It reads the host's JSON on stdin, and prints the host's form of a denial, or nothing.
Set it up with `rollproof guard.install`, and try it with `rollproof guard.explain`."""


def main() -> None:
    gc.disable()
    code = _run(sys.argv[1:], dict(os.environ))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)  # Taking the interpreter apart would be a tenth of the whole run.


def _run(flags: list[str], environment: dict[str, str]) -> int:
    if "--help" in flags or "-h" in flags or os.isatty(0):
        print(_USAGE)
        return 0
    try:
        settings = GuardSettings.from_flags(flags, read_only=is_read_only_requested(environment))
    except ValueError as error:
        print(f"rollproof-guard: {error}", file=sys.stderr)
        return _BLOCK
    _signal.signal(_signal.SIGALRM, _give_up)
    _signal.alarm(TIMEOUT_SECONDS)
    text = ""
    try:
        text = sys.stdin.buffer.read().decode(errors="surrogateescape").removeprefix("\ufeff")
        objection = decision.decide(
            hosts.parse_call(settings.host, fast_json.loads(text)), settings, environment
        ).objection
    except Exception as error:
        why = str(error) or repr(error)
        objection = Objection("GUARD_ERROR", f"The guard could not judge this call: {why}. Tell the person.")
        if not settings.read_only and not _may_be_gated(text):
            print(objection, file=sys.stderr)
            return _WARN
    if objection:
        print(fast_json.dumps(hosts.format_response(settings.host, objection)))
    return 0


def _may_be_gated(text: str) -> bool:
    from rollproof_runtime.guard.shell import mentions_gate

    return mentions_gate(text)


def _give_up(*_: object) -> None:
    raise RuntimeError(f"it took longer than {TIMEOUT_SECONDS} s")
