"""Replay's records, in the same signed chains as a rollout's."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import rollproof_evidence
from rollproof_evidence import durable, home
from rollproof_evidence.model import Model
from rollproof_evidence.record import Basis, Claim, Record, Subject
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.replay.files import json_digest
from rollproof_runtime.git import readable


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class PendingRecord:
    """What there is to record."""

    step: str
    verdict: Verdict
    code: str
    summary: str
    subject: Subject
    details: Model
    started_at: datetime = field(default_factory=now)
    commands: tuple[str, ...] = ()
    blobs: Mapping[str, bytes] = field(default_factory=dict)


def append(
    store: Store, note: PendingRecord, *, pin: str, plan: str | None = None, basis: Basis = Basis.OBSERVED
) -> Record:
    """`pin` and `plan` are digests."""
    claim = Claim(
        rollout="replay",
        step=note.step,
        verdict=note.verdict,
        code=note.code,
        summary=readable(note.summary),
        basis=basis,
        subject=note.subject,
        playbook_digest=plan or pin,
        definition_digest=pin,
        started_at=note.started_at,
        finished_at=now(),
        commands=tuple(map(readable, note.commands)),
        tools={"rollproof": rollproof_evidence.__version__},
        blobs=tuple(store.put(name, content) for name, content in note.blobs.items()),
        details=note.details.model_dump(mode="json"),
    )
    return store.append(claim).record


@contextmanager
def open_manifest_store(manifest: Path) -> Iterator[Store]:
    """The chain of a manifest's pins and single grades. Other writers wait meanwhile."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", manifest.stem)[:40]
    folder = home.data_dir() / "replay" / "manifests" / f"{name}-{json_digest(str(manifest))[:12]}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with durable.locked(folder):
        yield Store(folder / "evidence")
