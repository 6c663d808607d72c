"""The statistics that a report uses. No I/O."""

import math
from statistics import NormalDist

ALPHA = 0.05
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


def wilson_interval(rate: float, count: int) -> tuple[float, float]:
    """Return Wilson's 95% score interval for a rate that was observed over `count` samples."""
    spread = _Z**2 / count
    middle = (rate + spread / 2) / (1 + spread)
    half_width = math.sqrt(spread * (rate * (1 - rate) + spread / 4)) / (1 + spread)
    return max(0, min(rate, middle - half_width)), min(1, max(rate, middle + half_width))


def sign_test(wins: int, losses: int) -> float:
    """Return the probability that equally good arms give a split at least this uneven, in either direction."""
    tosses = wins + losses
    tail = sum(math.comb(tosses, count) for count in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / (1 << tosses))
