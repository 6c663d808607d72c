"""Running the worker of one attempt through the runtime, and stopping it at a budget or a window's limit."""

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
from rollproof_playbooks.replay.trials.results import COMPLETED, AttemptStartDetails, AttemptWorkDetails
from rollproof_playbooks.replay.trials.windows import TrialStop
from rollproof_runtime.agents import attribution, lifecycle, turns
from rollproof_runtime.agents.readiness import Worker
from rollproof_runtime.agents.records import MAX_LISTED_PATHS, Agent, Contract, TerminalReason, Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.git import escape_undecodable
from rollproof_runtime.providers.interface import FailureKind
from rollproof_runtime.providers.registry import PROGRAMS
from rollproof_runtime.workspace.scope import ScopeState

_CHECK_INTERVAL_SECONDS = 0.1

_WORKER_FAILED = "WORKER_FAILED"
_LAUNCH_FAILED = "LAUNCH_FAILED"
_MODEL_ERROR = "MODEL_ERROR"
_INTERRUPTED = "INTERRUPTED"
_CANDIDATE_UNKNOWN = "CANDIDATE_UNKNOWN"
_OUT_OF_TIME = TrialStop("TIME_BUDGET", "The worker was stopped at the time budget.")
_OUT_OF_TOKENS = TrialStop("TOKEN_BUDGET", "The worker was stopped at the token budget.")
_UNACCOUNTED = TrialStop("SPEND_UNACCOUNTED", "The program reports no usage, so the token budget cannot be enforced.")

_FINISHED_CODES = {COMPLETED, _WORKER_FAILED, _OUT_OF_TIME.code, _OUT_OF_TOKENS.code}
"""The worker had a fair chance, so its patch is graded."""
_TRANSIENT_CODES = {_MODEL_ERROR, _INTERRUPTED, _CANDIDATE_UNKNOWN, "CONTINUATION_ADMISSION_FAILED"}
"""The attempt has no result, but the arm's next trial may have one."""
_FAILURE_CODES: dict[FailureKind | None, str] = {
    FailureKind.AUTH: "AUTH_REJECTED",
    FailureKind.RATE_LIMIT: "RATE_LIMITED",
    FailureKind.MODEL: _MODEL_ERROR,
}


def halts_arm(work: AttemptWorkDetails) -> bool:
    """Return whether the arm's next trial would only run into the same problem."""
    return work.code not in _FINISHED_CODES and work.code not in _TRANSIENT_CODES


@dataclass(frozen=True)
class AttemptRunner:
    """Runs one attempt's worker. `run` and `recover` return the details to record, and the patch if it is known."""

    plan: ReplayPlan
    arm: Arm
    agent_store: AgentStore
    start: AttemptStartDetails

    def run(
        self, config: Config, workspace: Workspace, worker: Worker, prompt: str, monitor: WindowMonitor
    ) -> tuple[AttemptWorkDetails, bytes | None]:
        """Give the worker the prompt and then each follow-up, until it finishes or must be stopped."""
        deadline = time.monotonic() + self.plan.budget.seconds
        contract = Contract(max_wall_ms=max(1, round(self.plan.budget.seconds * 1000)))
        with _cancel_on_exit() as cancel_fd:
            owner = turns.TurnOwner(worker, cancel_fd)
            agent = turns.start_agent(
                config, self.agent_store, workspace, self.arm.name, prompt, contract, self.start.attempt, owner
            )
            agent, stop = self._watch_turn(agent, monitor, deadline)
            for follow_up in self.plan.follow_ups:
                if stop or agent.reason is not TerminalReason.COMPLETED:
                    break
                if stop := self._find_stop(agent, monitor, deadline):
                    break
                try:
                    agent = turns.continue_agent(config, self.agent_store, workspace, agent, follow_up, owner)
                except RollproofError as error:  # The spend and the patch of the earlier turns must still be recorded.
                    stop = TrialStop(error.code, error.message)
                    break
                agent, stop = self._watch_turn(agent, monitor, deadline)
        work, patch = self._collect_work(agent, stop)
        readings = tuple(reading for reading in (monitor.first, monitor.latest) if reading)
        return work.model_copy(update={"readings": readings}), patch

    def recover(self) -> tuple[AttemptWorkDetails, bytes | None]:
        """Find out what became of an attempt whose run was killed, and cancel its worker if it is still active."""
        stored = self.agent_store.find_attempt(self.start.workspace_id, self.start.attempt)
        if stored is None:
            summary = "The run was interrupted, and the runtime on this machine has no record of its worker."
            return self._make_details(TrialStop(_INTERRUPTED, summary)), None
        agent, _ = stored
        agent = lifecycle.cancel_turn(self.agent_store, lifecycle.refresh_agent(self.agent_store, agent))
        return self._collect_work(agent, None)

    def _watch_turn(self, agent: Agent, monitor: WindowMonitor, deadline: float) -> tuple[Agent, TrialStop | None]:
        """Wait for the current turn to end. Return the agent, and the reason if the turn had to be cancelled."""
        try:
            while True:
                agent = lifecycle.wait_for_turn(self.agent_store, agent, _CHECK_INTERVAL_SECONDS)
                if not agent.active:
                    return agent, None
                if stop := self._find_stop(agent, monitor, deadline):
                    return lifecycle.cancel_turn(self.agent_store, agent), stop
        except KeyboardInterrupt:
            lifecycle.cancel_turn(self.agent_store, agent)
            raise

    def _find_stop(self, agent: Agent, monitor: WindowMonitor, deadline: float) -> TrialStop | None:
        """Return why the worker must stop now, if it must."""
        if stop := monitor.find_stop():
            return stop
        if self._is_over_token_budget(agent):
            return _OUT_OF_TOKENS
        if self._is_unaccounted(agent) and time.time() - agent.created_at > self.plan.guard.max_age_seconds:
            return _UNACCOUNTED
        return _OUT_OF_TIME if time.monotonic() >= deadline else None

    def _is_over_token_budget(self, agent: Agent) -> bool:
        budget = self.plan.budget.tokens
        return budget is not None and Spend.from_usage(agent.progress.usage).known_tokens >= budget

    def _lacks_expected_usage(self, agent: Agent) -> bool:
        """Return whether a program that reports its tokens as it works has reported none."""
        return (
            PROGRAMS[self.arm.provider].reports_live_usage and not Spend.from_usage(agent.progress.usage).known_tokens
        )

    def _is_unaccounted(self, agent: Agent) -> bool:
        """Return whether neither windows nor reported tokens show what the worker spends."""
        return self.arm.source is None and self._lacks_expected_usage(agent)

    def _explain_ending(self, agent: Agent, stop: TrialStop | None) -> TrialStop:
        """Return why the worker ended. `stop` is the reason for which it was stopped, if it was."""
        detail = agent.progress.detail
        if agent.reason is TerminalReason.COMPLETED and agent.turn > len(self.plan.follow_ups):
            return _UNACCOUNTED if self._is_unaccounted(agent) else TrialStop(COMPLETED, "The worker finished.")
        if agent.reason is TerminalReason.PROVIDER_ERROR:
            if agent.progress.failure is FailureKind.PROGRAM and not self._lacks_expected_usage(agent):
                return TrialStop(_WORKER_FAILED, detail)
            return TrialStop(_FAILURE_CODES.get(agent.progress.failure, _LAUNCH_FAILED), detail)
        if agent.reason is TerminalReason.LAUNCH_FAILED:
            return TrialStop(_LAUNCH_FAILED, detail)
        if agent.reason is TerminalReason.TIMEOUT:
            stop = _OUT_OF_TIME
        if stop is _OUT_OF_TIME and self._lacks_expected_usage(agent) and not agent.progress.changed:
            return TrialStop(_MODEL_ERROR, f"The time budget ran out before the model answered. {detail}".strip())
        if stop is None and self._is_over_token_budget(agent):
            return _OUT_OF_TOKENS
        return stop or TrialStop(_INTERRUPTED, f"The worker was interrupted. {detail}".strip())

    def _collect_work(self, agent: Agent, stop: TrialStop | None) -> tuple[AttemptWorkDetails, bytes | None]:
        ending = self._explain_ending(agent, stop)
        candidate = self.agent_store.candidate(agent.id)
        patch_path = Path(attribution.patch_path(self.agent_store, agent))
        patch = patch_path.read_bytes() if patch_path.exists() and not agent.active else None
        changes_unknown = patch is None or candidate is None or candidate.scope is ScopeState.UNKNOWN
        if ending.code in _FINISHED_CODES and changes_unknown:
            summary = f"The worker's changes could not be determined. {agent.progress.detail}".strip()
            ending = TrialStop(_CANDIDATE_UNKNOWN, summary)
        measurements = {
            "agent_id": agent.id,
            "turns": agent.turn,
            "seconds": round(agent.ended_at - agent.created_at, 3) if agent.ended_at else None,
            "spend": Spend.from_usage(agent.progress.usage, agent.progress.cost, self.arm.price),
            "patch_omits": tuple(map(escape_undecodable, candidate.not_in_patch[:MAX_LISTED_PATHS]))
            if candidate
            else (),
        }
        return self._make_details(ending).model_copy(update=measurements), patch

    def _make_details(self, ending: TrialStop) -> AttemptWorkDetails:
        return AttemptWorkDetails(
            trial=self.start.trial,
            attempt=self.start.attempt,
            scripted=self.start.scripted,
            code=ending.code,
            summary=escape_undecodable(ending.summary),
            finished=ending.code in _FINISHED_CODES,
        )


@contextmanager
def _cancel_on_exit() -> Iterator[int]:
    """Yield a descriptor that cancels the worker when this process ends in any way, because nothing would guard it.

    Ctrl-Z is ignored meanwhile, because it would pause the guard and not the worker.
    """
    cancel_fd, write_fd = os.pipe()
    previous_handler = signal.signal(signal.SIGTSTP, lambda *_: None)  # The worker would inherit SIG_IGN.
    try:
        yield cancel_fd
    finally:
        signal.signal(signal.SIGTSTP, previous_handler)
        os.close(write_fd)
        os.close(cancel_fd)
