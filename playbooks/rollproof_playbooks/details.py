"""What each step records beside its verdict. A record's details are written and read through these models.

The field names are a stored format and are printed by --json. A field that an earlier release did not write needs a
default, and that default must not let anything pass.
"""

from enum import StrEnum
from typing import Self

from pydantic import Field, ValidationError

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Record
from rollproof_evidence.review import Review
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.step_specs import SPECS, Step
from rollproof_playbooks.surface_details import Difference, HostReport, LintFinding


class Details(Model):
    """The base of every step's details."""

    @classmethod
    def read(cls, record: Record | None) -> Self | None:
        """Parse a record's details. Return None if there is no record, or if the step ended before it had any."""
        if record is None or not record.details:
            return None
        try:
            return cls.model_validate(record.details, extra="ignore")
        except ValidationError as error:
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"]))
            message = f"The details of {record.file_name} are not in Rollproof's format. {field}: {problem['msg']}."
            raise RollproofError(codes.BAD_EVIDENCE, message) from error

    def named_items(self) -> tuple[Item, ...]:
        """Return the items that a criterion can name, and that a "Next:" line names when they fail."""
        return ()


def details_model(step: Step) -> type[Details]:
    """Return the model that a step's spec names."""
    model: type[Details] = globals()[SPECS[step].details]
    return model


def read_details(record: Record) -> Details | None:
    """Parse a record's details with the model of its step."""
    return details_model(Step(record.step)).read(record)


class PortedCommit(Model):
    commit: str
    subject: str
    reason: str | None = None
    """Why the commit was dropped, if it was."""


class PortDetails(Details):
    base: str
    source: str
    worktree: str
    head: str | None = None
    tree: str | None = None
    conflicts: tuple[str, ...] = ()
    commits: tuple[PortedCommit, ...] = ()
    dropped: tuple[PortedCommit, ...] = ()
    excluded: tuple[str, ...] = ()
    resolved_by_hand: tuple[str, ...] = ()
    reused_resolutions: tuple[str, ...] = ()
    lfs_pointers: bool = False
    source_name: str | None = None
    target_digest: str | None = None
    """The digest of upstream's remote and branch."""
    backport_of: tuple[str, ...] = ()
    """The finished rollouts whose commits were ported, if the source was already merged into another branch."""
    upstream_playbook: tuple[tuple[str, str], ...] | None = None
    """The outline of the playbook at the base, if the base has one."""
    upstream_allows_self: bool = True
    playbook_changes: tuple[str, ...] = ()
    """How the head's playbook differs from the base's."""


class CheckDetails(Details):
    setup: tuple[Item, ...]
    checks: tuple[Item, ...]

    def named_items(self) -> tuple[Item, ...]:
        return self.checks


class WitnessDetails(Details):
    witnesses: tuple[Item, ...]
    runs: tuple[Item, ...]
    """Each witness's run on the base and on the head. A run passes if it ends as the witness requires."""

    def named_items(self) -> tuple[Item, ...]:
        return self.witnesses


class PrDetails(Details):
    number: int
    url: str
    branch: str
    draft: bool
    earlier_reviews: tuple[int, ...] = ()
    """The reviews given before this head was pushed. GitHub can move an approval to a new head after a force push."""


class CiDetails(Details):
    results: tuple[Item, ...]
    skipped: tuple[str, ...]
    required: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    url: str | None = None
    base: str | None = None


class AttestDetails(Details):
    criterion: str
    attester: str
    note: str | None


class ReviewDetails(Details):
    review: Review
    signer: str
    digest: str | None


class ApproveDetails(Details):
    approver: str | None
    evidence_digest: str | None
    self_approval: bool
    rehearsal: bool = False
    review_id: int | None = None
    """The id of the review on the forge, if the approval is a review."""
    approver_key: str | None = None


class MergeDetails(Details):
    merged_commit: str
    merged_head: str
    same_tree: bool
    approved: bool
    source_moved: bool
    """Whether the source has changed since it was ported as the merged head."""
    definitions: dict[Step, str] = {}
    """The definition digests, at the time of the merge, of the steps that a merge never waives."""


class DeploymentKind(StrEnum):
    NEW = "new"
    REPEAT = "repeat"
    """Examines the commit that is proved and serving, under other `schema` or `e2e` settings."""
    RESTART = "restart"
    """Serves the proved commit again, after the environment has stopped serving it."""
    ROLLBACK = "rollback"


class DeployDetails(Details):
    """The opening of a deployment. It says what the deployment has to prove."""

    endpoint: str
    cwd: str = ""
    """The package's folder, which tells the servers of a monorepo apart."""
    kind: DeploymentKind = DeploymentKind.NEW
    definitions: dict[Step, str]
    """The definition digest of each required step, in the order that the steps run."""
    left_out: dict[Step, str] = {}
    rollout: str | None = None
    """The rollout whose `run` opened the deployment."""
    is_chosen: bool = False
    """Whether a person named the commit with --ref, which ends the hold after a rollback."""
    is_first: bool = False
    """Whether the earlier deployments at this endpoint were another project's."""


class ReloadDetails(Details):
    url: str | None
    revision: str
    pid: int | None
    folder: str
    server_version: str | None
    proved_by: str
    replaced: str | None
    instances: tuple[str, ...] | None = None
    old_instances: tuple[int, ...] = ()
    """The stdio processes that hosts launched before the reload. They still run the old code."""


class SchemaDetails(Details):
    server_version: str | None
    protocol: str
    speaks_legacy: bool | None = None
    tools: tuple[str, ...]
    missing: tuple[str, ...]
    changes: tuple[Difference, ...]
    prompts: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    resource_templates: tuple[str, ...] = ()
    not_compared: tuple[str, ...] = ()
    """The parts of the surface that one side of the comparison did not record."""
    findings: tuple[LintFinding, ...] = ()


class BaselineMarker(Details):
    """Tells whether a schema record is about the server that the reload replaced.

    It is all that such a record holds if that server could not be read.
    """

    before_reload: bool = False


class BaselineDetails(BaselineMarker, SchemaDetails):
    """What the server advertised before the reload."""


class BaselineResult(Model):
    verdict: Verdict
    missing: tuple[str, ...]
    record: str


class ComparedSchemaDetails(SchemaDetails):
    before: BaselineResult | None = None
    """How the server met the same requirements before the reload. None if nothing was serving."""


class E2eDetails(Details):
    host: str
    host_version: str | None
    real_host: bool
    model: str | None
    """Either "live" or "scripted". None for the SDK's client, which uses no model."""
    server_version: str | None
    advertised: tuple[str, ...]
    shown_to_model: tuple[str, ...] | None
    """None if it could not be observed."""
    expectations: tuple[Item, ...]


class PreviewDetails(SchemaDetails):
    """The head's surface, compared with the base's."""

    parts: tuple[Item, ...]
    """The result of `schema`, and of `compat` and `e2e` where the playbook has them and they were reached."""
    hosts: dict[str, HostReport] = {}
    e2e: E2eDetails | None = Field(default=None, alias="e2e")

    def named_items(self) -> tuple[Item, ...]:
        return self.parts
