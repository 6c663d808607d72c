"""Writing replay's records. They use the same signed chains as a rollout's records."""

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
from rollproof_runtime.git import escape_undecodable


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class PendingRecord:
    """The content of a record that has not been signed and stored yet."""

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
    store: Store,
    pending: PendingRecord,
    *,
    pin_digest: str,
    plan_digest: str | None = None,
    basis: Basis = Basis.OBSERVED,
) -> Record:
    """Sign a record and add it to the store."""
    claim = Claim(
        rollout="replay",
        step=pending.step,
        verdict=pending.verdict,
        code=pending.code,
        summary=escape_undecodable(pending.summary),
        basis=basis,
        subject=pending.subject,
        playbook_digest=plan_digest or pin_digest,
        definition_digest=pin_digest,
        started_at=pending.started_at,
        finished_at=now(),
        commands=tuple(map(escape_undecodable, pending.commands)),
        tools={"rollproof": rollproof_evidence.__version__},
        blobs=tuple(store.put(name, content) for name, content in pending.blobs.items()),
        details=pending.details.model_dump(mode="json"),
    )
    return store.append(claim).record


@contextmanager
def open_manifest_store(manifest: Path) -> Iterator[Store]:
    """Open and lock the evidence of a manifest's pins and single grades. Other writers wait for the lock."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", manifest.stem)[:40]
    folder = home.data_dir() / "replay" / "manifests" / f"{name}-{json_digest(str(manifest))[:12]}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with durable.locked(folder):
        yield Store(folder / "evidence")
