"""Parsing durations as people write them: 90, 90s, 1m30s, 1.5h, 250ms."""

import re

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART_PATTERN = r"([0-9]+(?:\.[0-9]+)?)\s*(ms|s|m|h)\s*"


def parse(text: str) -> float:
    """Parse a positive duration, and return it in seconds. A number without a unit is seconds."""
    normalized = text.strip().lower()
    if normalized.replace(".", "", 1).isdigit():
        normalized += "s"
    if not re.fullmatch(f"(?:{_PART_PATTERN})+", normalized):
        raise ValueError(f"expected a duration such as 90, 90s or 1m30s, found {text!r}")
    seconds = sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in re.findall(_PART_PATTERN, normalized))
    if not seconds:
        raise ValueError("expected a duration above zero")
    return seconds
