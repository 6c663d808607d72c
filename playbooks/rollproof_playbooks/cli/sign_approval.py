"""A second person signs an approval of exported evidence, with no repository."""

import os
from datetime import UTC, datetime
from pathlib import Path

from rollproof_evidence import durable, keys
from rollproof_evidence.approval import Approval
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import runner
from rollproof_playbooks.cli import prompts, render
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.evidence_source import LoadedEvidence
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.git import identity
from rollproof_playbooks.outcome import Step


def sign(screen: Screen, read: LoadedEvidence, target: Path, verified: Answer) -> Answer:
    runner.refuse_marked_caller(Step.APPROVE)
    checked = read.found.verification
    if checked.verdict is not Verdict.PASS:
        return verified
    status = read.status()
    if status.requirements.rehearsal or status.merged or Step.APPROVE not in status.steps:
        raise RollproofError("BAD_CALL", "There is nothing to approve: it is a rehearsal, is merged, or has no forge.")
    if (review := status.review()).verdict is not Verdict.PASS:
        render.show_review_summary(screen, read.summary())
        return {"verdict": review.verdict, "code": "REVIEW_NOT_PASSED"}
    key_id = keys.signer().public_key.keyid
    if key_id == checked.signer:
        raise RollproofError(
            "BAD_CALL", "Your own key signed this evidence. Run `rollproof approve` in its repository."
        )
    prompts.to_approve(screen, status)
    approval = Approval(
        approver=identity.current_user(os.getcwd()),
        subject=status.subject(Step.APPROVE),
        definition_digest=status.requirements.definitions[Step.APPROVE],
        evidence_digest=str(checked.digest),
        approved_at=datetime.now(UTC),
    )
    with durable.replacing(target) as file:
        file.write(approval.signed())
    screen.row(Verdict.PASS, "approve", f"Signed with key {key_id[:16]}. Send {target} to the release engineer.")
    return {"verdict": Verdict.PASS, "code": "APPROVAL_SIGNED", "keyId": key_id, **approval.model_dump(mode="json")}
