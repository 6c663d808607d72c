"""The four answers that Rollproof gives."""

from collections.abc import Iterable
from enum import StrEnum


class Verdict(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    UNKNOWN = "UNKNOWN"
    WAITING = "WAITING"


_WORST_FIRST = (Verdict.FAIL, Verdict.UNKNOWN, Verdict.WAITING, Verdict.PASS)


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the worst of the verdicts. With no verdicts nothing is proved, so the result is UNKNOWN."""
    return min(verdicts, key=_WORST_FIRST.index, default=Verdict.UNKNOWN)
