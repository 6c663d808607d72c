"""Tasks that read evidence."""

from pathlib import Path

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, required
from rollproof_playbooks.cli.screen import Screen


@command(
    dir="The evidence folder. Default: that of the playbook here.",
    key="The public key, in PEM form, that must have signed it.",
    expect_head="A record's digest, as published, that must be in the chain.",
)
def verify(
    screen: Screen,
    dir: str | None = None,
    key: str | None = None,
    expect_head: str | None = None,
    playbook: str | None = None,
) -> Answer:
    """Check an evidence folder's signatures, chain and blobs."""
    from rollproof_evidence import verification

    if dir is None:
        from rollproof_playbooks.playbook import file
        from rollproof_playbooks.rollout.folders import Folders

        dir = str(Folders.of(file.load(playbook)).evidence)
    found = verification.verify(
        Path(dir).expanduser(), Path(key).expanduser() if key is not None else None, expect_head
    )
    screen.row(found.verdict, "evidence", found.summary)
    if found.digest:
        screen.say(f"Digest: {found.digest}")
    if found.rehearsal:
        screen.say("This is the evidence of a rehearsal. It counts for no real merge.")
    if found.later_records:
        screen.say(f"Recorded after the expected digest: {', '.join(found.later_records)}")
    return found.model_dump(mode="json") | {"evidenceDir": dir}


@command(key="A public key in PEM form, got from its owner.")
def trust(screen: Screen, key: str | None = None) -> Answer:
    """Trust the evidence that a key signs."""
    from rollproof_evidence import keys

    key_id = keys.trust(Path(required("key", key)).expanduser())
    screen.row(Verdict.PASS, "trust", f"Key {key_id[:16]} is trusted.")
    return {"verdict": Verdict.PASS, "keyId": key_id}
