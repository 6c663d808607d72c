"""Reading how much of an account's usage windows is used. No request here reaches a model."""

import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

import rollproof_evidence
from rollproof_evidence import diagnostics
from rollproof_playbooks.replay import files, records
from rollproof_playbooks.replay.trials import windows
from rollproof_playbooks.replay.trials.plan import Arm, WindowSource
from rollproof_playbooks.replay.trials.windows import WINDOW_MINUTES, TrialStop, UsageWindow, WindowGuard, WindowReading
from rollproof_runtime.agents.readiness import Worker
from rollproof_runtime.process.boundary import Boundary, OutputTail

_TIMEOUT_SECONDS = 30
_MAX_OUTPUT_BYTES = 1 << 20
_MAX_STDERR_BYTES = 300
_CLAUDE_WINDOW_MINUTES = {"five_hour": WINDOW_MINUTES["fiveHour"], "seven_day": WINDOW_MINUTES["sevenDay"]}

_EMPTY_AS_NONE = BeforeValidator(lambda value: value or None)


class NoReadingError(Exception):
    """A program or a command gave no reading."""


class _ReplyPart(BaseModel):
    """A part of a program's reply. Unknown fields are ignored."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


class _ClaudeRefusal(_ReplyPart):
    error: object = None


class _CodexBucket(_ReplyPart):
    """One set of limits. Its windows are validated when they become UsageWindows."""

    limit_id: Annotated[str | None, _EMPTY_AS_NONE] = None
    primary: Annotated[dict[str, Any] | None, _EMPTY_AS_NONE] = None
    secondary: Annotated[dict[str, Any] | None, _EMPTY_AS_NONE] = None
    rate_limit_reached_type: object = None
    spend_control_reached: object = None


class _CodexLimits(_ReplyPart):
    rate_limits: _CodexBucket
    rate_limits_by_limit_id: Annotated[dict[str, _CodexBucket] | None, _EMPTY_AS_NONE] = None
    ordinary_usage_allowed: object = None
    account_id: str | None = None


def parse_claude_reply(reply: object) -> WindowReading | None:
    """Parse Claude Code's answer to the control request `get_usage`. Return None for any other message."""
    match reply:
        case {"type": "control_response", "response": {"response": {"rate_limits": dict(limits)}}}:
            return WindowReading(observed_at=records.now(), windows=tuple(_parse_claude_windows(limits)))
        case {"type": "control_response", "response": response}:
            refusal = _ClaudeRefusal.model_validate(response)
            raise NoReadingError(refusal.error or "Claude Code says that this login has no windows")
    return None


def parse_codex_reply(reply: object) -> WindowReading | None:
    """Parse the Codex app server's answer to `account/rateLimits/read`. Return None for any other message."""
    match reply:
        case {"id": "limits", "result": {"rateLimits": _} as result}:
            limits = _CodexLimits.model_validate(result)
            main = limits.rate_limits
            limit_reached = bool(main.rate_limit_reached_type or main.spend_control_reached)
            return WindowReading(
                observed_at=records.now(),
                windows=tuple(_parse_codex_windows(limits)),
                exhausted=limit_reached or limits.ordinary_usage_allowed is False,
                account=limits.account_id,
            )
        case {"error": {"message": message}}:
            raise NoReadingError(message)
    return None


def _parse_claude_windows(limits: dict[str, Any]) -> Iterator[UsageWindow]:
    """Yield a window for each key such as "seven_day" or "seven_day_opus" that has a utilization."""
    for prefix, minutes in _CLAUDE_WINDOW_MINUTES.items():
        for key, limit in limits.items():
            if key.startswith(prefix) and isinstance(limit, dict) and limit.get("utilization") is not None:
                yield UsageWindow(
                    minutes=minutes,
                    used_percent=limit["utilization"],
                    resets_at=limit.get("resets_at"),
                    name=key[len(prefix) + 1 :],
                )


def _parse_codex_windows(limits: _CodexLimits) -> Iterator[UsageWindow]:
    buckets = {limits.rate_limits.limit_id or "": limits.rate_limits}
    buckets.update(limits.rate_limits_by_limit_id or {})
    for name, bucket in buckets.items():
        for window in (bucket.primary, bucket.secondary):
            if window:
                fields = {
                    "minutes": window.get("windowDurationMins"),
                    "usedPercent": window.get("usedPercent"),
                    "resetsAt": window.get("resetsAt"),
                    "name": name,
                }
                yield UsageWindow.model_validate(fields)


@dataclass(frozen=True)
class _UsageQuery:
    """How to ask one program for its account's windows."""

    arguments: tuple[str, ...]
    messages: tuple[dict[str, Any], ...]
    parse_reply: Callable[[object], WindowReading | None]


_CLIENT_INFO = {"name": "rollproof", "version": rollproof_evidence.__version__}
_QUERIES = {
    WindowSource.CLAUDE: _UsageQuery(
        ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
        ({"type": "control_request", "request_id": "1", "request": {"subtype": "get_usage", "skip_behaviors": True}},),
        parse_claude_reply,
    ),
    WindowSource.CODEX: _UsageQuery(
        ("app-server",),
        (
            {"id": "hello", "method": "initialize", "params": {"clientInfo": _CLIENT_INFO}},
            {"method": "initialized"},
            {"id": "limits", "method": "account/rateLimits/read"},
        ),
        parse_codex_reply,
    ),
}


def take_reading(arm: Arm, worker: Worker, folder: str, cancel_fd: int) -> WindowReading | TrialStop:
    """Read the arm's windows, or return why they could not be read.

    A --windows command runs in `folder`. The request is cancelled when `cancel_fd` becomes readable.
    """
    try:
        if arm.source in _QUERIES:
            return _query_program(_QUERIES[arm.source], worker, cancel_fd)
        return _query_command(str(arm.source_command), folder, cancel_fd)
    except ValidationError as error:
        problem = files.describe_first_problem(error, whole="its output")
        return TrialStop("READING_AMBIGUOUS", f"The reading cannot be parsed: {problem}")
    except (NoReadingError, OSError) as error:
        return TrialStop("READING_MISSING", f"There is no reading from {arm.source_command or arm.source}: {error}.")


def _query_command(command: str, folder: str, cancel_fd: int) -> WindowReading:
    stdout = OutputTail(_MAX_OUTPUT_BYTES)
    stderr = OutputTail(_MAX_STDERR_BYTES)
    with Boundary(cancel_fd=cancel_fd) as boundary:
        boundary.launch(("sh", "-c", command), folder, os.environ, _TIMEOUT_SECONDS)
        result = boundary.wait(stdout.write, stderr.write)
    if result.code is None:
        raise _no_reading_error("it gave no answer", stderr.text())
    if result.code != 0:
        raise _no_reading_error(f"it exited with code {result.code}", stderr.text())
    text = stdout.text().lstrip("\ufeff").strip()
    if not text:
        raise _no_reading_error("it printed nothing", stderr.text())
    return WindowReading.model_validate_json(text)


def _query_program(query: _UsageQuery, worker: Worker, cancel_fd: int) -> WindowReading:
    stdout = OutputTail(_MAX_OUTPUT_BYTES)
    stderr = OutputTail(_MAX_STDERR_BYTES)
    readings: list[WindowReading] = []
    with tempfile.TemporaryDirectory() as empty_folder, Boundary(cancel_fd=cancel_fd) as boundary:

        def on_output(data: bytes) -> None:
            stdout.write(data)
            for message in _parse_complete_lines(stdout.text()):
                if reading := query.parse_reply(message):
                    readings.append(reading)
            if readings:
                boundary.kill()

        boundary.launch((*worker.command, *query.arguments), empty_folder, worker.environment, _TIMEOUT_SECONDS)
        requests = "".join(f"{json.dumps(message)}\n" for message in query.messages)
        boundary.wait(on_output, stderr.write, requests.encode(), keep_stdin_open=True)
    if not readings:
        raise _no_reading_error("it gave no answer", stderr.text())
    return readings[0]


def _parse_complete_lines(output: str) -> Iterator[object]:
    """Yield the JSON value of each line that has ended. Lines that are not JSON are skipped."""
    for line in output.split("\n")[:-1]:
        try:
            message = json.loads(line)
        except json.JSONDecodeError as error:
            diagnostics.debug(f"Skipped a line that is not JSON while reading the windows: {error}")
        else:
            yield message


def _no_reading_error(problem: str, stderr: str) -> NoReadingError:
    return NoReadingError(f"{problem}. {stderr}".strip(" .\n"))


class WindowMonitor:
    """Keeps the first and the latest reading of one arm's account. With no readings, it never stops the work."""

    def __init__(self, guard: WindowGuard) -> None:
        self._guard = guard
        self.first: WindowReading | None = None
        self.latest: WindowReading | None = None
        self._stop: TrialStop | None = None

    def update(self, result: WindowReading | TrialStop) -> None:
        """Take in a new reading, or the reason why there is none."""
        if isinstance(result, TrialStop):
            self._stop = self._stop or result
            return
        self.first = self.first or result
        self.latest = result
        self.find_stop()  # Judge the reading before a later one replaces it.

    def find_stop(self) -> TrialStop | None:
        """Return why work must stop, if it must. The first reason is final, whatever is read later."""
        if self.first and self.latest:
            stop = windows.judge_reading(self._guard, self.latest, self.first, records.now())
            if stop and not self._stop:
                self._stop = stop
        return self._stop


@contextmanager
def monitor_windows(arm: Arm, worker: Worker, guard: WindowGuard, folder: str) -> Iterator[WindowMonitor]:
    """Read the arm's windows once before yielding, and then repeatedly in the background.

    If the readings stop coming, the latest one goes stale, which stops the work.
    """
    monitor = WindowMonitor(guard)
    if arm.source is None:
        yield monitor
        return
    done = threading.Event()
    cancel_fd, write_fd = os.pipe()

    def keep_reading() -> None:
        while not done.wait(guard.poll_seconds) and not monitor.find_stop():
            result = take_reading(arm, worker, folder, cancel_fd)
            if not done.is_set():
                monitor.update(result)

    reader = threading.Thread(target=keep_reading, daemon=True)
    try:
        monitor.update(take_reading(arm, worker, folder, cancel_fd))
        reader.start()
        yield monitor
    finally:
        done.set()
        os.close(write_fd)
        if reader.is_alive():
            reader.join()
        os.close(cancel_fd)
