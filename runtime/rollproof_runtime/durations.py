"""Durations as people write them: 90, 90s, 1m30s, 1.5h, 250ms."""

import re

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = r"([0-9]+(?:\.[0-9]+)?)\s*(ms|s|m|h)\s*"


def parse(text: str) -> float:
    """Seconds. A bare number is seconds."""
    spelled = text.strip().lower()
    if spelled.replace(".", "", 1).isdigit():
        spelled += "s"
    if not re.fullmatch(f"(?:{_PART})+", spelled):
        raise ValueError(f"expected a duration such as 90, 90s or 1m30s, found {text!r}")
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, spelled))
    if not seconds:
        raise ValueError("expected a duration above zero")
    return seconds
