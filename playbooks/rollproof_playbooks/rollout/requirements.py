"""What a playbook requires of a rollout, without any of its commands or secrets. No I/O.

Every record carries the requirements of its time, so evidence can be judged without a playbook or a repository.
"""

from collections.abc import Iterator, Sequence

from pydantic import model_validator

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Basis, Record
from rollproof_evidence.review import Proof
from rollproof_playbooks.details import PortDetails
from rollproof_playbooks.playbook import environments
from rollproof_playbooks.playbook.definitions import (
    SERVER_STEPS,
    definition_digest,
    digest,
    lacks_keys,
    server_definitions,
)
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.playbook.model import DEFAULT_ENVIRONMENT, Criterion, ForgeSettings, Playbook
from rollproof_playbooks.playbook.outline import Outline, outline
from rollproof_playbooks.state_file import StateFile
from rollproof_playbooks.step_specs import SPECS, Step, StepSpec, refuse_unknown_steps, steps_where

BLOB_NAME = "terms.json"
SELF_APPROVAL_NOTE = "approve: self-approval is allowed"


class CriterionRequirement(Model):
    text: str
    proofs: tuple[Proof, ...] = ()
    attestation: str | None = None
    """The digest of the text, if a person must attest it."""

    def all_proofs(self) -> list[Proof]:
        if self.attestation:
            return [*self.proofs, Proof(self.attestation)]
        return list(self.proofs)


class EnvironmentRequirement(Model):
    name: str
    definitions: dict[Step, str]
    """The definition digest of each step that serves or examines the server there."""


class Requirements(StateFile):
    version: int = 2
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
    target: str | None = None
    """The upstream branch that the change goes to. Release 0.2.0 did not store it."""
    outline: Outline = ()
    environments: tuple[EnvironmentRequirement, ...] | None = None
    """None in the evidence of release 0.2.0, which had one environment at most."""

    def list_environments(self) -> tuple[EnvironmentRequirement, ...]:
        if self.environments is not None:
            return self.environments
        steps = [step for step in SERVER_STEPS if step in self.definitions and step not in self.left_out]
        definitions = {step: self.definitions[step] for step in steps}
        return (
            (EnvironmentRequirement(name=DEFAULT_ENVIRONMENT, definitions=definitions),) if Step.RELOAD in steps else ()
        )

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer_steps(cls, data: object) -> object:
        """Refuse an unknown step as a newer format, before the fields' own validation can call it damage."""
        if isinstance(data, dict):
            for steps in (data.get("definitions"), data.get("leftOut")):
                if isinstance(steps, dict):
                    refuse_unknown_steps(steps)
        return data


def from_playbook(playbook: Playbook, source: str | None, *, rehearsal: bool) -> Requirements:
    """Return a playbook's requirements. `source` is what its change.source resolves to now, if it resolves."""
    order = list(steps_where(lambda spec: spec.in_pipeline))
    if playbook.forge and playbook.forge.ci_after_ready:
        order.remove(Step.READY)
        order.insert(order.index(Step.CI), Step.READY)
    deployed = _list_deployed_environments(playbook, rehearsal)
    reasons = {step: _why_left_out(SPECS[step], playbook, deployed, rehearsal) for step in SPECS}
    return Requirements(
        name=playbook.name,
        rehearsal=rehearsal,
        source=playbook.change.source,
        source_digest=digest(source) if source else None,
        definitions={step: definition_digest(playbook, step) for step in order},
        left_out={step: reason for step, reason in reasons.items() if reason},
        relaxed=(*_describe_relaxed_settings(playbook), *_describe_environments(playbook, deployed)),
        criteria=tuple(map(_criterion_requirement, playbook.criteria)),
        allow_self=playbook.approval.allow_self,
        target=playbook.upstream.branch,
        outline=outline(playbook),
        environments=tuple(
            EnvironmentRequirement(name=environment.name, definitions=server_definitions(environment))
            for environment in deployed
        ),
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
    if forge.ignore_checks:
        yield f"ci: ignored, whatever their result: {', '.join(forge.ignore_checks)}"
    if forge.settle < defaults.settle:
        yield f"ci: results settle for only {forge.settle:g} s"
    if forge.ci_after_ready:
        yield "ready: comes before CI"
    if playbook.forge and playbook.approval.allow_self:
        yield SELF_APPROVAL_NOTE
    if forge.allow_moved_upstream:
        yield "merge: allowed after upstream has moved"
    if playbook.surface and playbook.surface.allow_breaking:
        yield f"schema: may break {', '.join(playbook.surface.allow_breaking)}"
    if playbook.surface and playbook.surface.allow:
        yield f"schema: waives {', '.join(playbook.surface.allow)}"
    if playbook.surface and playbook.surface.hosts:
        yield f"schema: lints only for {', '.join(playbook.surface.hosts)}"


def _describe_environments(playbook: Playbook, deployed: list[Environment]) -> Iterator[str]:
    for environment in environments.list_serving_target(playbook):
        surface = environment.playbook.surface
        if surface and surface.allow_breaking and surface != playbook.surface:
            yield f"schema: may break {', '.join(surface.allow_breaking)} in {environment.name}"
        if surface and surface.allow and surface != playbook.surface:
            yield f"schema: waives {', '.join(surface.allow)} in {environment.name}"
        if deployed and environment not in deployed:
            yield f"{environment.name}: not rehearsed, because a rehearsal starts a copy of {deployed[0].name} alone"


def _list_deployed_environments(playbook: Playbook, rehearsal: bool) -> list[Environment]:
    """Return the environments that the rollout deploys to. A rehearsal starts a copy of the first one that it can."""
    serving = environments.list_serving_target(playbook)
    if rehearsal:
        return [environment for environment in serving if environment.runtime.can_be_copied][:1]
    return serving


def list_not_rehearsed(playbook: Playbook) -> list[Step]:
    """Return the steps that a real run has and a rehearsal cannot run. `preview` stands in for `schema` and `e2e`."""
    real = from_playbook(playbook, None, rehearsal=False).left_out
    rehearsed = from_playbook(playbook, None, rehearsal=True).left_out
    covered = (Step.SCHEMA, *([Step.E2E] if playbook.e2e else [])) if playbook.preview else ()
    return [step for step in SERVER_STEPS if step in rehearsed and step not in real and step not in covered]


def _why_left_out(spec: StepSpec, playbook: Playbook, deployed: list[Environment], rehearsal: bool) -> str | None:
    deploys = spec.step in SERVER_STEPS
    needs_environment = (playbook.surface or playbook.e2e) and not playbook.preview
    goes_past_review = playbook.forge or rehearsal or playbook.servers or needs_environment
    if (spec.uses_forge or deploys) and not goes_past_review:
        return "the playbook has no forge"
    if deploys and not playbook.servers:
        # A step that the playbook configures stays required, and UNKNOWN, until the playbook names an environment.
        is_configured = any(getattr(playbook, key) for key in spec.playbook_keys or () if key != "cwd")
        return None if is_configured and needs_environment and not rehearsal else "the playbook has no environment"
    if deploys and not environments.list_serving_target(playbook):
        return f"no environment serves {playbook.upstream.branch}"
    if deploys and not deployed:
        return "a copy of the server needs start, with {port} in it or in env"
    playbooks = [environment.playbook for environment in deployed] if deploys else [playbook]
    if all(lacks_keys(view, spec.step) for view in playbooks):
        return f"the playbook has no {spec.left_out_without}"
    return None
