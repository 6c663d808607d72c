"""Run a step from the user's own invoke task."""

from dataclasses import dataclass
from typing import Any

from invoke.context import Context

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.cli.command import Answer, execute
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.tasks.rollout import run_named_step
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.step_specs import SPECS, Step


@dataclass(frozen=True)
class StepResult:
    verdict: Verdict
    code: str
    summary: str
    exit_code: int
    """The exit code that the step's own task would have had."""
    data: dict[str, Any]
    """The object that the step's own task prints with --json."""

    @property
    def passed(self) -> bool:
        return self.verdict is Verdict.PASS

    def __bool__(self) -> bool:
        """Be true only for a pass, so that `if run_step(...)` cannot treat a failure as one."""
        return self.passed


def run_step(
    context: Context,
    step: str,
    *,
    playbook: str | None = None,
    source: str | None = None,
    onto: str | None = None,
    name: str | None = None,
    env: str | None = None,
) -> StepResult:
    """Run one step as `rollproof STEP` does, and return its result. A failure or an error is returned, not raised."""

    def work() -> Answer:
        if step not in SPECS:
            raise RollproofError("BAD_CALL", f"There is no step named {step!r}. The steps are: {', '.join(SPECS)}.")
        return run_named_step(Screen(json=False), RolloutFlags(playbook, source, onto, name), Step(step), env)

    answer, exit_code = execute(context, work, json=False)
    if answer["code"] == codes.INTERRUPTED and "error" in answer:  # Ctrl-C must stop the caller's task too.
        raise KeyboardInterrupt
    summary = answer["error"]["message"] if "error" in answer else answer["summary"]
    return StepResult(Verdict(answer["verdict"]), answer["code"], summary, exit_code, answer)
