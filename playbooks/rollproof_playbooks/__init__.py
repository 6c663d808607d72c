"""Rollproof's invoke tasks (`ns`), and `run_step` for running a step from your own task. See docs/rollout.md."""

from rollproof_playbooks.cli.api import StepResult, run_step
from rollproof_playbooks.cli.tasks import ns

__all__ = ["StepResult", "ns", "run_step"]
