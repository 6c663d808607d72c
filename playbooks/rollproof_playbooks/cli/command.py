"""What makes a function a task: --json, exit codes, and errors without tracebacks."""

import inspect
import json as json_format
import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.text import plain_text
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.screen import Screen

Answer = dict[str, Any]
"""The object that --json prints. It has a verdict."""

_Value = TypeVar("_Value")
_EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, None: 2, Verdict.UNKNOWN: 3, Verdict.WAITING: 4}
_SHARED_HELP = {"json": "Print one JSON object on stdout.", "playbook": "The playbook. Default: rollout.yaml."}


def command(name: str | None = None, **flags: str) -> Callable[[Callable[..., Answer]], Task[Any]]:
    """The function gets a Screen and its flags. Each needs a default, or invoke would let it swallow --help."""

    def make(body: Callable[..., Answer]) -> Task[Any]:
        @wraps(body)
        def run(context: Context, *, json: bool = False, **arguments: object) -> None:
            try:
                if context.config.run.dry:
                    raise RollproofError("DRY_REFUSED", "--dry is not supported. `rollproof rehearse` is the dry run.")
                answer = body(Screen(json=json), **arguments)
            except RollproofError as error:
                raise fail(error, json=json) from None
            except BrokenPipeError:
                raise
            except OSError as error:
                raise fail(UnobservableError("SYSTEM_ERROR", str(error)), json=json) from None
            except KeyboardInterrupt:
                raise fail(UnobservableError("INTERRUPTED", "Interrupted. Run it again to go on."), json=json) from None
            if json:
                print(json_format.dumps(answer))
            if code := _EXIT_CODES[Verdict(answer["verdict"])]:
                raise Exit(code=code)

        signature = inspect.signature(body)
        extra = inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False)
        signature = signature.replace(parameters=[*signature.parameters.values(), extra])
        run.__signature__ = signature  # type: ignore[attr-defined]
        described = {flag: text for flag, text in (_SHARED_HELP | flags).items() if flag in signature.parameters}
        return Task(run, name=name, help=described, auto_shortflags=False)

    return make


def fail(error: RollproofError, *, json: bool) -> Exit:
    from rollproof_evidence.redaction import Redactor

    message = Redactor(os.environ).clean(plain_text(error.message).encode()).decode()
    print(f"rollproof: {message} [{error.code}]", file=sys.stderr)
    if json:
        problem = {"code": error.code, "message": message}
        print(json_format.dumps({"verdict": error.verdict or Verdict.FAIL, "code": error.code, "error": problem}))
    return Exit(code=_EXIT_CODES[error.verdict])


def required(flag: str, value: str | None) -> str:
    if not value:
        raise RollproofError("BAD_CALL", f"--{flag} is required.")
    return value


def parsed(flag: str, value: str, parse: Callable[[str], _Value]) -> _Value:
    try:
        return parse(value.strip())
    except ValueError as error:
        raise RollproofError("BAD_CALL", f"--{flag}: {error}.") from error


def seconds(flag: str, value: str) -> float:
    from rollproof_runtime import durations

    return parsed(flag, value, durations.parse)


def names(value: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, value.split(","))))
