"""Read and write JSON with the json module's C extension.

The module's Python part imports `re`, which would add half of the interpreter's start-up time.
"""

import _json

from rollproof_runtime.guard import GuardError


class _ScannerSettings:
    """The attributes that the C scanner reads from a `json.JSONDecoder`."""

    strict = True
    object_hook = None
    object_pairs_hook = None
    parse_float = float
    parse_int = int
    parse_constant = float


def loads(text: str) -> object:
    """Parse JSON. Raise GuardError if the text is not valid."""
    try:
        value, end = _json.make_scanner(_ScannerSettings)(text, 0)  # type: ignore[arg-type]
    except (StopIteration, SystemError, ValueError, RecursionError):
        # The scanner raises SystemError because it cannot find JSONDecodeError unless json is imported.
        return _load_with_json_module(text)
    return _load_with_json_module(text) if text[end:].strip() else value


def dumps(value: object) -> str:
    """Serialize a value that is made of dictionaries and strings."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dumps(key)}: {dumps(item)}" for key, item in value.items()) + "}"
    return _json.encode_basestring_ascii(str(value))


def _load_with_json_module(text: str) -> object:
    """Parse text that the scanner alone rejects. The json module accepts leading spaces, and explains errors."""
    import json

    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GuardError(f"the input is not JSON: {error}") from None
