"""The tasks that only a person runs."""

from functools import partial
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.cli.command import Answer, command, required
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.tasks.evidence import CHECKING_FLAGS, show_verification


@command(
    None,
    approval="Record a second person's signed approval, from this file.",
    dir="As that second person: the exported evidence that you approve.",
    out="With --dir: where to write your signed approval.",
    **CHECKING_FLAGS,
)
def approve(
    screen: Screen,
    approval: str | None = None,
    dir: str | None = None,
    out: str | None = None,
    key: str | None = None,
    expect_head: str | None = None,
    playbook: str | None = None,
) -> Answer:
    """Record an approval of this head and its evidence."""
    from rollproof_evidence import approval as approvals
    from rollproof_playbooks.cli import evidence_source, run_steps, sign_approval
    from rollproof_playbooks.playbook import file
    from rollproof_playbooks.steps import approve as approving

    if any((dir, out, key, expect_head)):
        if approval is not None:
            raise RollproofError("BAD_CALL", "Pass either --approval, or --dir with --out.")
        where = evidence_source.locate(required("dir", dir))
        target = where.target(required("out", out))
        with where.opened(key, expect_head) as read:
            return sign_approval.sign(screen, read, target, show_verification(screen, read))
    signed = approvals.read(Path(approval).expanduser()) if approval is not None else None
    return run_steps.one_step(
        screen, file.load(playbook), "approve", signed and partial(approving.by_signature, signed)
    )


@command(
    criterion="Its number, or a part of its text. Default: the first that is not attested.",
    note="What you did to find out.",
    deny="Attest that it does not hold.",
)
def attest(
    screen: Screen,
    criterion: str | None = None,
    note: str | None = None,
    deny: bool = False,
    playbook: str | None = None,
) -> Answer:
    """Record your word that a criterion holds for this head."""
    from rollproof_playbooks.cli import prompts, run_steps
    from rollproof_playbooks.playbook import file
    from rollproof_playbooks.steps import attest as attesting

    word = attesting.Attestation(criterion and criterion.strip(), not deny, note)
    observer = partial(attesting.run, word, partial(prompts.confirm, screen))
    return run_steps.one_step(screen, file.load(playbook), "attest", observer)
