"""Making a plan. Planning starts no program and contacts no account."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.pinning import verification
from rollproof_playbooks.replay.pins import manifest as manifests
from rollproof_playbooks.replay.pins.manifest import FixPin, Manifest
from rollproof_playbooks.replay.trials import arms, plan
from rollproof_playbooks.replay.trials.ledger import TokenPrice
from rollproof_playbooks.replay.trials.plan import Arm, PlannedTask, ReplayPlan, TrialBudget, WindowSource
from rollproof_playbooks.replay.trials.windows import WindowGuard
from rollproof_runtime.config import Config

NO_WINDOWS = "none"


@dataclass(frozen=True)
class PlanRequest:
    """The flags of `replay.plan`."""

    arms: tuple[str, ...]
    tasks: tuple[str, ...]
    repetitions: int
    budget: TrialBudget
    guard: WindowGuard
    follow_ups: tuple[str, ...] = ()
    windows: Mapping[str, str] = field(default_factory=dict)
    prices: Mapping[str, TokenPrice] = field(default_factory=dict)
    scripted: tuple[str, ...] = ()
    real: tuple[str, ...] = ()


def make_plan(manifest: Manifest, config: Config, request: PlanRequest, out: Path | None) -> tuple[ReplayPlan, Path]:
    """Make a plan, and write it to `out` or to its default folder. Return the plan and its path."""
    _check_arm_names(request)
    planned_arms = [_plan_arm(config, name, request) for name in request.arms]
    tasks = [_plan_task(manifest, name) for name in request.tasks or manifest.pins]
    task_ids = [task.id for task in tasks if task.runnable]
    arm_names = [arm.name for arm in planned_arms if arm.runnable]
    trial_count = len(task_ids) * len(arm_names) * request.repetitions
    if trial_count > plan.MAX_TRIALS:
        message = f"The plan would have {trial_count:,} trials, which is more than the limit of {plan.MAX_TRIALS:,}."
        raise RollproofError("BAD_CALL", message)

    def stored_path(path: Path) -> str:
        return files.portable_path(out.parent, path, within=out.parent) if out else str(path)

    new_plan = ReplayPlan(
        version=1,
        manifest=stored_path(manifest.path),
        config=stored_path(config.path) if config.path else None,
        tasks=tuple(tasks),
        arms=tuple(planned_arms),
        repetitions=request.repetitions,
        budget=request.budget,
        guard=request.guard,
        follow_ups=request.follow_ups,
        trials=plan.order_trials(task_ids, arm_names, request.repetitions) if trial_count else (),
    ).with_digest()
    if out and out.exists():
        existing = files.read_bytes(out, "BAD_CALL")
        if existing and f'"{new_plan.format}"'.encode() not in existing:
            raise RollproofError("BAD_CALL", f"--out: {out} already exists and is not a plan. Name another file.")
    path = out or new_plan.folder / "plan.json"
    files.save(new_plan, path)
    return new_plan, path


def _check_arm_names(request: PlanRequest) -> None:
    for name in (*request.windows, *request.prices, *request.scripted, *request.real):
        if name not in request.arms:
            raise RollproofError("BAD_CALL", f"{name!r} is not one of the arms, which are {', '.join(request.arms)}.")
    if both := set(request.scripted).intersection(request.real):
        raise RollproofError("BAD_CALL", f"{min(both)} cannot be both --scripted and --real.")


def _plan_task(manifest: Manifest, name: str) -> PlannedTask:
    pin = verification.check_pin(manifest, name)
    reason = None if isinstance(pin, FixPin) else manifests.explain_not_runnable(pin)
    return PlannedTask(id=name, pin=pin.digest, runnable=reason is None, reason=reason)


def _plan_arm(config: Config, name: str, request: PlanRequest) -> Arm:
    profile = arms.find_profile(config, name)
    command = request.windows.get(name)
    source = None
    on_loopback = False
    try:
        worker = arms.find_worker(profile)
        on_loopback = arms.uses_loopback_model(worker)
        if command != NO_WINDOWS:
            source = WindowSource.COMMAND if command else arms.detect_window_source(worker)
        reason = None if source else arms.explain_unbounded_spend(profile, request.budget.tokens)
    except RollproofError as error:
        reason = error.message
    return Arm(
        name=name,
        provider=profile.settings.provider,
        model=profile.settings.model,
        profile_digest=arms.profile_digest(profile),
        source=source,
        source_command=command if source is WindowSource.COMMAND else None,
        said_to_have_no_windows=command == NO_WINDOWS,
        on_loopback=on_loopback,
        scripted=name in request.scripted or (on_loopback and name not in request.real),
        price=request.prices.get(name),
        runnable=reason is None,
        reason=reason,
    )
