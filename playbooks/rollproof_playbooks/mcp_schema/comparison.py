"""Compare two whole surfaces of a server. No I/O."""

from collections.abc import Callable, Iterator
from typing import Any

from rollproof_playbooks.mcp_schema import difference
from rollproof_playbooks.mcp_schema.snapshot import Items, Snapshot
from rollproof_playbooks.surface_details import Difference, DifferenceKind
from rollproof_runtime.client.exchange import PROMPT_PREFIX, RESOURCE_PREFIX

_Item = dict[str, Any]
_WORDING_KEYS = ("name", "title", "description")


def compare_snapshots(before: Snapshot, current: Snapshot) -> list[Difference]:
    changes = difference.compare_tool_lists(before.tools, current.tools)
    if before.speaks_legacy and current.speaks_legacy is False:
        changes.append(_breaking("initialize", "the older handshake is refused"))
    elif before.legacy_tools is not None or current.legacy_tools is not None:
        changes += difference.compare_tool_lists(before.for_legacy_hosts, current.for_legacy_hosts)
    if before.conditional_tools is not None and current.conditional_tools is not None:
        old_tools = before.tools + before.conditional_tools
        changes += difference.compare_tool_lists(old_tools, current.tools + current.conditional_tools)
    old_lists = _index_lists(before)
    for noun, new in _index_lists(current).items():
        if noun in old_lists:
            changes += _compare_items(
                noun, old_lists[noun], new, _compare_prompts if noun == "prompt" else _compare_resources
            )
    if before.capabilities is not None and current.capabilities is not None:
        changes += _compare_capabilities(before.capabilities, current.capabilities)
        if (before.instructions or "") != (current.instructions or ""):
            kind = DifferenceKind.WORDING if current.instructions else DifferenceKind.WARNING
            what = "the instructions changed" if current.instructions else "the instructions were removed"
            changes.append(Difference(path="instructions", kind=kind, what=what))
    return list(dict.fromkeys(changes))


def list_not_compared(before: Snapshot, current: Snapshot) -> list[str]:
    """Name the parts that one of two surfaces did not record."""
    parts = {
        "prompts": (before.prompts, current.prompts),
        "resources": (before.resources, current.resources),
        "resource templates": (before.resource_templates, current.resource_templates),
        "capabilities": (before.capabilities, current.capabilities),
        "instructions": (before.capabilities, current.capabilities),
    }
    if before.conditional_tools or current.conditional_tools:
        parts["tools that depend on the client's features"] = (before.conditional_tools, current.conditional_tools)
    return [name for name, pair in parts.items() if None in pair]


def index_prompt_arguments(prompt: _Item) -> dict[str, _Item]:
    arguments = prompt.get("arguments")
    listed = arguments if isinstance(arguments, list) else []
    return {str(argument.get("name")): argument for argument in listed if isinstance(argument, dict)}


def _index_lists(snapshot: Snapshot) -> dict[str, dict[str, _Item]]:
    """Return the items of each recorded list by their paths."""
    lists: dict[str, tuple[Items | None, str, str]] = {
        "prompt": (snapshot.prompts, PROMPT_PREFIX, "name"),
        "resource": (snapshot.resources, RESOURCE_PREFIX, "uri"),
        "resource template": (snapshot.resource_templates, RESOURCE_PREFIX, "uriTemplate"),
    }
    return {
        noun: {prefix + item[key]: item for item in items}
        for noun, (items, prefix, key) in lists.items()
        if items is not None
    }


def _compare_items(
    noun: str,
    old: dict[str, _Item],
    new: dict[str, _Item],
    compare: Callable[[str, _Item, _Item], Iterator[Difference]],
) -> Iterator[Difference]:
    for path in sorted(old.keys() | new.keys()):
        if path not in new:
            yield _breaking(path, f"the {noun} was removed")
        elif path not in old:
            yield Difference(path=path, kind=DifferenceKind.ADDITIVE, what=f"the {noun} was added")
        else:
            yield from _compare_wording(path, old[path], new[path])
            yield from compare(path, old[path], new[path])


def _compare_prompts(path: str, old_prompt: _Item, new_prompt: _Item) -> Iterator[Difference]:
    old = index_prompt_arguments(old_prompt)
    new = index_prompt_arguments(new_prompt)
    for name in sorted(old.keys() | new.keys()):
        argument = f"{path}.{name}"
        was_required = bool(old.get(name, {}).get("required"))
        if name not in new:
            yield _breaking(argument, "the argument was removed")
        elif new[name].get("required") and not was_required:
            yield _breaking(argument, "the argument is now required")
        elif name not in old:
            yield Difference(path=argument, kind=DifferenceKind.ADDITIVE, what="the argument was added")
        elif was_required and not new[name].get("required"):
            yield Difference(path=argument, kind=DifferenceKind.ADDITIVE, what="the argument is now optional")
        else:
            yield from _compare_wording(argument, old[name], new[name])


def _compare_resources(path: str, old: _Item, new: _Item) -> Iterator[Difference]:
    if old.get("mimeType") and old["mimeType"] != new.get("mimeType"):
        what = f"the MIME type is now {new.get('mimeType') or 'not given'}"
        yield Difference(path=path, kind=DifferenceKind.WARNING, what=what)


def _compare_wording(path: str, old: _Item, new: _Item) -> Iterator[Difference]:
    if any(old.get(key) != new.get(key) for key in _WORDING_KEYS):
        yield Difference(path=path, kind=DifferenceKind.WORDING, what=difference.DESCRIPTION_CHANGED)


def _compare_capabilities(old: _Item, new: _Item) -> Iterator[Difference]:
    old_names = list_capabilities(old)
    new_names = list_capabilities(new)
    changed = old_names ^ new_names
    for name in sorted(changed):
        if name.rpartition(".")[0] in changed:
            continue
        if name in new_names:
            yield Difference(path=f"capability:{name}", kind=DifferenceKind.ADDITIVE, what="the capability was added")
        else:
            yield Difference(path=f"capability:{name}", kind=DifferenceKind.WARNING, what="the capability was removed")


def list_capabilities(capabilities: _Item) -> set[str]:
    """Return names such as `resources` and `resources.subscribe`."""
    names = set(capabilities)
    for name, options in capabilities.items():
        if isinstance(options, dict):
            names.update(f"{name}.{option}" for option, value in options.items() if value not in (False, None))
    return names


def _breaking(path: str, what: str) -> Difference:
    return Difference(path=path, kind=DifferenceKind.BREAKING, what=what)
