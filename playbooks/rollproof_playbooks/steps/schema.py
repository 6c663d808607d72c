"""schema: what the reloaded runtime advertises, against the playbook and against the surface before."""

from pydantic import JsonValue

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Record, Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.playbook.model import Schema
from rollproof_playbooks.proving.shell import Shell
from rollproof_playbooks.rollout import serving
from rollproof_playbooks.rollout.outcome import Outcome, Step
from rollproof_playbooks.rollout.plan import BEFORE_RELOAD, Plan
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.surface import difference, judgment
from rollproof_playbooks.surface.judgment import Judged
from rollproof_playbooks.surface.snapshot import Snapshot

_BLOB = "surface.json"


class Earlier(Judged):
    before_reload: bool = True


class Unseen(Model):
    before_reload: bool = True


class Compared(Judged):
    before: dict[str, JsonValue] | None = None
    """How the same requirements fared before the reload. None if nothing was serving."""


def earlier_record(rollout: Rollout) -> Record | None:
    """The first one counts: after a reload that was cut short, the new surface may be the one serving."""
    return next((record for record in rollout.records if BEFORE_RELOAD in record.details), None)


def observe_before_reload(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome | None:
    """None if nothing is serving. Raises if something is, and cannot be read: a break would go unseen."""
    service, merged = rollout.service, plan.subject(Step.RELOAD)
    if rollout.rehearsal:
        try:
            folder = serving.build(rollout, str(merged.base), shell)
            serving.await_answer(rollout, service.start(str(merged.base), folder, ""))
        except RollproofError as error:  # The base may have no server yet.
            summary = f"Before the reload: the base did not start. {error.message}"
            return Outcome(Verdict.UNKNOWN, "BASE_NOT_SERVED", summary, Unseen(), Subject())
    instance = service.serving()
    if not service.port_is_held() or (instance and instance.revision == merged.commit):
        return None
    try:
        with serving.connect(rollout) as session:
            snapshot = Snapshot.of(session)
    except UnobservableError:
        if instance is None:
            return None  # It is not ours, and `reload` fails on it.
        raise
    shell.keep(_BLOB, snapshot.to_json())
    found = judgment.judge(snapshot, rollout.playbook.surface or Schema())
    known = instance and rollout.clone.git.commit(instance.revision)
    subject = rollout.clone.subject(known, None) if known else Subject()
    details = Earlier.model_validate(found.details, from_attributes=True)
    return Outcome(found.verdict, found.code, f"Before the reload: {found.summary}", details, subject)


def observe(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    with serving.connect_to_reloaded(rollout, plan) as (session, _):
        snapshot = Snapshot.of(session)
    stored = shell.keep(_BLOB, snapshot.to_json())
    record, changes, before = earlier_record(rollout), None, None
    if record and (earlier := next((blob for blob in record.blobs if blob.name == _BLOB), None)):
        if damaged := rollout.damaged_evidence():
            return damaged
        # Both as they are stored, so that what was redacted in one is in the other.
        changes = difference.between(*(Snapshot.saved_in(rollout.store.path(b)).tools for b in (earlier, stored)))
        before = {"verdict": record.verdict, "missing": record.details["missing"], "record": record.file_name}
    found = judgment.judge(snapshot, rollout.playbook.surface or Schema(), changes)
    details = Compared.model_validate(found.details, from_attributes=True).model_copy(update={"before": before})
    remark = "" if before or found.verdict is not Verdict.PASS else " Nothing served before, so nothing is compared."
    return Outcome(found.verdict, found.code, found.summary + remark, details)
