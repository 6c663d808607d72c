"""The definition of every step. The runner, the status rules, the playbook and the tasks all read this one table.

To add a step, write its module in `steps/`, and add its name to `Step` and its entry to `SPECS`. Then add its keys
to the playbook model and its section to `rollout/report/templates/sections/`.

`--help` imports this module, so the table names functions and models in strings and imports them on first use.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from rollproof_evidence import __version__
from rollproof_evidence.errors import NEWER_FORMAT, RollproofError


class Step(StrEnum):
    PORT = "port"
    CHECK = "check"
    WITNESS = "witness"
    PREVIEW = "preview"
    PR = "pr"
    CI = "ci"
    ATTEST = "attest"
    REVIEW = "review"
    READY = "ready"
    APPROVE = "approve"
    MERGE = "merge"
    RECHECK = "recheck"
    DEPLOY = "deploy"
    RELOAD = "reload"
    SCHEMA = "schema"
    E2E = "e2e"


class Phase(Enum):
    PROOF = auto()
    """Proves something about the head. The review requires every such step that the playbook has."""
    DECISION = auto()
    """Decides whether the head is merged, and merges it."""
    MERGED = auto()
    """Proves something about the merged commit."""
    DEPLOY = auto()
    """Serves a commit in an environment, or examines the server. A rollout has them for each environment."""


@dataclass(frozen=True, kw_only=True)
class StepSpec:
    """One step. A function is named as "module:function", where the module is in `steps/`."""

    step: Step
    phase: Phase
    help: str
    entry: str | None
    """The function that runs the step in a rollout. None if only the step's own task, or a deployment, runs it."""
    deployment_entry: str | None = None
    """The function that runs the step in a deployment."""
    details: str
    """The model, in `details.py`, of the details that the step records when it passes."""

    needs: tuple[Step, ...] | None = None
    """The steps that must have passed first. None means every earlier step."""
    builds_on: tuple[Step, ...] = ()
    """The steps that make this step's record STALE when they run again."""
    playbook_keys: tuple[str, ...] | None = None
    """The `Playbook` fields that define the step, so that an edit to one makes its record STALE. None means all."""
    left_out_without: str | None = None
    """The `Playbook` field without which the step is left out."""

    in_pipeline: bool = True
    """Whether `run` runs the step and `status` lists it."""
    in_criteria: bool = True
    """Whether a playbook's criterion may name the step."""
    creates_head: bool = False
    """Whether the step makes a new head, so that its record is never about the previous head."""
    uses_forge: bool = False
    has_side_effects: bool = False
    """Whether an intent is recorded first, so that a run after a kill knows to look at what happened."""
    person_only: bool = False
    """Whether a process that a worker, a verifier or a check started is refused."""
    never_waived: bool = False
    """Whether the step is still required after a maintainer's merge, and its failure voids an approval."""
    only_reads_records: bool = False
    """Whether the step is harmless to run, so that it is run whenever another step needs it, and after the merge."""

    can_run: str | None = None
    """A function that tells whether `run` may start the step. If it may not, `run` stops and waits for a person."""
    happened_outside: str | None = None
    """A function that tells whether somebody else has done the step, so that it only has to be recorded."""

    precondition: str | None = None
    """A function that raises if the step cannot work in a deployment. It is called before anything is recorded."""
    baseline_before: Step | None = None
    baseline: str | None = None
    """A function that runs just before the step `baseline_before`, to record what this step later compares with."""
    select_rollback: str | None = None
    """A function that returns the action that undoes this step after a failure, or None if it must not be undone."""

    @property
    def is_about_head(self) -> bool:
        """Whether the step is about the head. The other steps are about the merged commit."""
        return self.phase in (Phase.PROOF, Phase.DECISION)


_IN_ORDER = (
    StepSpec(
        step=Step.PORT,
        phase=Phase.PROOF,
        help="Replay the change onto the current upstream, in Rollproof's own clone.",
        entry="port:run",
        details="PortDetails",
        playbook_keys=("upstream", "change"),
        creates_head=True,
    ),
    StepSpec(
        step=Step.CHECK,
        phase=Phase.PROOF,
        help="Run the setup and the checks on the ported head.",
        entry="check:run",
        deployment_entry="check:run_for_deployment",
        details="CheckDetails",
        playbook_keys=("cwd", "setup", "checks"),
        never_waived=True,
    ),
    StepSpec(
        step=Step.WITNESS,
        phase=Phase.PROOF,
        help="Show that each witness fails on the base and passes on the head.",
        entry="witness:run",
        details="WitnessDetails",
        needs=(Step.PORT,),
        playbook_keys=("cwd", "setup", "witnesses"),
        left_out_without="witnesses",
        never_waived=True,
    ),
    StepSpec(
        step=Step.PREVIEW,
        phase=Phase.PROOF,
        help="Start private copies of the base and the head, compare what they advertise, and run `e2e` on the head.",
        entry="preview:run",
        details="PreviewDetails",
        needs=(Step.PORT,),
        playbook_keys=("cwd", "setup", "preview", "surface", "e2e"),
        left_out_without="preview",
        never_waived=True,
    ),
    StepSpec(
        step=Step.PR,
        phase=Phase.PROOF,
        help="Push the checked head, and open or update its draft pull request.",
        entry="pr:run",
        details="PrDetails",
        playbook_keys=("forge",),
        uses_forge=True,
        has_side_effects=True,
    ),
    StepSpec(
        step=Step.CI,
        phase=Phase.PROOF,
        help="Wait for CI on the exact head: the rollout's, or any pull request's with --repo and --pr.",
        entry="ci:run",
        deployment_entry="ci:run_for_deployment",
        details="CiDetails",
        playbook_keys=("cwd", "forge", "setup", "checks"),
        uses_forge=True,
        never_waived=True,
    ),
    StepSpec(
        step=Step.ATTEST,
        phase=Phase.DECISION,
        help="Record your statement that a criterion holds for this head.",
        entry=None,
        details="AttestDetails",
        needs=(Step.PORT,),
        in_pipeline=False,
        in_criteria=False,
        person_only=True,
    ),
    StepSpec(
        step=Step.REVIEW,
        phase=Phase.DECISION,
        help="Say whether this head may be merged, and on what evidence.",
        entry="review:run",
        details="ReviewDetails",
        needs=(),
        builds_on=(Step.PORT, Step.CHECK, Step.WITNESS, Step.PREVIEW, Step.PR, Step.CI, Step.ATTEST),
        in_criteria=False,
        only_reads_records=True,
    ),
    StepSpec(
        step=Step.READY,
        phase=Phase.DECISION,
        help="Take the pull request out of draft, if the review passes.",
        entry="ready:run",
        details="CiDetails",
        uses_forge=True,
        has_side_effects=True,
        person_only=True,
    ),
    StepSpec(
        step=Step.APPROVE,
        phase=Phase.DECISION,
        help="Record an approval of this head and its evidence, or of the deployment that waits in --env.",
        entry="approve:run",
        details="ApproveDetails",
        uses_forge=True,
        person_only=True,
        can_run="approve:can_run",
    ),
    StepSpec(
        step=Step.MERGE,
        phase=Phase.DECISION,
        help="Merge the approved head.",
        entry="merge:run",
        details="MergeDetails",
        uses_forge=True,
        has_side_effects=True,
        person_only=True,
        happened_outside="merge:has_happened",
    ),
    StepSpec(
        step=Step.RECHECK,
        phase=Phase.MERGED,
        help="Run the checks on a merged tree that differs from the checked tree.",
        entry="check:run_on_merged",
        details="CheckDetails",
        playbook_keys=("cwd", "setup", "checks"),
        in_criteria=False,
    ),
    StepSpec(
        step=Step.DEPLOY,
        phase=Phase.DEPLOY,
        help="Deploy a commit that is already upstream, whoever merged it, to each environment in order.",
        entry=None,
        details="DeployDetails",
        playbook_keys=("cwd", "runtime"),
        in_pipeline=False,
        in_criteria=False,
    ),
    StepSpec(
        step=Step.RELOAD,
        phase=Phase.DEPLOY,
        help="Serve the merged commit, and prove that it is serving.",
        entry=None,
        deployment_entry="reload:run",
        details="ReloadDetails",
        playbook_keys=("cwd", "runtime"),
        has_side_effects=True,
        precondition="reload:refuse_if_impossible",
        select_rollback="reload:select_rollback",
    ),
    StepSpec(
        step=Step.SCHEMA,
        phase=Phase.DEPLOY,
        help="Check what the reloaded server advertises, or any server with --url or --command.",
        entry=None,
        deployment_entry="schema:run",
        details="ComparedSchemaDetails",
        needs=(Step.RELOAD,),
        builds_on=(Step.RELOAD,),
        playbook_keys=("surface",),
        baseline_before=Step.RELOAD,
        baseline="schema:read_baseline",
    ),
    StepSpec(
        step=Step.E2E,
        phase=Phase.DEPLOY,
        help="Drive the reloaded server as a host would, or any server with --url or --command and --flow.",
        entry=None,
        deployment_entry="e2e:run",
        details="E2eDetails",
        needs=(Step.RELOAD,),
        builds_on=(Step.RELOAD,),
        playbook_keys=("e2e",),
        left_out_without="e2e",
    ),
)

SPECS = {spec.step: spec for spec in _IN_ORDER}
"""Every step, in the order that the steps run."""


def refuse_unknown_steps(names: Iterable[str]) -> None:
    for name in names:
        if name not in SPECS:
            raise RollproofError(
                NEWER_FORMAT,
                f"This evidence is in a newer format: it names the step `{name}`, which Rollproof {__version__} "
                "does not have. Upgrade Rollproof.",
            )


def steps_where(condition: Callable[[StepSpec], object]) -> tuple[Step, ...]:
    return tuple(step for step, spec in SPECS.items() if condition(spec))
