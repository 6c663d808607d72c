"""attest: record a person's word on one criterion, for this head."""

from collections.abc import Callable
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import Shell
from rollproof_playbooks.git import identity
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.rollout.requirements import Criterion
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import Plan
from rollproof_runtime.git import readable


class Attested(Model):
    criterion: str
    attester: str
    note: str | None


@dataclass(frozen=True)
class Word:
    criterion: str | None
    """Its number, or a part of its text. None for the first that is not attested."""
    holds: bool
    note: str | None


def observe(word: Word, confirm: Callable[[str, str], None], rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    criterion, head = _chosen(plan, word.criterion), str(plan.subject(Step.ATTEST).commit)
    claim = "it holds" if word.holds else "it does not hold"
    rollout.progress.pause()
    confirm(f"{criterion.text}\nTo attest that {claim} for {head}", head)
    who, note = identity.name_in(rollout.file.repository.top), word.note and readable(word.note)
    return Outcome(
        Verdict.PASS if word.holds else Verdict.FAIL,
        "ATTESTED" if word.holds else "DENIED",
        f"{who} attests that {claim}{f': {note}' if note else '.'}",
        Attested(criterion=criterion.text, attester=who, note=note),
        definition=criterion.attestation,
    )


def _chosen(plan: Plan, named: str | None) -> Criterion:
    numbered = {str(n): each for n, each in enumerate(plan.terms.criteria, 1) if each.attestation}
    if named is None:
        found = plan.unattested()[:1]
    elif named.isdecimal():
        found = [each for number, each in numbered.items() if number == named]
    else:
        found = [each for each in numbered.values() if named.casefold() in each.text.casefold()]
    if len(found) != 1:
        listed = " ".join(f"({number}) {each.text}" for number, each in numbered.items())
        problem = f"Name one with --criterion: {listed}" if listed else "No criterion has `attest: true`."
        raise RollproofError("BAD_CALL", problem)
    return found[0]
