"""Read a server's whole surface."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from http import HTTPStatus
from typing import TYPE_CHECKING

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.redaction import quote_start
from rollproof_playbooks.mcp_schema.snapshot import Items, ProblemKind, ReadingProblem, Snapshot
from rollproof_runtime import client
from rollproof_runtime.client import Endpoint, listing
from rollproof_runtime.client.errors import (
    ErrorResponseError,
    HttpStatusError,
    InvalidAnswerError,
    NoAnswerError,
    TimedOutError,
)
from rollproof_runtime.client.listing import ListKind

if TYPE_CHECKING:
    from rollproof_runtime.client.session import Session

Connect = Callable[[str], AbstractContextManager["Session"]]
"""Opens a session in one of the SDK's modes."""

_STATELESS_SINCE = "2026-07-28"
_METHOD_NOT_FOUND = -32601


def take_snapshot(connect: Connect) -> Snapshot:
    """Read the surface under the newest protocol, and under the older handshake too."""
    with connect("auto") as session:
        newest = read_surface(session)
    return add_legacy_surface(newest, connect)


def add_legacy_surface(newest: Snapshot, connect: Connect) -> Snapshot:
    if newest.protocol < _STATELESS_SINCE:
        return newest.model_copy(update={"speaks_legacy": True})
    with ExitStack() as stack:
        try:
            session = stack.enter_context(connect("legacy"))
        except TimedOutError:
            raise
        except (NoAnswerError, InvalidAnswerError) as error:
            debug(f"The server did not accept the initialize handshake: {error}")
            return newest.model_copy(update={"speaks_legacy": False})
        older = read_surface(session)
    is_same = sorted(older.tools, key=_read_name) == sorted(newest.tools, key=_read_name)
    return newest.model_copy(
        update={
            "speaks_legacy": True,
            "legacy_tools": None if is_same else older.tools,
            "prompts": _keep_shared(newest.prompts, older.prompts, listing.PROMPTS),
            "resources": _keep_shared(newest.resources, older.resources, listing.RESOURCES),
            "resource_templates": _keep_shared(newest.resource_templates, older.resource_templates, listing.TEMPLATES),
            "problems": tuple(dict.fromkeys(newest.problems + older.problems)),
        }
    )


def _keep_shared(newest: Items | None, older: Items | None, kind: ListKind) -> Items | None:
    """Return the items that a host gets whichever protocol it speaks."""
    if newest is None or older is None:
        return None
    names = {item[kind.id_field] for item in older}
    return tuple(item for item in newest if item[kind.id_field] in names)


def add_conditional_tools(snapshot: Snapshot, endpoint: Endpoint, timeout: float) -> Snapshot:
    """Connect once more, as a client that offers every feature."""
    mode = "legacy" if snapshot.protocol < _STATELESS_SINCE else "auto"
    endpoint = replace(endpoint, offers_features=True, is_sse=snapshot.is_sse_only)
    try:
        with client.connect(endpoint, timeout, mode) as session:
            tools = _read_list(session, listing.TOOLS, []) or ()
    except TimedOutError:
        raise
    except (NoAnswerError, InvalidAnswerError) as error:
        problem = ReadingProblem(kind=ProblemKind.FAILS_WITH_FEATURES, path="initialize", detail=error.message)
        return snapshot.model_copy(update={"problems": (*snapshot.problems, problem)})
    known = set(map(_read_name, snapshot.tools))
    return snapshot.model_copy(update={"conditional_tools": tuple(tool for tool in tools if tool["name"] not in known)})


def read_surface(session: "Session") -> Snapshot:
    problems: list[ReadingProblem] = []
    tools = _read_list(session, listing.TOOLS, problems)
    prompts = _read_list(session, listing.PROMPTS, problems)
    resources = _read_list(session, listing.RESOURCES, problems)
    templates = None if resources is None else _read_list(session, listing.TEMPLATES, problems)
    if session.stray_output:
        problems.append(ReadingProblem(kind=ProblemKind.STRAY_OUTPUT, path="stdout", detail=session.stray_output))
    if session.redirect:
        problems.append(ReadingProblem(kind=ProblemKind.REDIRECT, path="url", detail=session.redirect))
    if session.endpoint.is_sse:
        problems.append(ReadingProblem(kind=ProblemKind.SSE_ONLY, path="url"))
    return Snapshot(
        server_name=session.name,
        server_version=session.version,
        protocol=session.protocol,
        tools=tools or (),
        prompts=prompts,
        resources=resources,
        resource_templates=templates,
        capabilities=session.capabilities,
        instructions=session.instructions,
        problems=tuple(dict.fromkeys(problems)),
    )


def _read_name(tool: dict[str, object]) -> str:
    return str(tool["name"])


def _read_list(session: "Session", kind: ListKind, problems: list[ReadingProblem]) -> Items | None:
    """Return a list's items, or None if no answer came. Add what is wrong with the answer to `problems`."""
    is_declared = kind.capability in session.capabilities
    if not is_declared and kind is not listing.TOOLS:
        return ()
    try:
        found = session.list_all(kind)
    except ErrorResponseError as error:
        if not is_declared:
            problems.append(ReadingProblem(kind=ProblemKind.NO_TOOLS_LIST, path=kind.method))
        elif kind is not listing.TEMPLATES or error.rpc_code != _METHOD_NOT_FOUND:
            detail = f"answers with error {error.rpc_code} ({quote_start(error.reason, 200)})"
            problems.append(ReadingProblem(kind=ProblemKind.REFUSED, path=kind.method, detail=detail))
        return ()
    except (TimedOutError, HttpStatusError) as error:
        status = error.status if isinstance(error, HttpStatusError) else None
        if status == HTTPStatus.NOT_FOUND and (kind is listing.TEMPLATES or not is_declared):
            return ()
        if kind is listing.TOOLS:
            raise
        detail = f"answers with HTTP {status}" if status else "does not answer in time"
        problems.append(ReadingProblem(kind=ProblemKind.NO_ANSWER, path=kind.method, detail=detail))
        return None
    for field in found.invalid:
        item = None if field.item is None else kind.prefix + field.item
        path = ".".join(field.path if field.item is not None else (kind.method, *field.path))
        problems.append(ReadingProblem(kind=ProblemKind.INVALID, path=path, item=item, detail=field.reason))
    if found.has_null_cursor and kind is listing.TOOLS:
        problems.append(ReadingProblem(kind=ProblemKind.NULL_CURSOR, path=f"{kind.method}.nextCursor"))
    for name, follows_empty_cursor in found.on_later_pages.items() if kind is listing.TOOLS else ():
        problem_kind = ProblemKind.AFTER_EMPTY_CURSOR if follows_empty_cursor else ProblemKind.LATER_PAGE
        problems.append(ReadingProblem(kind=problem_kind, path=kind.method, item=name))
    return tuple(found.items)
