"""The two calculations behind a report. No I/O."""

import math
from statistics import NormalDist

ALPHA = 0.05
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


def wilson_interval(rate: float, count: int) -> tuple[float, float]:
    """Wilson's score interval."""
    spread = _Z**2 / count
    middle = (rate + spread / 2) / (1 + spread)
    half = math.sqrt(spread * (rate * (1 - rate) + spread / 4)) / (1 + spread)
    return max(0, min(rate, middle - half)), min(1, max(rate, middle + half))


def sign_test(wins: int, losses: int) -> float:
    """The chance of a split at least this uneven, either way, between arms that are equally good."""
    tosses = wins + losses
    tail = sum(math.comb(tosses, count) for count in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / (1 << tosses))
