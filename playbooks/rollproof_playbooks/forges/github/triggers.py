"""Decide whether a workflow file is sure to start for every new head of a pull request. This module does no I/O."""

import re

import yaml

from rollproof_evidence.diagnostics import debug

_PATTERN_CHARACTER = re.compile(r"[*?+\[!]")
_NEW_HEAD_ACTIVITIES = ["opened", "synchronize"]


def always_runs(workflow: bytes, target: str) -> bool:
    """Return whether the workflow runs for every new head of a pull request into `target`.

    The answer is False if that depends on paths, on a branch pattern or on the kind of activity, and if the file cannot
    be parsed.
    """
    filters = _parse_pull_request_filters(workflow)
    if filters is None or filters.keys() - {"branches", "types"}:
        return False
    activities = _as_list(filters.get("types", _NEW_HEAD_ACTIVITIES))
    if not all(activity in activities for activity in _NEW_HEAD_ACTIVITIES):
        return False
    branches = _as_list(filters.get("branches", "**"))
    has_pattern = any(isinstance(branch, str) and _PATTERN_CHARACTER.search(branch) for branch in branches)
    return branches == ["**"] or (not has_pattern and target in branches)


def _parse_pull_request_filters(workflow: bytes) -> dict[str, object] | None:
    """Return the filters of the workflow's `pull_request` trigger, or None if there is no such trigger."""
    try:
        document = yaml.load(workflow, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # A bad Unicode escape is a ValueError.
        debug(f"A workflow file could not be parsed: {type(error).__name__}.")
        return None
    events = document.get("on") if isinstance(document, dict) else None
    if not isinstance(events, dict):
        return {} if "pull_request" in _as_list(events) else None
    if "pull_request" not in events:
        return None
    filters = events["pull_request"] or {}
    return filters if isinstance(filters, dict) else None


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
