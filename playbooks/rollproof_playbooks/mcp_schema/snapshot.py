"""A snapshot of a server's surface, which can be saved and compared."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Self

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.client import Session

_STATELESS_SINCE = "2026-07-28"


class Snapshot(StateFile):
    """Everything that a server advertises at one moment."""

    server_name: str | None
    server_version: str | None
    protocol: str
    """The protocol version that was negotiated."""
    tools: tuple[dict[str, Any], ...]
    speaks_legacy: bool | None = None
    """Whether the server accepts the `initialize` handshake, which hosts on older SDKs need. None if not tested."""
    legacy_tools: tuple[dict[str, Any], ...] | None = None
    """The tools that the server lists after the `initialize` handshake, if they differ from `tools`."""

    @classmethod
    def take(cls, connect: Callable[[str], AbstractContextManager[Session]]) -> Self:
        """List the tools under the newest protocol and under the older handshake. `connect` takes the SDK's mode."""
        with connect("auto") as session:
            newest = cls.from_session(session)
        if newest.protocol < _STATELESS_SINCE:
            return newest.model_copy(update={"speaks_legacy": True})
        with ExitStack() as stack:
            try:
                session = stack.enter_context(connect("legacy"))
            except UnobservableError as error:
                debug(f"The server did not accept the initialize handshake: {error}")
                return newest.model_copy(update={"speaks_legacy": False})
            tools = cls.from_session(session).tools
        return newest.model_copy(
            update={"speaks_legacy": True, "legacy_tools": None if tools == newest.tools else tools}
        )

    @property
    def for_legacy_hosts(self) -> tuple[dict[str, Any], ...]:
        """The tools that a host sees if it uses the `initialize` handshake."""
        return self.tools if self.legacy_tools is None else self.legacy_tools

    @classmethod
    def from_session(cls, session: Session) -> Self:
        tools = tuple(sorted(session.list_tools(), key=lambda tool: tool["name"]))
        return cls(server_name=session.name, server_version=session.version, protocol=session.protocol, tools=tools)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        return cls.from_json(path.read_bytes() if path.is_file() else b"", str(path))

    @classmethod
    def from_json(cls, content: bytes, name: str) -> Self:
        """Parse a saved snapshot. `name` says where the content came from, for the error message."""
        try:
            return cls.parse(content, name)
        except RollproofError as error:
            if error.code != codes.BAD_STATE:
                raise
            raise RollproofError("BAD_SURFACE", f"{name}: expected a file that `schema --save` wrote.") from error

    def to_json(self) -> bytes:
        return json.dumps(self.model_dump(), indent=2).encode() + b"\n"
