"""Everything that a server advertises at one moment, as it is saved and compared."""

import json
from pathlib import Path
from typing import Any, Self

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.rollout.stored import Stored
from rollproof_runtime.client import Session


class Snapshot(Stored):
    server_name: str | None
    server_version: str | None
    protocol: str
    tools: tuple[dict[str, Any], ...]

    @classmethod
    def of(cls, session: Session) -> Self:
        tools = tuple(sorted(session.tools(), key=lambda tool: tool["name"]))
        return cls(server_name=session.name, server_version=session.version, protocol=session.protocol, tools=tools)

    @classmethod
    def saved_in(cls, path: Path) -> Self:
        try:
            found = cls.read(path)
        except RollproofError as error:
            if error.code != "BAD_STATE":
                raise
            found = None
        if found is None:
            raise RollproofError("BAD_SURFACE", f"{path}: expected a file that `schema --save` wrote.")
        return found

    def to_json(self) -> bytes:
        return json.dumps(self.model_dump(), indent=2).encode() + b"\n"
