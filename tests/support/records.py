from datetime import UTC, datetime

from rollproof_evidence.record import Basis, Claim, Record, Subject
from rollproof_evidence.store import Store

HEAD = Subject(commit="a" * 40, tree="b" * 40, base="c" * 40)
DIGEST = "d" * 64


def claim(step="check", verdict="PASS", **fields):
    now = datetime.now(UTC)
    defaults = {
        "rollout": "feature",
        "code": "CODE",
        "summary": "A summary.",
        "basis": Basis.OBSERVED,
        "subject": HEAD,
        "playbook_digest": DIGEST,
        "definition_digest": DIGEST,
        "started_at": now,
        "finished_at": now,
    }
    return Claim(step=step, verdict=verdict, **defaults | fields)


def as_records(*claims):
    """Number the claims as a chain would, without signing them."""
    return [
        Record(**dict(each), version=1, chain="c", sequence=sequence, previous=None)
        for sequence, each in enumerate(claims, 1)
    ]


def append_records(folder, steps=("port", "check", "witness", "review")):
    store = Store(folder)
    for step in steps:
        store.append(claim(step, blobs=(store.put("log", f"log of {step}\n".encode()),)))
    return store
