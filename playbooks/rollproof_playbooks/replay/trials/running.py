"""Running what is left of a plan. The records say what that is, so running it twice is safe."""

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
from rollproof_playbooks.replay.grader import grading, sandbox, task
from rollproof_playbooks.replay.pinning import verification
from rollproof_playbooks.replay.pins.manifest import Manifest, PinChangedError
from rollproof_playbooks.replay.records import PendingRecord
from rollproof_playbooks.replay.trials import arms, attempts, readings, results, worker_repo
from rollproof_playbooks.replay.trials.attempts import AttemptRunner
from rollproof_playbooks.replay.trials.plan import PlannedTrial, PlanShard, ReplayPlan
from rollproof_playbooks.replay.trials.results import (
    AttemptGradeDetails,
    AttemptStartDetails,
    AttemptWorkDetails,
    TrialAttempt,
    TrialStatus,
)
from rollproof_playbooks.replay.trials.windows import TrialStop
from rollproof_runtime import config as configuration
from rollproof_runtime.agents import lifecycle, readiness, workspaces
from rollproof_runtime.agents.readiness import Worker
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.process.boundary import Boundary, Tail

_FOLDER_PREFIX = "trial-"
_SETUP_SECONDS = 1800


@dataclass
class ShardResult:
    statuses: list[TrialStatus]
    evidence: Path
    started: int = 0
    halted: dict[str, TrialStop] = field(default_factory=dict)
    """The arms that were not let go on, and why."""

    def outcome(self) -> tuple[Verdict, str, str]:
        """PASS says that every trial has a grade, whichever it is."""
        outcomes = [status.outcome() for status in self.statuses]
        left = [code for verdict, code, _ in outcomes if verdict is Verdict.UNKNOWN]
        summary = f"{len(outcomes) - len(left)} of {len(outcomes)} trials are graded; {self.started} were started now."
        if not left:
            return Verdict.PASS, "COMPLETE", summary
        return Verdict.UNKNOWN, next((stop.code for stop in self.halted.values()), left[0]), summary


def run_shard(
    plan: ReplayPlan, home: Path, shard: PlanShard, folder: Path, notify: Callable[[TrialStatus, bool], None]
) -> ShardResult:
    """`home` is the plan file's folder. `tell` hears of each trial as it starts, and with True as it ends."""
    with _alone(folder, shard) as own:
        known = results.read_trial_statuses(plan, [folder])
        ran = ShardResult([known[trial.number] for trial in shard.select(plan.trials)], own / "evidence")
        if due := [status for status in ran.statuses if not status.decisive]:
            runner = _Runner(plan, home, own, [status.trial for status in due])
            for status in due:
                runner.tidy(status)
            for status in due:
                runner.advance(status, ran, notify)
    return ran


class _Runner:
    def __init__(self, plan: ReplayPlan, home: Path, shard: Path, due: list[PlannedTrial]) -> None:
        """Every refusal that can come before the first worker does."""
        self._plan, self._home, self._shard = plan, home, shard
        self._manifest = Manifest.load(files.resolve_path(str(home / plan.manifest)))
        for name in dict.fromkeys(trial.task for trial in due):
            if verification.check_pin(self._manifest, name).digest != plan.pin_digest(name):
                raise PinChangedError(name, "it was pinned again after the plan was made. Make the plan again.")
        self._config = configuration.load(home / plan.config if plan.config else None)
        self._workers = {
            name: arms.admit_arm(self._config, plan.get_arm(name)) for name in {trial.arm for trial in due}
        }
        sandbox.require()
        self._state = AgentStore(configuration.state_dir())
        self._store = Store(shard / "evidence")
        for worker in self._workers.values():
            self._store.redactor.learn(worker.environment)

    def tidy(self, status: TrialStatus) -> None:
        """Record how the attempts ended that a killed run left open."""
        for attempt in status.attempts:
            if attempt.work is None:
                self._keep(attempt, *self._shift(attempt.start).recover())
            # The folder is taken from this machine's own state, never from a record.
            workspace = self._state.workspace(attempt.start.workspace_id)
            folder = workspace and Path(workspace.root).parent
            if folder and folder.name.startswith(_FOLDER_PREFIX + attempt.start.attempt):
                shutil.rmtree(folder, ignore_errors=True)

    def advance(self, status: TrialStatus, ran: ShardResult, notify: Callable[[TrialStatus, bool], None]) -> None:
        arm = status.trial.arm
        attempt = next((each for each in status.attempts if each.work and each.work.finished), None)
        if attempt is None:
            if arm in ran.halted:
                return
            notify(status, False)
            if isinstance(tried := self._attempt(status), TrialStop):
                ran.halted[arm] = tried
                return
            attempt, ran.started = tried, ran.started + 1
        assert attempt.work
        if attempt.work.finished:
            self._grade(attempt, attempt.work)
        elif attempts.halts_arm(attempt.work):
            ran.halted[arm] = TrialStop(attempt.work.code, attempt.work.summary)
        notify(status, True)

    def _attempt(self, status: TrialStatus) -> TrialAttempt | TrialStop:
        trial = status.trial
        arm, worker = self._plan.get_arm(trial.arm), self._workers[trial.arm]
        with ExitStack() as stack:
            meter = stack.enter_context(readings.monitor_windows(arm, worker, self._plan.guard, str(self._home)))
            if stop := meter.objection():
                return stop
            key = os.urandom(8).hex()
            temporary = tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX + key, ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(temporary)).resolve()
            prompt, worker = self._prepare(trial, folder / "repo", worker)
            # The folder is ours, so no file in it needs protecting.
            settings = self._config.file.model_copy(update={"protected_paths": ()})
            config = replace(self._config, allowed_roots=(folder,), file=settings)
            workspace = workspaces.open_checkout(config, self._state, str(folder / "repo"))
            lifecycle.end_lost_turns(self._state)
            readiness.refuse_if_no_room(config, self._state, workspace)
            if stop := meter.objection():
                return stop
            start = AttemptStartDetails(trial=trial, attempt=key, scripted=arm.scripted, workspace_id=workspace.id)
            self._record(trial, PendingRecord(results.START, Verdict.UNKNOWN, INTENT, "Starting.", Subject(), start))
            status.attempts.append(attempt := TrialAttempt(start, self._shard))
            self._keep(attempt, *self._shift(start).work(config, workspace, worker, prompt, meter))
        return attempt

    def _prepare(self, trial: PlannedTrial, folder: Path, worker: Worker) -> tuple[str, Worker]:
        """The prompt, and the worker with nothing on its PATH that leads to the source repository."""
        with task.open_task(self._manifest, trial.task) as opened:
            worker_repo.create_worker_repo(opened, folder)
        clear = environment.for_commands([str(opened.source.top)])
        if opened.pin.setup:
            log = Tail(1000)
            with Boundary(merge=True) as boundary:
                boundary.launch(("sh", "-c", opened.pin.setup), str(folder), clear, _SETUP_SECONDS)
                if boundary.wait(log.write).code != 0:
                    raise UnobservableError("SETUP_FAILED", f"The setup of {trial.task} failed: {log.text().strip()}")
        path = {"PATH": clear.get("PATH", os.defpath)}
        return opened.prompt, replace(worker, environment=worker.environment | path | worker.profile.settings.env)

    def _keep(self, attempt: TrialAttempt, work: AttemptWorkDetails, patch: bytes | None) -> None:
        if patch is not None:
            attempt.patch_file.parent.mkdir(exist_ok=True)
            durable.write(attempt.patch_file, patch)
            work = work.model_copy(update={"patch_sha256": files.sha256(patch)})
        verdict, blobs = Verdict.PASS if work.finished else Verdict.UNKNOWN, {"candidate.patch": patch} if patch else {}
        self._record(
            work.trial, PendingRecord(results.WORK, verdict, work.code, work.summary, Subject(), work, blobs=blobs)
        )
        attempt.work = work

    def _grade(self, attempt: TrialAttempt, work: AttemptWorkDetails) -> None:
        patch = files.read_bytes(attempt.patch_file, "PATCH_LOST")
        if files.sha256(patch) != work.patch_sha256:
            raise UnobservableError("PATCH_LOST", f"{attempt.patch_file} is not the patch that its worker left.")
        with task.open_task(self._manifest, work.trial.task) as opened:
            graded = grading.grade_patch(opened, patch)
        marked = AttemptGradeDetails(trial=work.trial, attempt=work.attempt, scripted=work.scripted, grade=graded.grade)
        self._record(work.trial, replace(graded.to_record(results.GRADE), details=marked, summary=graded.grade.summary))
        attempt.grade = graded.grade
        if graded.grade.verdict is Verdict.UNKNOWN:  # No more is spent on patches that cannot be graded.
            advice = "Its patch is kept, and the next run grades it."
            raise UnobservableError(graded.grade.code, f"{work.trial}: {graded.grade.summary} {advice}")

    def _shift(self, start: AttemptStartDetails) -> AttemptRunner:
        return AttemptRunner(self._plan, self._plan.get_arm(start.trial.arm), self._state, start)

    def _record(self, trial: PlannedTrial, note: PendingRecord) -> None:
        scripted, pin = self._plan.get_arm(trial.arm).scripted, self._manifest.fix(trial.task)
        summary = f"{trial}{' (scripted model)' * scripted}: {note.summary}"
        note = replace(note, summary=summary, subject=Subject(tree=note.subject.tree, base=pin.base.commit))
        basis = Basis.REHEARSAL if scripted else Basis.OBSERVED
        records.append(self._store, note, pin_digest=pin.digest, plan_digest=self._plan.digest, basis=basis)


@contextmanager
def _alone(folder: Path, shard: PlanShard) -> Iterator[Path]:
    """Shards of one split may run side by side. Those of another split overlap with them."""
    own = folder / f"shard-{shard.index}-of-{shard.count}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    own.mkdir(exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(durable.locked(own, wait=False))
            for other in folder.glob("shard-*-of-*"):
                if not other.name.endswith(f"-of-{shard.count}"):
                    stack.enter_context(durable.locked(other, shared=True, wait=False))
        except BlockingIOError as error:
            raise RollproofError("RUN_BUSY", f"Another replay.run is at work on these trials, in {folder}.") from error
        yield own
