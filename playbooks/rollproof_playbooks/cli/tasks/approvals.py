"""Tasks in which a person approves a head or attests a criterion."""

from functools import partial

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.home import expand_path
from rollproof_playbooks.cli.command import Answer, required, step_command
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.tasks.evidence import VERIFICATION_FLAGS, show_verification
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.step_specs import Step


@step_command(
    Step.APPROVE,
    env="Approve the deployment that is waiting in this environment.",
    approval="Record a second person's signed approval from this file.",
    dir="For that second person: the exported evidence to approve.",
    out="With --dir: where to write your signed approval.",
    **VERIFICATION_FLAGS,
)
def approve(
    screen: Screen,
    env: str | None = None,
    approval: str | None = None,
    dir: str | None = None,
    out: str | None = None,
    key: str | None = None,
    expect_head: str | None = None,
    *,
    rollout: RolloutFlags,
) -> Answer:
    from rollproof_evidence import approval as approval_file
    from rollproof_playbooks.cli import evidence_source, run_steps, sign_approval
    from rollproof_playbooks.steps import approve as approve_step

    if env is not None:
        if any((approval, dir, out, key, expect_head)):
            raise RollproofError("BAD_CALL", "--env takes no other flag. A deployment is approved at the terminal.")
        from rollproof_playbooks.cli import run_deployments

        return run_deployments.approve(screen, rollout.playbook, env)
    if any((dir, out, key, expect_head)):
        if approval is not None:
            raise RollproofError("BAD_CALL", "Pass either --approval, or --dir with --out.")
        source = evidence_source.locate(required("dir", dir), rollout)
        output = source.output_path(required("out", out))
        with source.open(key, expect_head) as evidence:
            return sign_approval.sign(screen, evidence, output, show_verification(screen, evidence))
    if approval is None:
        return run_steps.run_one(screen, rollout, Step.APPROVE)
    signed = approval_file.read_approval(expand_path(approval))
    return run_steps.run_one(screen, rollout, Step.APPROVE, partial(approve_step.import_signed, signed))


@step_command(
    Step.ATTEST,
    criterion="The criterion's number, or a part of its text. Default: the first that is not attested.",
    note="How you checked the criterion.",
    deny="Attest that the criterion does not hold.",
)
def attest(
    screen: Screen,
    criterion: str | None = None,
    note: str | None = None,
    deny: bool = False,
    *,
    rollout: RolloutFlags,
) -> Answer:
    from rollproof_playbooks.cli import prompts, run_steps
    from rollproof_playbooks.steps import attest as attest_step

    attestation = attest_step.Attestation(None if criterion is None else criterion.strip(), holds=not deny, note=note)
    action = partial(attest_step.ask_person, attestation, partial(prompts.confirm, screen))
    return run_steps.run_one(screen, rollout, Step.ATTEST, action)
