"""Tasks that read evidence."""

from pathlib import Path
from typing import TYPE_CHECKING

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, required
from rollproof_playbooks.cli.screen import Screen

if TYPE_CHECKING:
    from rollproof_playbooks.cli.evidence_source import LoadedEvidence

CHECKING_FLAGS = {
    "key": "The public key, in PEM form, that must have signed it.",
    "expect_head": "A record's digest, as published, that must be in the chain.",
}
_WHERE = {
    "dir": "An evidence folder or an exported archive. Default: that of the playbook here.",
    "rehearsal": "That of the latest rehearsal here.",
}


@command(None, **_WHERE, **CHECKING_FLAGS)
def verify(
    screen: Screen,
    dir: str | None = None,
    key: str | None = None,
    expect_head: str | None = None,
    rehearsal: bool = False,
    playbook: str | None = None,
) -> Answer:
    """Check the evidence's signatures, chain and blobs."""
    from rollproof_playbooks.cli import evidence_source

    with evidence_source.locate(dir, playbook, rehearsal).opened(key, expect_head) as read:
        return show_verification(screen, read)


@command(None, **_WHERE, **CHECKING_FLAGS, out="Write an HTML page, or by its ending, .md or .json.")
def report(
    screen: Screen,
    out: str | None = None,
    dir: str | None = None,
    key: str | None = None,
    expect_head: str | None = None,
    rehearsal: bool = False,
    playbook: str | None = None,
) -> Answer:
    """Verify the evidence, and say what it proves: here, or on one page for a reviewer."""
    from rollproof_playbooks.cli import evidence_source, render, report_file

    where = evidence_source.locate(dir, playbook, rehearsal)
    target = None if out is None else where.target(out)
    with report_file.refusing_in(target), where.opened(key, expect_head) as read:
        answer, summary = show_verification(screen, read), read.summary() if read.found.chain else None
        if summary:
            render.show_review_summary(screen, summary)
            answer = {**summary.model_dump(mode="json"), "head": summary.review.head, "verification": answer}
            answer["code"] = summary.state if summary.trusted else read.found.verification.code
        if target:
            report_file.report(target, summary, read.found, answer)
            screen.say(f"Report: {out}")
    return answer | {"report": out}


@command(None, **_WHERE, out="The zip archive to write.")
def export(
    screen: Screen, out: str | None = None, dir: str | None = None, rehearsal: bool = False, playbook: str | None = None
) -> Answer:
    """Write one archive that verifies and renders on another machine, with no repository."""
    from rollproof_evidence import export as exporting
    from rollproof_playbooks.cli import evidence_source, run_steps

    where = evidence_source.locate(dir, playbook, rehearsal)
    target = where.target(required("out", out))
    if dir is None and not rehearsal:
        run_steps.bring_terms_up_to_date(screen, where)
    with where.opened() as read:
        answer = show_verification(screen, read)
        if read.found.chain is None:
            return answer
        exporting.write(read.found, target)
    screen.say(f"Archive: {target}")
    return answer | {"archive": str(target)}


@command(key="A public key in PEM form, got from its owner.")
def trust(screen: Screen, key: str | None = None) -> Answer:
    """Trust the evidence and the approvals that a key signs."""
    from rollproof_evidence import keys

    key_id = keys.trust(Path(required("key", key)).expanduser())
    screen.row(Verdict.PASS, "trust", f"Key {key_id[:16]} is trusted.")
    return {"verdict": Verdict.PASS, "keyId": key_id}


@command()
def key(screen: Screen) -> Answer:
    """Print your public key, for others to trust."""
    from rollproof_evidence import keys

    signer = keys.signer()
    screen.say(pem := keys.public_pem(signer).decode().strip())
    return {"verdict": Verdict.PASS, "keyId": signer.public_key.keyid, "publicKey": pem}


def show_verification(screen: Screen, read: "LoadedEvidence") -> Answer:
    found = read.found.verification
    screen.row(found.verdict, "evidence", found.summary)
    if found.digest:
        screen.say(f"Digest: {found.digest}")
    if found.rehearsal:
        screen.say("This is the evidence of a rehearsal. It counts for no real merge.")
    if found.later_records:
        screen.say(f"Recorded after the expected digest: {', '.join(found.later_records)}")
    return found.model_dump(mode="json") | {"evidenceDir": str(read.where.path)}
