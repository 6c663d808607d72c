"""The small versioned JSON files that a rollout keeps beside its evidence."""

import json
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError, refuse_newer
from rollproof_evidence.model import Model
from rollproof_playbooks import codes


class StateFile(Model):
    version: int = 1
    """The format's version. A subclass whose format has changed raises this default."""

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read the file, or return None if it does not exist."""
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            return None
        return cls.parse(content, str(path))

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        """Parse a file's content. `name` is used in error messages."""
        damaged = RollproofError(codes.BAD_STATE, f"{name} is damaged. Move it away, then run this command again.")
        try:
            data = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise damaged from error
        if not isinstance(data, dict) or "version" not in data:
            raise damaged
        refuse_newer(name, data["version"], cls.model_fields["version"].default)
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise damaged from error

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        newest = type(self).model_fields["version"].default
        # The json module can store a file name that is not UTF-8. Pydantic's own writer refuses it.
        durable.write(path, json.dumps(self.model_dump() | {"version": newest}).encode())
