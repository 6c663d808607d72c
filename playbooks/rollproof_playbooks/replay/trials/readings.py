"""Asking how much of an account's windows is used. No question here reaches a model."""

import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

import rollproof_evidence
from rollproof_playbooks.replay import records
from rollproof_playbooks.replay.trials import windows
from rollproof_playbooks.replay.trials.plan import Arm, WindowSource
from rollproof_playbooks.replay.trials.windows import TrialStop, UsageWindow, WindowGuard, WindowReading
from rollproof_runtime.agents.readiness import Worker
from rollproof_runtime.process.boundary import Boundary, Tail

_PATIENCE_SECONDS = 30
_OUTPUT_LIMIT = 1 << 20

Json = dict[str, Any]


class NoReadingError(Exception):
    pass


def parse_claude_reply(reply: Json) -> WindowReading | None:
    """From the answer to the control request `get_usage`. None for any other line."""
    match reply:
        case {"type": "control_response", "response": {"response": {"rate_limits": dict(limits)}}}:
            lengths = {"five_hour": windows.WINDOW_MINUTES["fiveHour"], "seven_day": windows.WINDOW_MINUTES["sevenDay"]}
            found = [
                UsageWindow(
                    minutes=minutes, used_percent=used, resets_at=each.get("resets_at"), name=key[len(start) + 1 :]
                )
                for start, minutes in lengths.items()
                for key, each in limits.items()
                if key.startswith(start) and isinstance(each, dict) and (used := each.get("utilization")) is not None
            ]
            return WindowReading(observed_at=records.now(), windows=tuple(found))
        case {"type": "control_response", "response": answer}:
            raise NoReadingError(answer.get("error") or "Claude Code says that this login has no windows")
    return None


def parse_codex_reply(reply: Json) -> WindowReading | None:
    """From the app server's answer to `account/rateLimits/read`. None for any other line."""
    match reply:
        case {"id": "limits", "result": {"rateLimits": main} as result}:
            buckets = {main.get("limitId") or "": main} | (result.get("rateLimitsByLimitId") or {})
            found = [
                UsageWindow(
                    minutes=each["windowDurationMins"],
                    used_percent=each["usedPercent"],
                    resets_at=each.get("resetsAt"),
                    name=name,
                )
                for name, bucket in buckets.items()
                for each in filter(None, (bucket.get("primary"), bucket.get("secondary")))
            ]
            reached = bool(main.get("rateLimitReachedType") or main.get("spendControlReached"))
            exhausted = reached or result.get("ordinaryUsageAllowed") is False
            return WindowReading(
                observed_at=records.now(), windows=tuple(found), exhausted=exhausted, account=result.get("accountId")
            )
        case {"error": {"message": message}}:
            raise NoReadingError(message)
    return None


@dataclass(frozen=True)
class _Question:
    arguments: tuple[str, ...]
    messages: tuple[Json, ...]
    understand: Callable[[Json], WindowReading | None]


_US = {"name": "rollproof", "version": rollproof_evidence.__version__}
_QUESTIONS = {
    WindowSource.CLAUDE: _Question(
        ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
        ({"type": "control_request", "request_id": "1", "request": {"subtype": "get_usage", "skip_behaviors": True}},),
        parse_claude_reply,
    ),
    WindowSource.CODEX: _Question(
        ("app-server",),
        (
            {"id": "hello", "method": "initialize", "params": {"clientInfo": _US}},
            {"method": "initialized"},
            {"id": "limits", "method": "account/rateLimits/read"},
        ),
        parse_codex_reply,
    ),
}


def take_reading(arm: Arm, worker: Worker, folder: str, stop: int) -> WindowReading | TrialStop:
    """A command runs in `folder`. A readable `stop` ends the question."""
    try:
        if arm.source in _QUESTIONS:
            return _ask_program(_QUESTIONS[arm.source], worker, stop)
        return _ask_command(str(arm.source_command), folder, stop)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its output"
        return TrialStop("READING_AMBIGUOUS", f"The reading cannot be understood: {where}: {first['msg']}.")
    except (AttributeError, LookupError, TypeError) as error:
        return TrialStop("READING_AMBIGUOUS", f"The reading is not of the shape that was expected: {error!r}.")
    except (NoReadingError, OSError) as error:
        return TrialStop("READING_MISSING", f"There is no reading from {arm.source_command or arm.source}: {error}.")


def _ask_command(command: str, folder: str, stop: int) -> WindowReading:
    output, stderr = Tail(_OUTPUT_LIMIT), Tail(300)
    with Boundary(stop=stop) as boundary:
        boundary.launch(("sh", "-c", command), folder, os.environ, _PATIENCE_SECONDS)
        ended = boundary.wait(output.write, stderr.write)
    if ended.code != 0 or not (text := output.text().lstrip("\ufeff").strip()):
        how = {None: "it gave no answer", 0: "it printed nothing"}.get(ended.code, f"it exited with code {ended.code}")
        raise NoReadingError(f"{how}. {stderr.text()}".strip(" .\n"))
    return WindowReading.model_validate_json(text)


def _ask_program(question: _Question, worker: Worker, stop: int) -> WindowReading:
    output, stderr = Tail(_OUTPUT_LIMIT), Tail(300)
    found: list[WindowReading] = []
    with tempfile.TemporaryDirectory() as empty, Boundary(stop=stop) as boundary:

        def on_output(data: bytes) -> None:
            output.write(data)
            for line in output.text().split("\n")[:-1]:
                with suppress(json.JSONDecodeError):
                    found.extend(filter(None, [question.understand(json.loads(line))]))
            if found:
                boundary.kill()

        boundary.launch((*worker.command, *question.arguments), empty, worker.environment, _PATIENCE_SECONDS)
        asked = "".join(f"{json.dumps(message)}\n" for message in question.messages)
        boundary.wait(on_output, stderr.write, asked.encode(), hold=True)
    if not found:
        raise NoReadingError(f"it gave no answer. {stderr.text()}".strip(" .\n"))
    return found[0]


class WindowMonitor:
    """The latest reading of one arm's account. For an arm with no windows it has nothing against anything."""

    def __init__(self, guard: WindowGuard) -> None:
        self._guard = guard
        self.first: WindowReading | None = None
        self.latest: WindowReading | None = None
        self._stop: TrialStop | None = None

    def note(self, found: WindowReading | TrialStop) -> None:
        if isinstance(found, TrialStop):
            self._stop = self._stop or found
        else:
            self.first, self.latest = self.first or found, found
            self.find_stop()

    def find_stop(self) -> TrialStop | None:
        """The first one stands, whatever is read later."""
        if (
            self.first
            and self.latest
            and (stop := windows.judge_reading(self._guard, self.latest, self.first, records.now()))
        ):
            self._stop = self._stop or stop
        return self._stop


@contextmanager
def monitor_windows(arm: Arm, worker: Worker, guard: WindowGuard, folder: str) -> Iterator[WindowMonitor]:
    """The first reading is taken before this yields. Should the later ones stop coming, the latest goes stale."""
    meter, done = WindowMonitor(guard), threading.Event()
    if arm.source is None:
        yield meter
        return
    stop, trigger = os.pipe()

    def keep_reading() -> None:
        while not (done.wait(guard.poll_seconds) or meter.find_stop()):
            found = take_reading(arm, worker, folder, stop)
            if not done.is_set():
                meter.note(found)

    reader = threading.Thread(target=keep_reading, daemon=True)
    try:
        meter.note(take_reading(arm, worker, folder, stop))
        reader.start()
        yield meter
    finally:
        done.set()
        os.close(trigger)
        if reader.is_alive():
            reader.join()
        os.close(stop)
