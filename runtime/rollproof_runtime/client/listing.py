"""The four lists that a server has, and how their pages add up. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.text import count_of
from rollproof_runtime.client.errors import TOO_LARGE, InvalidAnswerError
from rollproof_runtime.client.exchange import PROMPT_PREFIX, RESOURCE_PREFIX

_MAX_ITEMS = 100_000
_MAX_PAGES = 5_000
_MAX_PAGES_WITH_NOTHING_NEW = 100


@dataclass(frozen=True)
class ListKind:
    method: str
    key: str
    id_field: str
    prefix: str
    """What goes before an item's name or URI in a path."""
    sdk_method: str

    @property
    def capability(self) -> str:
        return self.method.partition("/")[0]


TOOLS = ListKind("tools/list", "tools", "name", "", "list_tools")
PROMPTS = ListKind("prompts/list", "prompts", "name", PROMPT_PREFIX, "list_prompts")
RESOURCES = ListKind("resources/list", "resources", "uri", RESOURCE_PREFIX, "list_resources")
TEMPLATES = ListKind(
    "resources/templates/list", "resourceTemplates", "uriTemplate", RESOURCE_PREFIX, "list_resource_templates"
)


@dataclass(frozen=True)
class InvalidField:
    item: str | None
    """The name or URI of the item that has the field, if it has one."""
    path: tuple[str, ...]
    reason: str


@dataclass
class PagedList:
    kind: ListKind
    items: list[dict[str, Any]] = field(default_factory=list)
    """Each item that has a name or a URI, as it was on the wire."""
    invalid: list[InvalidField] = field(default_factory=list)
    """What the SDK's client refuses in the answer."""
    has_null_cursor: bool = False
    on_later_pages: dict[str, bool] = field(default_factory=dict)
    """The names after the first page, each with whether an empty cursor comes before it."""
    _last_cursor: str | None = None
    _names: set[str] = field(default_factory=set)
    _cursors: set[str] = field(default_factory=set)
    _idle_pages: int = 0

    def add_page(self, page: Mapping[str, Any], problems: Iterable[Mapping[str, Any]]) -> str | None:
        """Add a page with the SDK's validation errors, and return the next cursor. An empty string is a cursor too."""
        kind = self.kind
        items = page.get(kind.key)
        cursor = page.get("nextCursor")
        if not isinstance(items, list) or not isinstance(cursor, str | None):
            raise InvalidAnswerError(f"{kind.method}: expected a list in {kind.key}, and a string in any nextCursor.")
        is_first = not self._cursors
        self.has_null_cursor = cursor is None and "nextCursor" in page
        names = [item.get(kind.id_field) if isinstance(item, dict) else None for item in items]
        new_names = {name for name in names if isinstance(name, str)} - self._names
        if self._last_cursor == "" and not new_names:
            return None  # Some servers end a list with an empty cursor, and take that cursor for the start.
        if self._last_cursor == "" == cursor:
            cursor = None
        if not is_first:
            self.on_later_pages |= dict.fromkeys(sorted(new_names), "" in self._cursors)
        self._last_cursor = cursor
        for problem in problems:
            match problem["loc"]:
                case (kind.key, int(index), *path) if isinstance(names[index], str):
                    self.invalid.append(InvalidField(names[index], tuple(map(str, path)), problem["msg"]))
                case path:
                    self.invalid.append(InvalidField(None, tuple(map(str, path)), problem["msg"]))
        self.items += [item for item, name in zip(items, names, strict=True) if isinstance(name, str)]
        self._names |= new_names
        self._idle_pages = 0 if new_names else self._idle_pages + 1
        if cursor is not None:
            self._refuse_endless(cursor)
            self._cursors.add(cursor)
        return cursor

    def describe_unfinished(self) -> UnobservableError:
        progress = f"{count_of(len(self._cursors), 'page')} and {len(self.items):,} items"
        message = f"{self.kind.method} has not ended after {progress}. Does its last page leave nextCursor out?"
        return UnobservableError(TOO_LARGE, message)

    def _refuse_endless(self, cursor: str) -> None:
        method = self.kind.method
        advice = "Leave nextCursor out of the last page."
        if cursor in self._cursors:
            raise InvalidAnswerError(f"{method} never ends: it gives the cursor {cursor[:50]!r} again. {advice}")
        if self._idle_pages == _MAX_PAGES_WITH_NOTHING_NEW:
            raise InvalidAnswerError(f"{method} never ends: {self._idle_pages} pages had nothing new. {advice}")
        if len(self._cursors) == _MAX_PAGES or len(self.items) > _MAX_ITEMS:
            raise self.describe_unfinished()
