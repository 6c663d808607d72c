"""What a step hands to the runner."""

from dataclasses import dataclass
from enum import StrEnum

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Basis, Subject
from rollproof_evidence.verdict import Verdict


class Step(StrEnum):
    PORT = "port"
    CHECK = "check"
    WITNESS = "witness"
    PR = "pr"
    CI = "ci"
    ATTEST = "attest"
    """A person's word on one criterion. It is recorded like a step, and is no part of the pipeline."""
    REVIEW = "review"
    READY = "ready"
    APPROVE = "approve"
    MERGE = "merge"
    RECHECK = "recheck"
    RELOAD = "reload"
    SCHEMA = "schema"
    E2E = "e2e"

    def earlier(self) -> list["Step"]:
        return list(Step)[: list(Step).index(self)]


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    code: str
    summary: str
    details: Model | None = None
    subject: Subject | None = None
    """Where it is not the head that the step started from."""
    basis: Basis = Basis.OBSERVED
    overrules: Step | None = None
    """An earlier step whose pass no longer holds. It is recorded for that step too."""
    definition: str | None = None
    """Where it is not the playbook's digest for the step."""


class Item(Model):
    """One part of a step: a check, a witness, a CI result or an expectation."""

    name: str
    verdict: Verdict
    code: str
    summary: str
    command: str | None = None
    exit_code: int | None = None
    duration_ms: int | None = None
    log: str | None = None
    """The SHA-256 of its blob."""
    excerpt: str | None = None
    tests: dict[str, int] | None = None
    url: str | None = None


class StepFailedError(RollproofError):
    """Ends a step as FAIL from deep inside it, as UnobservableError does as UNKNOWN."""

    verdict = Verdict.FAIL


class WaitingError(RollproofError):
    """Only a person can take this further. Nothing is recorded."""

    verdict = Verdict.WAITING


def combine_items(items: list[Item] | tuple[Item, ...], what: str, passed_code: str) -> tuple[Verdict, str, str]:
    """The verdict, code and summary of a step that is its items. It takes at least one to pass."""
    for verdict in (Verdict.FAIL, Verdict.UNKNOWN):
        if found := [item for item in items if item.verdict is verdict]:
            more = f" And {len(found) - 5} more." if len(found) > 5 else ""
            return verdict, found[0].code, " ".join(f"{item.name}: {item.summary}" for item in found[:5]) + more
    if not items:
        return Verdict.UNKNOWN, "NOTHING_RAN", f"There are no {what}."
    return Verdict.PASS, passed_code, f"{len(items)} of {len(items)} {what} passed."
