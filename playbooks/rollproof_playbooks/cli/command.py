"""Make a function into a task, with --json, --debug, exit codes, and errors without tracebacks."""

import dataclasses
import inspect
import json as json_format
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from rollproof_evidence.diagnostics import DEBUG_VARIABLE
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.flags import ROLLOUT_FLAG_HELP, SERVER_FLAG_HELP, RolloutFlags, ServerFlags
from rollproof_playbooks.step_specs import SPECS, Step

Answer = dict[str, Any]
"""The object that --json prints. It always has a verdict."""

_Value = TypeVar("_Value")

_EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.UNKNOWN: 3, Verdict.WAITING: 4}
_BAD_CALL_EXIT_CODE = 2
_SHARED_HELP = {
    "json": "Print one JSON object on stdout.",
    "debug": "Log git commands, forge requests and suppressed errors on stderr.",
    **ROLLOUT_FLAG_HELP,
    **SERVER_FLAG_HELP,
}
_FLAG_GROUPS = {"rollout": RolloutFlags, "server": ServerFlags}
_REPEATABLE_FLAGS = ("header_env", "allow", "require", "allow_breaking", "hosts")


class TaskResult(NamedTuple):
    answer: Answer
    exit_code: int


def command(name: str | None = None, **flag_help: str) -> Callable[[Callable[..., Answer]], Task[Any]]:
    """Return a decorator that makes a task. The function is called with a Screen and its flags.

    Every flag needs a default. Otherwise invoke would take `--help` for its value. A parameter named `rollout` or
    `server` stands for a group of flags, and gets them as one RolloutFlags or ServerFlags.
    """

    def make_task(body: Callable[..., Answer]) -> Task[Any]:
        @wraps(body)
        def run(context: Context, *, json: bool = False, debug: bool = False, **flags: Any) -> None:
            for group, members in groups.items():
                flags[group] = _FLAG_GROUPS[group](**{flag: flags.pop(flag, None) for flag in members})
            screen = Screen(json=json)
            with debug_log(enabled=debug):
                result = execute(context, partial(body, screen, **flags), json=json)
            for action in screen.after_report:
                action()
            if result.exit_code:
                raise Exit(code=result.exit_code)

        signature = inspect.signature(body)
        groups = {
            group: [field.name for field in dataclasses.fields(model)]
            for group, model in _FLAG_GROUPS.items()
            if group in signature.parameters
        }
        own = [parameter for parameter in signature.parameters.values() if parameter.name not in groups]
        defaults = dict.fromkeys(flag for members in groups.values() for flag in members) | {
            "json": False,
            "debug": False,
        }
        shared = [
            inspect.Parameter(flag, inspect.Parameter.KEYWORD_ONLY, default=value) for flag, value in defaults.items()
        ]
        signature = signature.replace(parameters=[*own, *shared])
        run.__signature__ = signature  # type: ignore[attr-defined]
        help_texts = {flag: text for flag, text in (_SHARED_HELP | flag_help).items() if flag in signature.parameters}
        return Task(run, name=name, help=help_texts, auto_shortflags=False, iterable=_REPEATABLE_FLAGS)

    return make_task


def step_command(step: Step, **flag_help: str) -> Callable[[Callable[..., Answer]], Task[Any]]:
    """Return a decorator that makes a step's task. The task's name and help text come from the step's spec."""

    def make_task(body: Callable[..., Answer]) -> Task[Any]:
        body.__doc__ = SPECS[step].help
        return command(step.value, **flag_help)(body)

    return make_task


def execute(context: Context, work: Callable[[], Answer], *, json: bool) -> TaskResult:
    """Run a task's work, and turn any exception into a result. With `json`, also print the result."""
    try:
        if context.config.run.dry:
            raise RollproofError("DRY_REFUSED", "--dry is not supported. `rollproof rehearse` is the dry run.")
        answer = work()
        result = TaskResult(answer, _EXIT_CODES[Verdict(answer["verdict"])])
        if json:
            print(json_format.dumps(answer), flush=True)
    except BrokenPipeError:
        raise
    except (Exception, KeyboardInterrupt) as error:
        return show_error(error, json=json)
    return result


def show_error(exception: BaseException, *, json: bool) -> TaskResult:
    """Print an exception as a one-line error, with secrets redacted."""
    from rollproof_evidence.redaction import redact_text

    error = _as_rollproof_error(exception)
    message = redact_text(error.message)
    print(f"rollproof: {message} [{error.code}]", file=sys.stderr)
    answer = {
        "verdict": error.verdict or Verdict.FAIL,
        "code": error.code,
        "error": {"code": error.code, "message": message},
    }
    if json:
        print(json_format.dumps(answer))
    return TaskResult(answer, _EXIT_CODES[error.verdict] if error.verdict else _BAD_CALL_EXIT_CODE)


def _as_rollproof_error(exception: BaseException) -> RollproofError:
    import traceback

    from rollproof_evidence import crash
    from rollproof_evidence.diagnostics import debug

    if isinstance(exception, KeyboardInterrupt):
        return UnobservableError(codes.INTERRUPTED, "Interrupted. Run the same command again to continue.")
    if not isinstance(exception, RollproofError | OSError):
        return crash.report(exception)
    debug("".join(traceback.format_exception(exception)).rstrip())
    if isinstance(exception, OSError):
        return UnobservableError("SYSTEM_ERROR", str(exception))
    return exception


@contextmanager
def debug_log(*, enabled: bool) -> Iterator[None]:
    """Turn the debug log on for a block. It is set in the environment, so Rollproof's own child processes log too."""
    if not enabled:
        yield
        return
    previous = os.environ.get(DEBUG_VARIABLE)
    os.environ[DEBUG_VARIABLE] = "1"
    try:
        yield
    finally:
        if previous is None:
            del os.environ[DEBUG_VARIABLE]
        else:
            os.environ[DEBUG_VARIABLE] = previous


def required(flag: str, value: str | None) -> str:
    """Return a flag's value, or raise if it was not given."""
    if not value:
        raise RollproofError("BAD_CALL", f"--{flag} is required.")
    return value


def parsed(flag: str, value: str, parse: Callable[[str], _Value]) -> _Value:
    """Parse a flag's value. A ValueError from `parse` becomes an error that names the flag."""
    try:
        return parse(value.strip())
    except ValueError as error:
        raise RollproofError("BAD_CALL", f"--{flag}: {error}.") from error


def seconds(flag: str, value: str) -> float:
    """Parse a flag's value as a duration."""
    from rollproof_runtime import durations

    return parsed(flag, value, durations.parse)


def names(value: str | Sequence[str] | None) -> tuple[str, ...]:
    """Split a comma-separated list, or each of the values of a flag that was repeated."""
    text = value if isinstance(value, str) else ",".join(value or ())
    return tuple(name.strip() for name in text.split(",") if name.strip())
