"""What a playbook asks of a rollout, with none of its commands or secrets. No I/O.

Every record carries the terms of its time, so evidence can be judged where there is no playbook and no repository.
"""

import hashlib
from collections.abc import Sequence

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Basis, Record
from rollproof_evidence.review import Proof
from rollproof_playbooks.outcome import Step
from rollproof_playbooks.playbook import model
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.state_file import StateFile

BLOB_NAME = "terms.json"

ON_THE_FORGE = (Step.PR, Step.CI, Step.READY, Step.APPROVE, Step.MERGE)
_ON_THE_RUNTIME = (Step.RELOAD, Step.SCHEMA, Step.E2E)
_REVIEWED = set(Playbook.model_fields) - {"version", "name"}
_DEFINED_BY = {
    Step.PORT: {"upstream", "change"},
    Step.CHECK: {"setup", "checks"},
    Step.WITNESS: {"setup", "witnesses"},
    Step.PR: {"forge"},
    Step.CI: {"forge", "setup", "checks"},
    Step.RECHECK: {"setup", "checks"},
    Step.RELOAD: {"runtime"},
    Step.SCHEMA: {"surface"},
    Step.E2E: {"e2e"},
}


class CriterionRequirement(Model):
    text: str
    proofs: tuple[Proof, ...] = ()
    attestation: str | None = None
    """Names the sentence that a person must attest."""


class Requirements(StateFile):
    name: str
    rehearsal: bool
    source: str
    source_digest: str | None
    """Of what the source resolved to. A commit's own id could be taken for a secret, and redacted."""
    definitions: dict[Step, str]
    """Each step's digest, in the order that the steps are done."""
    left_out: dict[Step, str] = {}
    relaxed: tuple[str, ...] = ()
    criteria: tuple[CriterionRequirement, ...] = ()
    allow_self: bool = True


def from_playbook(playbook: Playbook, source: str | None, *, rehearsal: bool) -> Requirements:
    order = [step for step in Step if step is not Step.ATTEST]
    if playbook.forge and playbook.forge.ci_after_ready:
        order.remove(Step.READY)
        order.insert(order.index(Step.CI), Step.READY)
    return Requirements(
        name=playbook.name,
        rehearsal=rehearsal,
        source=playbook.change.source,
        source_digest=source and digest(source),
        definitions={step: definition_digest(playbook, step) for step in order},
        left_out=_left_out(playbook, rehearsal),
        relaxed=_relaxed(playbook),
        criteria=tuple(map(_criterion, playbook.criteria)),
        allow_self=playbook.approval.allow_self,
    )


def infer_from_records(records: Sequence[Record]) -> Requirements:
    """For records that carry none. What they leave out cannot be told, so they never pass."""
    newest = {record.step: record for record in records}
    if Step.PORT not in newest:
        raise RollproofError("NO_ROLLOUT", "This evidence is not that of a rollout: it has no port.")
    source = str(newest[Step.PORT].details.get("source"))
    return Requirements(
        name=records[-1].rollout,
        rehearsal=records[-1].basis is Basis.REHEARSAL,
        source=source,
        source_digest=digest(source),
        definitions={step: newest[step].definition_digest for step in Step if step in newest},
        criteria=(
            CriterionRequirement(text="The evidence says what its playbook requires. Export it from its repository."),
        ),
    )


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def definition_digest(playbook: Playbook, step: Step) -> str:
    keys, only_patience = _DEFINED_BY.get(step, _REVIEWED), {"forge": {"timeout"}}
    return digest(playbook.model_dump_json(include=keys, exclude=only_patience, exclude_defaults=True))


def _criterion(criterion: model.Criterion) -> CriterionRequirement:
    proofs = (
        *(Proof(Step.CHECK, "checks", name) for name in criterion.checks),
        *(Proof(Step.WITNESS, "witnesses", name) for name in criterion.witnesses),
        *(Proof(step) for step in criterion.steps),
        *([Proof(Step.E2E)] if criterion.real_host and "e2e" not in criterion.steps else []),
    )
    return CriterionRequirement(
        text=criterion.text, proofs=proofs, attestation=digest(criterion.text) if criterion.attest else None
    )


def _relaxed(playbook: Playbook) -> tuple[str, ...]:
    forge = playbook.forge or model.ForgeSettings(kind="local")
    found = {
        "check: only the built-in diff check runs": not playbook.checks,
        f"ci: required, and may be skipped: {', '.join(forge.allow_skipped)}": forge.allow_skipped,
        f"ci: results settle for only {forge.settle:g} s": forge.settle < model.ForgeSettings(kind="local").settle,
        "ready: comes before CI": forge.ci_after_ready,
        "approve: self-approval is allowed": playbook.forge and playbook.approval.allow_self,
        "merge: allowed after upstream has moved": forge.allow_moved_upstream,
    }
    if playbook.surface and playbook.surface.allow_breaking:
        found[f"schema: may break {', '.join(playbook.surface.allow_breaking)}"] = True
    return tuple(words for words, holds in found.items() if holds)


def _left_out(playbook: Playbook, rehearsal: bool) -> dict[Step, str]:
    left_out = {} if playbook.witnesses else {Step.WITNESS: "the playbook has no witnesses"}
    if not (playbook.forge or rehearsal or playbook.runtime or playbook.surface or playbook.e2e):
        left_out |= dict.fromkeys((*ON_THE_FORGE, *_ON_THE_RUNTIME), "the playbook has no forge")
    elif playbook.runtime is None:
        # What the playbook asks of a real runtime stays due, and UNKNOWN, until it names one.
        asked = {Step.SCHEMA: playbook.surface, Step.E2E: playbook.e2e}
        unasked = [step for step in _ON_THE_RUNTIME if rehearsal or not asked.get(step)]
        left_out |= dict.fromkeys(unasked, "the playbook has no runtime")
    elif rehearsal and not playbook.runtime.can_be_copied:
        left_out |= dict.fromkeys(_ON_THE_RUNTIME, "a copy of the runtime needs start, with {port} in it or in env")
    elif playbook.e2e is None:
        left_out[Step.E2E] = "the playbook has no e2e"
    return left_out
