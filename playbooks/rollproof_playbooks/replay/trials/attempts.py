"""One attempt's worker, through the runtime: started only if its spend is accounted for, and guarded throughout."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.trials.ledger import Spend
from rollproof_playbooks.replay.trials.plan import Arm, ReplayPlan
from rollproof_playbooks.replay.trials.readings import WindowMonitor
from rollproof_playbooks.replay.trials.results import AttemptStartDetails, AttemptWorkDetails
from rollproof_playbooks.replay.trials.windows import TrialStop
from rollproof_runtime.agents import attribution, lifecycle, turns
from rollproof_runtime.agents.readiness import Worker
from rollproof_runtime.agents.records import LISTED_PATHS, Agent, Contract, Reason, Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.git import readable
from rollproof_runtime.providers.interface import Failure
from rollproof_runtime.providers.programs import PROGRAMS
from rollproof_runtime.workspace.scope import ScopeState

_TICK_SECONDS = 0.1
_OUT_OF_TIME = TrialStop("TIME_BUDGET", "It was stopped at the time budget.")
_OUT_OF_TOKENS = TrialStop("TOKEN_BUDGET", "It was stopped at the token budget.")
_UNACCOUNTED = TrialStop("SPEND_UNACCOUNTED", "The program reports no usage, so the token budget cannot hold it.")
_COMPLETED, _GAVE_UP = "COMPLETED", "WORKER_FAILED"
_FAIR = {_COMPLETED, _GAVE_UP, _OUT_OF_TIME.code, _OUT_OF_TOKENS.code}
_PASSING_TROUBLE = {"MODEL_ERROR", "INTERRUPTED", "CANDIDATE_UNKNOWN", "CONTINUATION_ADMISSION_FAILED"}


def halts_arm(work: AttemptWorkDetails) -> bool:
    """Whether its next trial would only meet the same."""
    return work.code not in _FAIR | _PASSING_TROUBLE


@dataclass(frozen=True)
class AttemptRunner:
    plan: ReplayPlan
    arm: Arm
    state: AgentStore
    start: AttemptStartDetails

    def work(
        self, config: Config, workspace: Workspace, worker: Worker, prompt: str, meter: WindowMonitor
    ) -> tuple[AttemptWorkDetails, bytes | None]:
        deadline = time.monotonic() + self.plan.budget.seconds
        contract = Contract(max_wall_ms=max(1, round(self.plan.budget.seconds * 1000)))
        with _leash() as cancel_fd:
            owner = turns.Owner(worker, cancel_fd)
            agent = turns.start(
                config, self.state, workspace, self.arm.name, prompt, contract, self.start.attempt, owner
            )
            agent, stop = self._watch(agent, meter, deadline)
            for follow_up in self.plan.follow_ups:
                if stop or agent.reason is not Reason.COMPLETED or (stop := self._objection(agent, meter, deadline)):
                    break
                try:
                    agent = turns.resume(config, self.state, workspace, agent, follow_up, owner)
                except RollproofError as error:  # What the earlier turns spent and left must still be recorded.
                    stop = TrialStop(error.code, error.message)
                    break
                agent, stop = self._watch(agent, meter, deadline)
        work, patch = self._concluded(agent, stop)
        return work.model_copy(update={"readings": tuple(filter(None, (meter.first, meter.latest)))}), patch

    def recover(self) -> tuple[AttemptWorkDetails, bytes | None]:
        """What became of an attempt whose run was killed."""
        if found := self.state.attempt(self.start.workspace_id, self.start.attempt):
            return self._concluded(lifecycle.cancel(self.state, lifecycle.current(self.state, found[0])), None)
        return self._work(
            TrialStop("INTERRUPTED", "The run was cut short, and the runtime here knows of no worker.")
        ), None

    def _watch(self, agent: Agent, meter: WindowMonitor, deadline: float) -> tuple[Agent, TrialStop | None]:
        try:
            while (agent := lifecycle.wait(self.state, agent, _TICK_SECONDS)).active:
                if stop := self._objection(agent, meter, deadline):
                    return lifecycle.cancel(self.state, agent), stop
        except KeyboardInterrupt:
            lifecycle.cancel(self.state, agent)
            raise
        return agent, None

    def _objection(self, agent: Agent, meter: WindowMonitor, deadline: float) -> TrialStop | None:
        if stop := meter.objection():
            return stop
        if self._over_budget(agent):
            return _OUT_OF_TOKENS
        if self._is_unaccounted(agent) and time.time() - agent.created_at > self.plan.guard.max_age_seconds:
            return _UNACCOUNTED
        return _OUT_OF_TIME if time.monotonic() >= deadline else None

    def _over_budget(self, agent: Agent) -> bool:
        budget = self.plan.budget.tokens
        return budget is not None and Spend.from_usage(agent.progress.usage).known_tokens >= budget

    def _is_silent(self, agent: Agent) -> bool:
        return PROGRAMS[self.arm.provider].counts_as_it_goes and not Spend.from_usage(agent.progress.usage).known_tokens

    def _is_unaccounted(self, agent: Agent) -> bool:
        return self.arm.source is None and self._is_silent(agent)

    def _ending(self, agent: Agent, stop: TrialStop | None) -> TrialStop:
        failure, detail = agent.progress.failure, agent.progress.detail
        if agent.reason is Reason.COMPLETED and agent.turn > len(self.plan.follow_ups):
            return _UNACCOUNTED if self._is_unaccounted(agent) else TrialStop(_COMPLETED, "The worker finished.")
        if agent.reason is Reason.PROVIDER_ERROR:
            if failure is Failure.PROGRAM and not self._is_silent(agent):
                return TrialStop(_GAVE_UP, detail)
            named: dict[Failure | None, str] = {Failure.AUTH: "AUTH_REJECTED", Failure.RATE_LIMIT: "RATE_LIMITED"}
            return TrialStop("MODEL_ERROR" if failure is Failure.MODEL else named.get(failure, "LAUNCH_FAILED"), detail)
        if agent.reason is Reason.LAUNCH_FAILED:
            return TrialStop("LAUNCH_FAILED", detail)
        if agent.reason is Reason.TIMEOUT:
            stop = _OUT_OF_TIME
        if stop is _OUT_OF_TIME and self._is_silent(agent) and not agent.progress.changed:
            return TrialStop("MODEL_ERROR", f"Its time ran out before the model had answered. {detail}".strip())
        if stop is None and self._over_budget(agent):
            return _OUT_OF_TOKENS
        return stop or TrialStop("INTERRUPTED", f"The worker was cut short. {detail}".strip())

    def _concluded(self, agent: Agent, stop: TrialStop | None) -> tuple[AttemptWorkDetails, bytes | None]:
        ending, candidate = self._ending(agent, stop), self.state.candidate(agent.id)
        path = Path(attribution.patch_path(self.state, agent))
        patch = path.read_bytes() if path.exists() and not agent.active else None
        blind = candidate is None or candidate.scope is ScopeState.UNKNOWN
        if ending.code in _FAIR and (patch is None or blind):
            ending = TrialStop(
                "CANDIDATE_UNKNOWN", f"What the worker changed is not known. {agent.progress.detail}".strip()
            )
        found = {
            "agent_id": agent.id,
            "turns": agent.turn,
            "seconds": agent.ended_at and round(agent.ended_at - agent.created_at, 3),
            "spend": Spend.from_usage(agent.progress.usage, agent.progress.cost, self.arm.price),
            "patch_omits": tuple(map(readable, candidate.not_in_patch[:LISTED_PATHS])) if candidate else (),
        }
        return self._work(ending).model_copy(update=found), patch

    def _work(self, ending: TrialStop) -> AttemptWorkDetails:
        start = self.start
        return AttemptWorkDetails(
            trial=start.trial,
            attempt=start.attempt,
            scripted=start.scripted,
            code=ending.code,
            summary=readable(ending.summary),
            finished=ending.code in _FAIR,
        )


@contextmanager
def _leash() -> Iterator[int]:
    """However this process ends, its worker ends too: nothing would guard it. Nor may Ctrl-Z pause the guard."""
    cancel_fd, held = os.pipe()
    earlier = signal.signal(signal.SIGTSTP, lambda *_: None)  # The worker would inherit SIG_IGN.
    try:
        yield cancel_fd
    finally:
        signal.signal(signal.SIGTSTP, earlier)
        os.close(held)
        os.close(cancel_fd)
