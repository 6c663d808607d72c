"""Running the unfinished trials of a plan. The records say which those are, so running a plan twice is safe."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import INTENT, Basis, Subject
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import environment
from rollproof_playbooks.replay import files, records
from rollproof_playbooks.replay.grader import grading, sandbox
from rollproof_playbooks.replay.grader.task import open_task
from rollproof_playbooks.replay.pinning import verification
from rollproof_playbooks.replay.pins.manifest import Manifest, PinChangedError
from rollproof_playbooks.replay.records import PendingRecord
from rollproof_playbooks.replay.trials import arms, readings, results, worker_repo
from rollproof_playbooks.replay.trials.attempts import AttemptRunner, halts_arm
from rollproof_playbooks.replay.trials.plan import PlannedTrial, PlanShard, ReplayPlan
from rollproof_playbooks.replay.trials.results import (
    AttemptGradeDetails,
    AttemptStartDetails,
    AttemptWorkDetails,
    TrialAttempt,
    TrialOutcome,
    TrialStatus,
)
from rollproof_playbooks.replay.trials.windows import TrialStop
from rollproof_runtime import config as configuration
from rollproof_runtime.agents import lifecycle, readiness, workspaces
from rollproof_runtime.agents.readiness import Worker
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.process.boundary import Boundary, OutputTail

_FOLDER_PREFIX = "trial-"
_SETUP_TIMEOUT_SECONDS = 1800

TrialCallback = Callable[[TrialStatus], None]


@dataclass
class ShardResult:
    """The state of a shard's trials after one `replay.run`."""

    statuses: list[TrialStatus]
    evidence: Path
    started: int = 0
    """How many attempts this run started."""
    halted: dict[str, TrialStop] = field(default_factory=dict)
    """The arms that may start no more trials in this run, each with the reason."""

    def outcome(self) -> TrialOutcome:
        """Return PASS if every trial has a grade, whether that grade is a pass or a failure."""
        outcomes = [status.outcome() for status in self.statuses]
        ungraded = [outcome for outcome in outcomes if outcome.verdict is Verdict.UNKNOWN]
        graded_count = len(outcomes) - len(ungraded)
        summary = f"{graded_count} of {len(outcomes)} trials are graded; this run started {self.started}."
        if not ungraded:
            return TrialOutcome(Verdict.PASS, "COMPLETE", summary)
        stops = list(self.halted.values())
        return TrialOutcome(Verdict.UNKNOWN, stops[0].code if stops else ungraded[0].code, summary)


def run_shard(
    plan: ReplayPlan,
    plan_folder: Path,
    shard: PlanShard,
    results_folder: Path,
    *,
    on_start: TrialCallback,
    on_end: TrialCallback,
) -> ShardResult:
    """Run and grade the shard's trials that have no grade yet. `plan_folder` is the folder of the plan's file."""
    with _lock_shard(results_folder, shard) as shard_folder:
        statuses = results.read_trial_statuses(plan, [results_folder])
        result = ShardResult([statuses[trial.number] for trial in shard.select(plan.trials)], shard_folder / "evidence")
        pending = [status for status in result.statuses if not status.graded_attempt]
        if pending:
            runner = _ShardRunner(plan, plan_folder, shard_folder, [status.trial for status in pending])
            for status in pending:
                runner.recover_attempts(status)
            for status in pending:
                runner.run_trial(status, result, on_start, on_end)
    return result


class _ShardRunner:
    def __init__(self, plan: ReplayPlan, plan_folder: Path, shard_folder: Path, trials: list[PlannedTrial]) -> None:
        """Check the pins, the arms and the sandbox, so that any refusal comes before the first worker starts."""
        self._plan = plan
        self._plan_folder = plan_folder
        self._shard_folder = shard_folder
        self._manifest = Manifest.load(files.resolve_path(str(plan_folder / plan.manifest)))
        for name in dict.fromkeys(trial.task for trial in trials):
            if verification.check_pin(self._manifest, name).digest != plan.pin_digest(name):
                raise PinChangedError(name, "it was pinned again after the plan was made. Make the plan again.")
        self._config = configuration.load(plan_folder / plan.config if plan.config else None)
        arm_names = {trial.arm for trial in trials}
        self._workers = {name: arms.admit_arm(self._config, plan.get_arm(name)) for name in arm_names}
        sandbox.require()
        self._agent_store = AgentStore(configuration.state_dir())
        self._evidence = Store(shard_folder / "evidence")
        for worker in self._workers.values():
            self._evidence.redactor.add_from_environment(worker.environment)

    def recover_attempts(self, status: TrialStatus) -> None:
        """Record the ending of each attempt that a killed run left open, and remove leftover folders."""
        for attempt in status.attempts:
            if attempt.work is None:
                work, patch = self._make_attempt_runner(attempt.start).recover()
                self._save_work(attempt, work, patch)
            # The folder is taken from this machine's own state, never from a record.
            workspace = self._agent_store.workspace(attempt.start.workspace_id)
            if workspace:
                folder = Path(workspace.root).parent
                if folder.name.startswith(_FOLDER_PREFIX + attempt.start.attempt):
                    shutil.rmtree(folder, ignore_errors=True)

    def run_trial(
        self, status: TrialStatus, result: ShardResult, on_start: TrialCallback, on_end: TrialCallback
    ) -> None:
        """Run the trial's worker unless one has already finished, and grade its patch. Update `result`."""
        arm = status.trial.arm
        attempt = status.finished_attempt
        if attempt is None:
            if arm in result.halted:
                return
            on_start(status)
            attempt_or_stop = self._run_attempt(status)
            if isinstance(attempt_or_stop, TrialStop):
                result.halted[arm] = attempt_or_stop
                return
            attempt = attempt_or_stop
            result.started += 1
        assert attempt.work
        if attempt.work.finished:
            self._grade(attempt, attempt.work)
        elif halts_arm(attempt.work):
            result.halted[arm] = TrialStop(attempt.work.code, attempt.work.summary)
        on_end(status)

    def _run_attempt(self, status: TrialStatus) -> TrialAttempt | TrialStop:
        """Run a new attempt in a temporary repository. Return the reason instead if the windows do not allow one."""
        trial = status.trial
        arm = self._plan.get_arm(trial.arm)
        worker = self._workers[trial.arm]
        with ExitStack() as stack:
            monitor = stack.enter_context(
                readings.monitor_windows(arm, worker, self._plan.guard, str(self._plan_folder))
            )
            if stop := monitor.find_stop():
                return stop
            key = os.urandom(8).hex()
            temporary = tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX + key, ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(temporary)).resolve()
            prompt, worker = self._prepare_repo(trial.task, folder / "repo", worker)
            # The folder is temporary and ours, so no file in it needs protecting.
            settings = self._config.file.model_copy(update={"protected_paths": ()})
            config = replace(self._config, allowed_roots=(folder,), file=settings)
            workspace = workspaces.open_checkout(config, self._agent_store, str(folder / "repo"))
            lifecycle.end_lost_turns(self._agent_store)
            readiness.refuse_if_busy_or_full(config, self._agent_store, workspace)
            if stop := monitor.find_stop():
                return stop

            start = AttemptStartDetails(trial=trial, attempt=key, scripted=arm.scripted, workspace_id=workspace.id)
            self._record(trial, PendingRecord(results.START, Verdict.UNKNOWN, INTENT, "Starting.", Subject(), start))
            attempt = TrialAttempt(start, self._shard_folder)
            status.attempts.append(attempt)
            work, patch = self._make_attempt_runner(start).run(config, workspace, worker, prompt, monitor)
            self._save_work(attempt, work, patch)
        return attempt

    def _prepare_repo(self, task_id: str, folder: Path, worker: Worker) -> tuple[str, Worker]:
        """Create the worker's repository, and run the task's setup command in it.

        Return the prompt, and the worker with nothing on its PATH that leads to the source repository.
        """
        with open_task(self._manifest, task_id) as task:
            worker_repo.create_worker_repo(task, folder)
        variables = environment.build_command_environment([str(task.source.top)])
        if task.pin.setup:
            log = OutputTail(1000)
            with Boundary(merge_stderr=True) as boundary:
                boundary.launch(("sh", "-c", task.pin.setup), str(folder), variables, _SETUP_TIMEOUT_SECONDS)
                if boundary.wait(log.write).code != 0:
                    raise UnobservableError("SETUP_FAILED", f"The setup of {task_id} failed: {log.text().strip()}")
        path = {"PATH": variables.get("PATH", os.defpath)}
        return task.prompt, replace(worker, environment=worker.environment | path | worker.profile.settings.env)

    def _save_work(self, attempt: TrialAttempt, work: AttemptWorkDetails, patch: bytes | None) -> None:
        """Write the attempt's patch file and its `work` record."""
        if patch is not None:
            attempt.patch_file.parent.mkdir(exist_ok=True)
            durable.write(attempt.patch_file, patch)
            work = work.model_copy(update={"patch_sha256": files.sha256(patch)})
        pending = PendingRecord(
            step=results.WORK,
            verdict=Verdict.PASS if work.finished else Verdict.UNKNOWN,
            code=work.code,
            summary=work.summary,
            subject=Subject(),
            details=work,
            blobs={"candidate.patch": patch} if patch else {},
        )
        self._record(work.trial, pending)
        attempt.work = work

    def _grade(self, attempt: TrialAttempt, work: AttemptWorkDetails) -> None:
        patch = files.read_bytes(attempt.patch_file, "PATCH_LOST")
        if files.sha256(patch) != work.patch_sha256:
            raise UnobservableError("PATCH_LOST", f"{attempt.patch_file} is not the patch that its worker left.")
        with open_task(self._manifest, work.trial.task) as task:
            result = grading.grade_patch(task, patch)
        grade = result.grade
        details = AttemptGradeDetails(trial=work.trial, attempt=work.attempt, scripted=work.scripted, grade=grade)
        self._record(work.trial, replace(result.to_record(results.GRADE), details=details, summary=grade.summary))
        attempt.grade = grade
        if grade.verdict is Verdict.UNKNOWN:  # End the run, so that nothing is spent on patches that cannot be graded.
            advice = "The patch is kept, and the next run will grade it."
            raise UnobservableError(grade.code, f"{work.trial}: {grade.summary} {advice}")

    def _make_attempt_runner(self, start: AttemptStartDetails) -> AttemptRunner:
        return AttemptRunner(self._plan, self._plan.get_arm(start.trial.arm), self._agent_store, start)

    def _record(self, trial: PlannedTrial, pending: PendingRecord) -> None:
        """Store a record, after adding the trial's name, its base commit, and whether its model is scripted."""
        pin = self._manifest.get_fix(trial.task)
        scripted = self._plan.get_arm(trial.arm).scripted
        title = f"{trial} (scripted model)" if scripted else str(trial)
        subject = Subject(tree=pending.subject.tree, base=pin.base.commit)
        pending = replace(pending, summary=f"{title}: {pending.summary}", subject=subject)
        basis = Basis.REHEARSAL if scripted else Basis.OBSERVED
        records.append(self._evidence, pending, pin_digest=pin.digest, plan_digest=self._plan.digest, basis=basis)


@contextmanager
def _lock_shard(results_folder: Path, shard: PlanShard) -> Iterator[Path]:
    """Lock the shard's folder and yield it.

    Shards of the same split may run side by side. Shards of another split overlap with this one, so they may not.
    """
    shard_folder = results_folder / f"shard-{shard.index}-of-{shard.count}"
    results_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    shard_folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(durable.locked(shard_folder, wait=False))
            for other in results_folder.glob("shard-*-of-*"):
                if not other.name.endswith(f"-of-{shard.count}"):
                    stack.enter_context(durable.locked(other, shared=True, wait=False))
        except BlockingIOError as error:
            message = f"Another replay.run is running these trials in {results_folder}. Wait for it to finish."
            raise RollproofError("RUN_BUSY", message) from error
        yield shard_folder
