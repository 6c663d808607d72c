"""Tasks that read evidence, and that manage keys."""

from typing import TYPE_CHECKING

from rollproof_evidence.home import expand_path
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, required
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.flags import RolloutFlags

if TYPE_CHECKING:
    from rollproof_playbooks.cli.evidence_source import LoadedEvidence

VERIFICATION_FLAGS = {
    "key": "The public key, in PEM form, that must have signed the evidence.",
    "expect_head": "A published record digest that must be in the chain.",
}
_SOURCE_FLAGS = {
    "dir": "An evidence folder or an exported archive. Default: the evidence of the rollout here.",
    "env": "Use the history of this environment. A report is about its newest deployment.",
    "rehearsal": "Use the evidence of the latest rehearsal here.",
}


@command(None, **_SOURCE_FLAGS, **VERIFICATION_FLAGS)
def verify(
    screen: Screen,
    dir: str | None = None,
    key: str | None = None,
    expect_head: str | None = None,
    rehearsal: bool = False,
    env: str | None = None,
    *,
    rollout: RolloutFlags,
) -> Answer:
    """Check the evidence's signatures, chain and blobs."""
    from rollproof_playbooks.cli import evidence_source

    with evidence_source.locate(dir, rollout, rehearsal, env).open(key, expect_head) as evidence:
        return show_verification(screen, evidence)


@command(None, **_SOURCE_FLAGS, **VERIFICATION_FLAGS, out="Write the report to this file: HTML, or .md or .json.")
def report(
    screen: Screen,
    out: str | None = None,
    dir: str | None = None,
    key: str | None = None,
    expect_head: str | None = None,
    rehearsal: bool = False,
    env: str | None = None,
    *,
    rollout: RolloutFlags,
) -> Answer:
    """Verify the evidence and show what it proves, in the terminal or on one page for a reviewer."""
    from rollproof_playbooks.cli import evidence_source, render, report_file

    source = evidence_source.locate(dir, rollout, rehearsal, env)
    output = None if out is None else source.output_path(out)
    with report_file.write_refusal_on_error(output), source.open(key, expect_head) as evidence:
        answer = show_verification(screen, evidence)
        summary = evidence.summary() if evidence.opened.chain else None
        if summary:
            render.show_review_summary(screen, summary)
            answer = {**summary.model_dump(mode="json"), "head": summary.review.head, "verification": answer}
            if summary.environment:
                answer["commit"] = summary.review.head
            answer["code"] = summary.state if summary.trusted else evidence.opened.verification.code
        if output:
            report_file.write_report(output, summary, evidence.opened, answer)
            screen.say(f"Report: {out}")
    return answer | {"report": out}


@command(None, **_SOURCE_FLAGS, out="The zip archive to write.")
def export(
    screen: Screen,
    out: str | None = None,
    dir: str | None = None,
    rehearsal: bool = False,
    env: str | None = None,
    *,
    rollout: RolloutFlags,
) -> Answer:
    """Write one archive that can be verified and rendered on another machine, without the repository."""
    from rollproof_evidence import export as archive
    from rollproof_playbooks.cli import evidence_source, run_steps

    source = evidence_source.locate(dir, rollout, rehearsal, env)
    output = source.output_path(required("out", out))
    if not rehearsal:
        run_steps.record_current_requirements(screen, source)
    with source.open() as evidence:
        answer = show_verification(screen, evidence)
        if evidence.opened.chain is None:
            return answer
        archive.write_archive(evidence.opened, output)
    screen.say(f"Archive: {output}")
    return answer | {"archive": str(output)}


@command("import", dir="The archive that `evidence.export` wrote.", expect_head=VERIFICATION_FLAGS["expect_head"])
def import_evidence(
    screen: Screen, dir: str | None = None, expect_head: str | None = None, playbook: str | None = None
) -> Answer:
    """Continue a rollout or an environment's history from exported evidence. Its signers must be trusted."""
    from rollproof_playbooks.cli import evidence_source, import_view

    source = evidence_source.locate(required("dir", dir), RolloutFlags(playbook))
    with source.open(None, expect_head) as evidence:
        answer = show_verification(screen, evidence)
        if answer["verdict"] != Verdict.PASS:
            screen.say("Nothing was imported.")
            return answer
        return answer | import_view.run(screen, evidence.opened, playbook)


@command(key="A public key in PEM form, which you got from its owner.")
def trust(screen: Screen, key: str | None = None) -> Answer:
    """Trust the evidence and the approvals that a key signs."""
    from rollproof_evidence import keys

    key_id = keys.trust_key(expand_path(required("key", key)))
    screen.row(Verdict.PASS, "trust", f"Key {key_id[:16]} is trusted.")
    return {"verdict": Verdict.PASS, "keyId": key_id}


@command()
def key(screen: Screen) -> Answer:
    """Print your public key, so that others can trust it."""
    from rollproof_evidence import keys

    signer = keys.load_signer()
    pem = keys.public_pem(signer).decode().strip()
    screen.say(pem)
    return {"verdict": Verdict.PASS, "keyId": signer.public_key.keyid, "publicKey": pem}


def show_verification(screen: Screen, evidence: "LoadedEvidence") -> Answer:
    result = evidence.opened.verification
    screen.row(result.verdict, "evidence", result.summary)
    if result.digest:
        screen.say(f"Digest: {result.digest}")
    if result.rehearsal:
        screen.say("This is the evidence of a rehearsal. It does not count for a real merge.")
    if result.later_records:
        screen.say(f"Recorded after the expected digest: {', '.join(result.later_records)}")
    return result.model_dump(mode="json") | {"evidenceDir": str(evidence.source.path)}
