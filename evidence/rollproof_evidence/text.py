"""Make text from logs, commits, branches and workers safe to show, and format counts and lists."""

import re
from collections.abc import Iterable

ESCAPE_SEQUENCE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def plain_text(text: str) -> str:
    """Return the text without escape sequences, control characters and changes of writing direction."""
    return re.sub(f"{ESCAPE_SEQUENCE}|{_CONTROL}", "", text).encode(errors="backslashreplace").decode()


def escape_controls(text: str) -> str:
    """Show control characters as escapes. Use this for code, where dropping them would hide what is under review."""
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], text)


def truncate(text: str, length: int) -> str:
    """Shorten text to at most `length` characters, ending with an ellipsis if anything was cut."""
    return text if len(text) <= length else f"{text[: length - 1]}…"


def count_of(number: int, singular: str, plural: str | None = None) -> str:
    """Return a number with its noun, such as "1 tool" or "3 tools"."""
    if number == 1:
        return f"1 {singular}"
    return f"{number} {plural or singular + 's'}"


def list_some(items: Iterable[str], limit: int = 5, separator: str = ", ") -> str:
    """Join the first `limit` items, and count the rest: "a, b and 3 more"."""
    listed = list(items)
    text = separator.join(listed[:limit])
    if len(listed) > limit:
        return f"{text} and {len(listed) - limit} more"
    return text
