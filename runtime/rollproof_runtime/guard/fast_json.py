"""JSON in and out through the json module's own C half. Its Python half imports `re`, which costs half a start."""

import _json


class _Defaults:
    strict, object_hook, object_pairs_hook = True, None, None
    parse_float, parse_int, parse_constant = float, int, float


def loads(text: str) -> object:
    try:
        value, end = _json.make_scanner(_Defaults)(text, 0)  # type: ignore[arg-type]
        if not text[end:].strip():
            return value
    except (StopIteration, SystemError, ValueError):  # Without json imported, it cannot even name its error.
        pass
    import json

    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"its input is not JSON: {error}") from None


def dumps(value: object) -> str:
    """Of objects and strings."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dumps(key)}: {dumps(each)}" for key, each in value.items()) + "}"
    return _json.encode_basestring_ascii(str(value))
