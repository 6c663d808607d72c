"""The result that a step returns to the runner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Basis, Subject
from rollproof_evidence.text import list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.step_specs import Step


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    code: str
    summary: str
    details: Model | None = None
    subject: Subject | None = None
    """The commit that the outcome is about, if that is not the commit that the step started from."""
    basis: Basis = Basis.OBSERVED
    overrules: Step | None = None
    """An earlier step whose pass no longer holds. The runner records the outcome for that step too."""
    definition: str | None = None
    """The digest to record, if it is not the playbook's digest for the step."""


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
    """The SHA-256 of the blob that holds the log."""
    excerpt: str | None = None
    tests: dict[str, int] | None = None
    url: str | None = None


class StepFailedError(RollproofError):
    """Ends the current step as FAIL. UnobservableError does the same for UNKNOWN."""

    verdict = Verdict.FAIL


class WaitingError(RollproofError):
    """Stops the current step until a person acts. Nothing is recorded."""

    verdict = Verdict.WAITING


class CombinedResult(NamedTuple):
    verdict: Verdict
    code: str
    summary: str


def combine_items(items: Sequence[Item], plural_noun: str, passed_code: str) -> CombinedResult:
    """Combine a step's items into one result. It passes if there is at least one item and every item passed."""
    for verdict in (Verdict.FAIL, Verdict.UNKNOWN):
        matching = [item for item in items if item.verdict is verdict]
        if matching:
            summary = list_some((f"{item.name}: {item.summary}" for item in matching), separator=" ")
            return CombinedResult(verdict, matching[0].code, summary)
    if not items:
        return CombinedResult(Verdict.UNKNOWN, "NOTHING_RAN", f"There are no {plural_noun}.")
    return CombinedResult(Verdict.PASS, passed_code, f"{len(items)} of {len(items)} {plural_noun} passed.")
