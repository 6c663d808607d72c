"""The window guard's rule. No I/O.

Work may go on only while the latest reading
1. is there, and has every window that has a limit;
2. is recent, and of windows that had not ended when it was taken;
3. says one thing of each window, and is of the account that the first was of;
4. shows nothing exhausted, and each window under its limit.
"""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import AwareDatetime, Field, StrictBool, StrictFloat

from rollproof_evidence.model import Model

WINDOW_MINUTES = {"fiveHour": 300, "sevenDay": 10_080}
_WINDOW_LABELS = {300: "five-hour", 10_080: "seven-day"}
_MAX_CLOCK_SKEW = timedelta(seconds=60)


class UsageWindow(Model):
    minutes: int
    used_percent: StrictFloat = Field(allow_inf_nan=False)
    resets_at: AwareDatetime | None = None
    name: str = ""
    """Tells two windows of one length apart, such as one for a single model."""

    def __str__(self) -> str:
        return (
            f"{_WINDOW_LABELS.get(self.minutes, f'{self.minutes}-minute')} window{f' ({self.name})' * bool(self.name)}"
        )


class WindowReading(Model):
    observed_at: AwareDatetime
    windows: tuple[UsageWindow, ...]
    exhausted: StrictBool = False
    account: str | None = None


class WindowGuard(Model):
    limits: dict[str, float]
    """In percent, by the keys of MINUTES."""
    poll_seconds: float
    max_age_seconds: float


@dataclass(frozen=True)
class TrialStop:
    code: str
    summary: str


def judge_reading(guard: WindowGuard, reading: WindowReading, first: WindowReading, now: datetime) -> TrialStop | None:
    windows = reading.windows
    limits = {WINDOW_MINUTES[name]: percent for name, percent in guard.limits.items()}
    if reading.exhausted:
        return TrialStop("WINDOW_EXHAUSTED", "The account has nothing left to spend.")
    for minutes in limits.keys() - {window.minutes for window in windows}:
        return TrialStop("READING_MISSING", f"The reading has no {_WINDOW_LABELS[minutes]} window.")
    if (age := (now - reading.observed_at).total_seconds()) > guard.max_age_seconds:
        return TrialStop("READING_STALE", f"The latest reading is {age:.0f} s old.")
    if reading.observed_at - now > _MAX_CLOCK_SKEW:
        return TrialStop("READING_AMBIGUOUS", "The reading is dated in the future.")
    if reading.account != first.account:
        return TrialStop("READING_AMBIGUOUS", "The reading is of another account than the first was.")
    if len({(window.minutes, window.name) for window in windows}) < len(set(windows)):
        return TrialStop("READING_AMBIGUOUS", "The reading says two things of one window.")
    for window in windows:
        if window.used_percent < 0:
            return TrialStop("READING_AMBIGUOUS", f"The {window} is at {window.used_percent}%.")
        if window.resets_at and reading.observed_at - window.resets_at > _MAX_CLOCK_SKEW:
            return TrialStop("READING_STALE", f"The reading is of a {window} that has ended.")
        if window.used_percent >= 100:
            return TrialStop("WINDOW_EXHAUSTED", f"The {window} is used up.")
        if window.used_percent >= (limit := limits.get(window.minutes, math.inf)):
            return TrialStop(
                "WINDOW_LIMIT", f"The {window} is at {window.used_percent:g}%, and its limit is {limit:g}%."
            )
    return None
