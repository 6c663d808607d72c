"""Text from logs, commits, branches and workers, made safe to show."""

import re

ESCAPE_SEQUENCE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def plain_text(text: str) -> str:
    """Without escape sequences, control characters and changes of writing direction."""
    return re.sub(f"{ESCAPE_SEQUENCE}|{_CONTROL}", "", text).encode(errors="backslashreplace").decode()


def escape_controls(text: str) -> str:
    """With those shown as escapes, for code: dropping them there would hide what is under review."""
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], text)


def truncate(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
