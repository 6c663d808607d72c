"""Compare two playbooks key by key, without keeping any command or secret. No I/O."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from rollproof_evidence.text import list_some
from rollproof_playbooks.playbook.model import Playbook

Outline = tuple[tuple[str, str], ...]
"""Each key that a playbook sets, with a digest of its value."""

_KEYS_OF_ONE_CHANGE = {"version", "name", "upstream", "change"}
_NAMED_COMMANDS = ("checks", "witnesses")
_LISTS_OF_NAMES = ("require", "allowBreaking", "allow", "hosts", "requiredChecks", "allowSkipped", "ignoreChecks")
_RELAXING_KEYS = ("allowBreaking", "allow", "allowSkipped", "ignoreChecks", "allowMovedUpstream", "ciAfterReady")
_MAX_LISTED = 20


def outline(playbook: Playbook) -> Outline:
    data = playbook.model_dump(mode="json", exclude_defaults=True, exclude=_KEYS_OF_ONE_CHANGE)
    return tuple(
        (key, hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8])
        for key, value in _flatten((), data)
    )


def describe_difference(upstream: Outline, changed: Outline) -> list[str]:
    """Return a line for each requirement that was removed or relaxed, and then the keys that were changed or added."""
    before = dict(upstream)
    after = dict(changed)
    removed = [key for key in before if key not in after]
    added = [key for key in after if key not in before]
    edited = [key for key in before if after.get(key, before[key]) != before[key]]
    lines = [f"playbook: removes {key}" for key in removed if not _is_relaxing(key)]
    lines += [f"playbook: relaxes {key}" for key in added if _is_relaxing(key)]
    others = {
        "changes": edited,
        "adds": [key for key in added if not _is_relaxing(key)],
        "no longer has": [key for key in removed if _is_relaxing(key)],
    }
    return lines + [f"playbook: {verb} {list_some(keys, _MAX_LISTED)}" for verb, keys in others.items() if keys]


def is_weakening(line: str) -> bool:
    return line.startswith(("playbook: removes ", "playbook: relaxes "))


def _is_relaxing(key: str) -> bool:
    return not key.startswith((*_NAMED_COMMANDS, "criteria")) and any(part in _RELAXING_KEYS for part in key.split("."))


def _flatten(path: tuple[str, ...], value: Any) -> Iterator[tuple[str, object]]:
    key = ".".join(path)
    is_named_command = len(path) == 2 and path[0] in _NAMED_COMMANDS
    if isinstance(value, dict) and not is_named_command and path[-1:] != ("env",):
        for name, item in value.items():
            yield from _flatten((*path, name), item)
    elif path == ("criteria",):
        yield from ((f'{key} "{criterion["text"]}"', criterion) for criterion in value)
    elif isinstance(value, list) and path[-1] in _LISTS_OF_NAMES:
        yield from ((f"{key}.{name}", None) for name in value)
    elif isinstance(value, list) and path[-1] == "calls":
        targets = [call.get("tool") or call.get("prompt") or call["resource"] for call in value]
        for target in dict.fromkeys(targets):
            yield f"{key}.{target}", [call for call, own in zip(value, targets, strict=True) if own == target]
    else:
        yield key, value
