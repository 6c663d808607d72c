"""The small JSON files that a rollout keeps beside its evidence."""

import json
from pathlib import Path
from typing import Self

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError, refuse_newer
from rollproof_evidence.model import Model

_FORMAT_VERSION = 1


class StateFile(Model):
    version: int = _FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> Self | None:
        try:
            return cls.parse(path.read_bytes(), str(path))
        except FileNotFoundError:
            return None

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        try:
            data = json.loads(content)
            refuse_newer(name, data["version"], _FORMAT_VERSION)
            return cls.model_validate(data)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise RollproofError("BAD_STATE", f"{name} is damaged. Move it away, and run this again.") from error

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The json module keeps a file name that is not UTF-8, which pydantic's own writer refuses.
        durable.write(path, json.dumps(self.model_dump()).encode())
