"""attest: record a person's statement that one criterion holds, or does not hold, for this head."""

from collections.abc import Callable
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import AttestDetails
from rollproof_playbooks.git import identity
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.rollout.requirements import CriterionRequirement
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.git import escape_undecodable


@dataclass(frozen=True)
class Attestation:
    criterion: str | None
    """The criterion's number, or a part of its text. None means the first criterion that is not attested."""
    holds: bool
    note: str | None


def ask_person(
    attestation: Attestation,
    confirm: Callable[[str, str], None],
    rollout: Rollout,
    status: RolloutStatus,
    commands: CommandRunner,
) -> Outcome:
    criterion = _select_criterion(status, attestation.criterion)
    head = str(status.subject(Step.ATTEST).commit)
    claim = "it holds" if attestation.holds else "it does not hold"
    rollout.progress.pause()
    confirm(f"{criterion.text}\nTo attest that {claim} for {head}", head)

    attester = identity.current_user(rollout.file.repository.top)
    note = None if attestation.note is None else escape_undecodable(attestation.note)
    summary = f"{attester} attests that {claim}: {note}" if note else f"{attester} attests that {claim}."
    details = AttestDetails(criterion=criterion.text, attester=attester, note=note)
    if attestation.holds:
        return Outcome(Verdict.PASS, "ATTESTED", summary, details, definition=criterion.attestation)
    return Outcome(Verdict.FAIL, "DENIED", summary, details, definition=criterion.attestation)


def _select_criterion(status: RolloutStatus, selector: str | None) -> CriterionRequirement:
    by_number = {
        str(number): criterion
        for number, criterion in enumerate(status.requirements.criteria, 1)
        if criterion.attestation
    }
    if not by_number:
        raise RollproofError("BAD_CALL", "No criterion has `attest: true`.")
    if selector is None:
        matches = status.unattested()[:1]
    elif selector.isdecimal():
        matches = [by_number[selector]] if selector in by_number else []
    else:
        matches = [criterion for criterion in by_number.values() if selector.casefold() in criterion.text.casefold()]
    if len(matches) != 1:
        choices = " ".join(f"({number}) {criterion.text}" for number, criterion in by_number.items())
        raise RollproofError("BAD_CALL", f"Name one criterion with --criterion: {choices}")
    return matches[0]
