"""attest: record a person's word on one criterion, for this head."""

from collections.abc import Callable
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import AttestDetails
from rollproof_playbooks.git import identity
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.rollout.requirements import CriterionRequirement
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_runtime.git import readable


@dataclass(frozen=True)
class Attestation:
    criterion: str | None
    """Its number, or a part of its text. None for the first that is not attested."""
    holds: bool
    note: str | None


def run(
    word: Attestation,
    confirm: Callable[[str, str], None],
    rollout: Rollout,
    status: RolloutStatus,
    commands: CommandRunner,
) -> Outcome:
    criterion, head = _chosen(status, word.criterion), str(status.subject(Step.ATTEST).commit)
    claim = "it holds" if word.holds else "it does not hold"
    rollout.progress.pause()
    confirm(f"{criterion.text}\nTo attest that {claim} for {head}", head)
    who, note = identity.current_user(rollout.file.repository.top), word.note and readable(word.note)
    return Outcome(
        Verdict.PASS if word.holds else Verdict.FAIL,
        "ATTESTED" if word.holds else "DENIED",
        f"{who} attests that {claim}{f': {note}' if note else '.'}",
        AttestDetails(criterion=criterion.text, attester=who, note=note),
        definition=criterion.attestation,
    )


def _chosen(status: RolloutStatus, named: str | None) -> CriterionRequirement:
    numbered = {str(n): each for n, each in enumerate(status.requirements.criteria, 1) if each.attestation}
    if named is None:
        found = status.unattested()[:1]
    elif named.isdecimal():
        found = [each for number, each in numbered.items() if number == named]
    else:
        found = [each for each in numbered.values() if named.casefold() in each.text.casefold()]
    if len(found) != 1:
        listed = " ".join(f"({number}) {each.text}" for number, each in numbered.items())
        problem = f"Name one with --criterion: {listed}" if listed else "No criterion has `attest: true`."
        raise RollproofError("BAD_CALL", problem)
    return found[0]
