"""The models of a record and of a chain's head. docs/evidence.md describes the stored form."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import Field, JsonValue, StringConstraints

from rollproof_evidence.model import Model
from rollproof_evidence.verdict import Verdict

FORMAT_VERSION = 2
"""The newest format. Version 2 adds a record's `environment`, and chains with more than one signer."""
IMPORT_STEP = "import"
"""The step of the record with which a signer takes a chain over."""
INTENT = "INTENT"
"""The code of a record that announces a side effect. The step is UNKNOWN until a later record has the result."""

Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


class Basis(StrEnum):
    """The source of a record's claim: Rollproof's own observation, the forge, an unverified import or a rehearsal."""

    OBSERVED = "observed"
    FORGE = "forge"
    IMPORTED = "imported-unverified"
    REHEARSAL = "rehearsal"


class Blob(Model):
    """A file that belongs to a record, such as a log. It is stored as blobs/SHA256."""

    name: str
    sha256: Sha256
    size: int


class Subject(Model):
    """The code that a record is about. A port that stopped has a base and no commit."""

    commit: str | None = None
    tree: str | None = None
    base: str | None = None

    def text(self) -> bytes:
        """Return the bytes whose SHA-256 is the statement's subject, for tools that verify a file."""
        return f"commit {self.commit or '-'}\ntree {self.tree or '-'}\n".encode()


class Claim(Model):
    """The result of one run of a step, before it is added to a chain."""

    rollout: str
    step: Annotated[str, StringConstraints(pattern="^[a-z0-9]+$")]
    verdict: Verdict
    code: str
    summary: str
    basis: Basis
    subject: Subject
    playbook_digest: Sha256
    definition_digest: Sha256
    started_at: datetime
    finished_at: datetime
    commands: tuple[str, ...] = ()
    tools: dict[str, str] = {}
    blobs: tuple[Blob, ...] = ()
    details: dict[str, JsonValue] = {}
    environment: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """The name of the environment, in a record of a deployment."""

    @property
    def needed_version(self) -> int:
        """The oldest format that can hold this claim."""
        return 2 if self.environment or self.step == IMPORT_STEP else 1


class Record(Claim):
    """The result of one run of a step, with its position in a chain of records."""

    version: int
    chain: str
    sequence: int
    previous: Sha256 | None

    @property
    def file_name(self) -> str:
        return f"{self.sequence:06d}-{self.step}.json"


class Head(Model):
    """The number of records in a chain, and the digest of the last record."""

    version: int
    chain: str
    count: int
    last: Sha256 | None


@dataclass(frozen=True)
class ChainEntry:
    """A record with the SHA-256 of its file, and the id of the key that signed it."""

    record: Record
    digest: str
    signer: str
