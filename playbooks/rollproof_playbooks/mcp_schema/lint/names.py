"""Check the names of a server's tools, as each host will rewrite them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rollproof_evidence.text import list_some
from rollproof_playbooks.mcp_schema.lint.rules import SERVER_NAME, Violation

_GEMINI_MAX_LENGTH = 63
_GEMINI_KEPT_AT_EACH_END = 30
_NOT_FOR_APIS = re.compile(r"[^A-Za-z0-9_-]")
_NOT_FOR_GEMINI = re.compile(r"[^A-Za-z0-9_.:-]")


def check_names(names: Sequence[str]) -> Iterator[Violation]:
    """`names` is in the order in which the server lists them."""
    counts = Counter(names)
    for name, count in counts.items():
        if count > 1:
            yield Violation("duplicate-name", name, "name", count, ("tool",))
        if unusual := _NOT_FOR_APIS.findall(name):
            cases = ("gemini",) if _NOT_FOR_GEMINI.search(name) else ()
            yield Violation("name-characters", name, "name", list_some(map(repr, dict.fromkeys(unusual))), cases)
        if name == "ask_user":
            yield Violation("reserved-name", name, "name")
        if limits := tuple(f"over-{limit}" for limit in (52, 64, 115) if len(name) > limit):
            yield Violation("name-length", name, "name", len(name), limits)
    yield from _find_collisions(list(counts))


def _find_collisions(names: list[str]) -> Iterator[Violation]:
    affected: dict[str, dict[str, str]] = {}
    """For each name, the hosts that lose or rename it, each with another name that it collides with."""

    def compare(host: str, rewrite: Callable[[str], str], kept: int | None) -> None:
        groups: dict[str, list[str]] = {}
        for name in names:
            groups.setdefault(rewrite(name), []).append(name)
        for group in (group for group in groups.values() if len(group) > 1):
            for name in group:
                if kept is None or name != group[kept]:
                    affected.setdefault(name, {})[host] = group[1] if name == group[0] else group[0]

    compare("claude", lambda name: _NOT_FOR_APIS.sub("_", name), kept=0)
    compare("opencode", lambda name: _NOT_FOR_APIS.sub("_", name), kept=-1)
    compare("gemini", _rewrite_for_gemini, kept=-1)
    compare("codex", lambda name: _NOT_FOR_APIS.sub("_", name).replace("-", "_"), kept=None)
    for name, others in affected.items():
        yield Violation("name-collision", name, "name", list_some(dict.fromkeys(others.values())), tuple(others))


def _rewrite_for_gemini(name: str) -> str:
    full = f"mcp_{SERVER_NAME}_{_NOT_FOR_GEMINI.sub('_', name)}"
    if len(full) <= _GEMINI_MAX_LENGTH:
        return full
    return f"{full[:_GEMINI_KEPT_AT_EACH_END]}...{full[-_GEMINI_KEPT_AT_EACH_END:]}"
