"""What a playbook requires of a rollout, without any of its commands or secrets. No I/O.

Every record carries the requirements of its time, so evidence can be judged without a playbook or a repository.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from pydantic import model_validator

from rollproof_evidence import __version__
from rollproof_evidence.errors import NEWER_FORMAT, RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Basis, Record
from rollproof_evidence.review import Proof
from rollproof_playbooks.details import PortDetails
from rollproof_playbooks.playbook.commands import STRICT_SHELL
from rollproof_playbooks.playbook.model import Criterion, ForgeSettings, Playbook
from rollproof_playbooks.state_file import StateFile
from rollproof_playbooks.step_specs import SPECS, Phase, Step, StepSpec, steps_where

BLOB_NAME = "terms.json"

_ALL_KEYS = set(Playbook.model_fields) - {"version", "name"}
_KEYS_THAT_DEFINE_NOTHING = {"forge": {"timeout"}}


class CriterionRequirement(Model):
    text: str
    proofs: tuple[Proof, ...] = ()
    attestation: str | None = None
    """The digest of the text, if a person must attest it."""

    def all_proofs(self) -> list[Proof]:
        if self.attestation:
            return [*self.proofs, Proof(self.attestation)]
        return list(self.proofs)


class Requirements(StateFile):
    name: str
    rehearsal: bool
    source: str
    source_digest: str | None
    """The digest of what the source resolved to. The commit id itself could be mistaken for a secret and redacted."""
    definitions: dict[Step, str]
    """Each step's definition digest, in the order that the steps run."""
    left_out: dict[Step, str] = {}
    """The steps that do not run, with the reason for each."""
    relaxed: tuple[str, ...] = ()
    """The settings that weaken what a PASS means."""
    criteria: tuple[CriterionRequirement, ...] = ()
    allow_self: bool = True

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer_steps(cls, data: object) -> object:
        """Refuse an unknown step as a newer format, before the fields' own validation can call it damage."""
        if isinstance(data, dict):
            for steps in (data.get("definitions"), data.get("leftOut")):
                if isinstance(steps, dict):
                    refuse_unknown_steps(steps)
        return data


def refuse_unknown_steps(names: Iterable[str]) -> None:
    for name in names:
        if name not in SPECS:
            raise RollproofError(
                NEWER_FORMAT,
                f"This evidence is in a newer format: it names the step `{name}`, which Rollproof {__version__} "
                "does not have. Upgrade Rollproof.",
            )


def from_playbook(playbook: Playbook, source: str | None, *, rehearsal: bool) -> Requirements:
    """Return a playbook's requirements. `source` is what its change.source resolves to now, if it resolves."""
    order = list(steps_where(lambda spec: spec.in_pipeline))
    if playbook.forge and playbook.forge.ci_after_ready:
        order.remove(Step.READY)
        order.insert(order.index(Step.CI), Step.READY)
    reasons = {step: _why_left_out(SPECS[step], playbook, rehearsal) for step in SPECS}
    return Requirements(
        name=playbook.name,
        rehearsal=rehearsal,
        source=playbook.change.source,
        source_digest=digest(source) if source else None,
        definitions={step: definition_digest(playbook, step) for step in order},
        left_out={step: reason for step, reason in reasons.items() if reason},
        relaxed=tuple(_describe_relaxed_settings(playbook)),
        criteria=tuple(map(_criterion_requirement, playbook.criteria)),
        allow_self=playbook.approval.allow_self,
    )


def infer_from_records(records: Sequence[Record]) -> Requirements:
    """Infer the requirements of records that carry none. They may lack a required step, so they can never pass."""
    newest = {record.step: record for record in records}
    if Step.PORT not in newest:
        raise RollproofError("NO_ROLLOUT", "This is not the evidence of a rollout: it has no port record.")
    port = PortDetails.read(newest[Step.PORT])
    source = port.source if port else "unknown"
    unprovable = CriterionRequirement(
        text="The evidence says what its playbook requires. Export it again from its repository."
    )
    return Requirements(
        name=records[-1].rollout,
        rehearsal=records[-1].basis is Basis.REHEARSAL,
        source=source,
        source_digest=digest(source),
        definitions={step: newest[step].definition_digest for step in SPECS if step in newest},
        criteria=(unprovable,),
    )


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def definition_digest(playbook: Playbook, step: Step) -> str:
    """Return the digest of the playbook keys that define a step."""
    keys = set(SPECS[step].playbook_keys or _ALL_KEYS)
    # Release 0.2.0 had no strict shell. What it proved is reopened before the merge, but not after it.
    context = STRICT_SHELL if SPECS[step].is_about_head else None
    return digest(
        playbook.model_dump_json(
            include=keys, exclude=_KEYS_THAT_DEFINE_NOTHING, exclude_defaults=True, context=context
        )
    )


def _criterion_requirement(criterion: Criterion) -> CriterionRequirement:
    proofs = [
        *(Proof(Step.CHECK, "checks", name) for name in criterion.checks),
        *(Proof(Step.WITNESS, "witnesses", name) for name in criterion.witnesses),
        *(Proof(step) for step in criterion.steps),
    ]
    if criterion.real_host and Step.E2E not in criterion.steps:
        proofs.append(Proof(Step.E2E))
    attestation = digest(criterion.text) if criterion.attest else None
    return CriterionRequirement(text=criterion.text, proofs=tuple(proofs), attestation=attestation)


def _describe_relaxed_settings(playbook: Playbook) -> Iterator[str]:
    defaults = ForgeSettings(kind="local")
    forge = playbook.forge or defaults
    if playbook.change.allow_secrets:
        yield f"port: allowed, though it looks like a secret: {', '.join(playbook.change.allow_secrets)}"
    if not playbook.checks:
        yield "check: only the built-in diff check runs"
    if forge.allow_skipped:
        yield f"ci: required, and may be skipped: {', '.join(forge.allow_skipped)}"
    if forge.settle < defaults.settle:
        yield f"ci: results settle for only {forge.settle:g} s"
    if forge.ci_after_ready:
        yield "ready: comes before CI"
    if playbook.forge and playbook.approval.allow_self:
        yield "approve: self-approval is allowed"
    if forge.allow_moved_upstream:
        yield "merge: allowed after upstream has moved"
    if playbook.surface and playbook.surface.allow_breaking:
        yield f"schema: may break {', '.join(playbook.surface.allow_breaking)}"


def _why_left_out(spec: StepSpec, playbook: Playbook, rehearsal: bool) -> str | None:
    deploys = spec.phase is Phase.DEPLOY
    goes_past_review = playbook.forge or rehearsal or _has_deploy_keys(playbook)
    if (spec.uses_forge or deploys) and not goes_past_review:
        return "the playbook has no forge"
    if deploys and playbook.runtime is None:
        # A step that the playbook configures stays required, and UNKNOWN, until the playbook names a runtime.
        is_required = _has_keys(playbook, spec) and not rehearsal
        return None if is_required else "the playbook has no runtime"
    if deploys and rehearsal and playbook.runtime and not playbook.runtime.can_be_copied:
        return "a copy of the runtime needs start, with {port} in it or in env"
    if spec.left_out_without and not getattr(playbook, spec.left_out_without):
        return f"the playbook has no {spec.left_out_without}"
    return None


def _has_deploy_keys(playbook: Playbook) -> bool:
    return any(_has_keys(playbook, spec) for spec in SPECS.values() if spec.phase is Phase.DEPLOY)


def _has_keys(playbook: Playbook, spec: StepSpec) -> bool:
    return any(getattr(playbook, key) for key in spec.playbook_keys or ())
