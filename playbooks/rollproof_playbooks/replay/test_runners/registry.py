"""Every test runner, by the name that pins store."""

from rollproof_playbooks.replay.pins.manifest import RunnerName
from rollproof_playbooks.replay.test_runners.interface import TestRunner
from rollproof_playbooks.replay.test_runners.pytest import PytestRunner
from rollproof_playbooks.replay.test_runners.vitest import VitestRunner

RUNNERS: dict[RunnerName, TestRunner] = {
    RunnerName.PYTEST: PytestRunner(),
    RunnerName.VITEST: VitestRunner(),
}
