"""Let a second person sign an approval of exported evidence. They need no repository."""

import os
from datetime import UTC, datetime
from pathlib import Path

from rollproof_evidence import durable, keys
from rollproof_evidence.approval import Approval
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.cli import prompts, render
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.evidence_source import LoadedEvidence
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.git import identity
from rollproof_playbooks.recording import refuse_marked_caller
from rollproof_playbooks.step_specs import Step


def sign(screen: Screen, evidence: LoadedEvidence, output: Path, verification_answer: Answer) -> Answer:
    refuse_marked_caller(Step.APPROVE)
    verification = evidence.opened.verification
    if verification.verdict is not Verdict.PASS:
        return verification_answer
    if evidence.is_environment:
        raise RollproofError("BAD_CALL", "This is an environment's history. Approve a deployment with --env NAME.")
    status = evidence.status()
    if status.requirements.rehearsal or status.merged or Step.APPROVE not in status.steps:
        message = "There is nothing to approve: this rollout is a rehearsal, is already merged, or has no forge."
        raise RollproofError("BAD_CALL", message)
    review = status.review()
    if review.verdict is not Verdict.PASS:
        render.show_review_summary(screen, evidence.summary())
        return {"verdict": review.verdict, "code": codes.REVIEW_NOT_PASSED}
    key_id = keys.load_signer().public_key.keyid
    if any(signed.signer == key_id for signed in verification.signers):
        message = "Your own key signed this evidence. Run `rollproof approve` in its repository."
        raise RollproofError("BAD_CALL", message)

    prompts.confirm_approval(screen, status)
    approval = Approval(
        approver=identity.current_user(os.getcwd()),
        subject=status.subject(Step.APPROVE),
        definition_digest=status.requirements.definitions[Step.APPROVE],
        evidence_digest=str(verification.digest),
        approved_at=datetime.now(UTC),
    )
    with durable.open_replacement(output) as file:
        file.write(approval.sign())
    screen.row(Verdict.PASS, "approve", f"Signed with key {key_id[:16]}. Send {output} to the release engineer.")
    return {"verdict": Verdict.PASS, "code": "APPROVAL_SIGNED", "keyId": key_id, **approval.model_dump(mode="json")}
