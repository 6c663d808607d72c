"""The rule that stops work before an account's usage windows fill up. No I/O.

Work may continue only while the latest reading
1. exists, and has every window that has a limit;
2. is recent, and describes windows that had not ended when it was taken;
3. has one value for each window, and is from the same account as the first reading;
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
    """A period in which an account may spend a limited amount, and how much of that amount is used."""

    minutes: int
    used_percent: StrictFloat = Field(allow_inf_nan=False)
    resets_at: AwareDatetime | None = None
    name: str = ""
    """Distinguishes windows of the same length, such as a window for a single model."""

    def __str__(self) -> str:
        length = _WINDOW_LABELS.get(self.minutes, f"{self.minutes}-minute")
        return f"{length} window ({self.name})" if self.name else f"{length} window"


class WindowReading(Model):
    """The state of an account's windows at one moment."""

    observed_at: AwareDatetime
    windows: tuple[UsageWindow, ...]
    exhausted: StrictBool = False
    account: str | None = None


class WindowGuard(Model):
    """A plan's limits on the windows, and how recent a reading must be."""

    limits: dict[str, float]
    """The limits in percent, by the keys of WINDOW_MINUTES."""
    poll_seconds: float
    max_age_seconds: float


@dataclass(frozen=True)
class TrialStop:
    """Why a trial's worker ended, or why it must not start or continue."""

    code: str
    summary: str


def judge_reading(guard: WindowGuard, reading: WindowReading, first: WindowReading, now: datetime) -> TrialStop | None:
    """Return why work must stop, or None if it may continue. `first` is the trial's first reading."""
    windows = reading.windows
    limits = {WINDOW_MINUTES[name]: percent for name, percent in guard.limits.items()}
    if reading.exhausted:
        return TrialStop("WINDOW_EXHAUSTED", "The account has nothing left to spend.")
    missing = limits.keys() - {window.minutes for window in windows}
    if missing:
        return TrialStop("READING_MISSING", f"The reading has no {_WINDOW_LABELS[max(missing)]} window.")
    age = (now - reading.observed_at).total_seconds()
    if age > guard.max_age_seconds:
        return TrialStop("READING_STALE", f"The latest reading is {age:.0f} s old.")
    if reading.observed_at - now > _MAX_CLOCK_SKEW:
        return TrialStop("READING_AMBIGUOUS", "The reading is dated in the future.")
    if reading.account != first.account:
        return TrialStop("READING_AMBIGUOUS", "The reading is from a different account than the first reading.")
    if len({(window.minutes, window.name) for window in windows}) < len(set(windows)):
        return TrialStop("READING_AMBIGUOUS", "The reading has conflicting values for one window.")
    for window in windows:
        if window.used_percent < 0:
            return TrialStop("READING_AMBIGUOUS", f"The {window} is at {window.used_percent}%.")
        if window.resets_at and reading.observed_at - window.resets_at > _MAX_CLOCK_SKEW:
            return TrialStop("READING_STALE", f"The reading describes a {window} that has ended.")
        if window.used_percent >= 100:
            return TrialStop("WINDOW_EXHAUSTED", f"The {window} is used up.")
        limit = limits.get(window.minutes, math.inf)
        if window.used_percent >= limit:
            return TrialStop(
                "WINDOW_LIMIT", f"The {window} is at {window.used_percent:g}%, and its limit is {limit:g}%."
            )
    return None
