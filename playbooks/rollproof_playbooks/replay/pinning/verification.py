"""Checking a pin against the repository, prompt, dependencies or benchmark files that it refers to."""

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.text import count_of
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.replay.grader import dependencies, task
from rollproof_playbooks.replay.pins import swe_bench, terminal_bench
from rollproof_playbooks.replay.pins.manifest import Manifest, Pin, SweBenchPin, TerminalBenchPin


def check_pin(manifest: Manifest, name: str) -> Pin:
    """Return a task's pin, or raise an error if anything that it refers to has changed."""
    pin = manifest.get_pin(name)
    if isinstance(pin, SweBenchPin):
        swe_bench.load_pinned_row(manifest, name, pin.instance)
    elif isinstance(pin, TerminalBenchPin):
        terminal_bench.check_pin(manifest, pin)
    else:
        with task.open_task(manifest, name) as replay_task:
            dependencies.check_unchanged(pin.environment, replay_task.source.top)
    return pin


def verify_pin(manifest: Manifest, name: str) -> Item:
    """Check a task's pin, and return the result as a verdict instead of raising an error."""
    try:
        pin = check_pin(manifest, name)
    except RollproofError as error:
        verdict = Verdict.UNKNOWN if error.code.startswith("GIT_") else Verdict.FAIL
        return Item(name=name, verdict=verdict, code=error.code, summary=error.message)
    return Item(
        name=name, verdict=Verdict.PASS, code="VERIFIED", summary=f"Unchanged since it was pinned. {describe_pin(pin)}"
    )


def describe_pin(pin: Pin) -> str:
    if isinstance(pin, SweBenchPin):
        return f"SWE-bench, {pin.basis}: {pin.repository} at {pin.base_commit[:12]}."
    if isinstance(pin, TerminalBenchPin):
        budgets = ", ".join(f"{name} {seconds:g} s" for name, seconds in pin.budgets.items())
        return f"Terminal-Bench: tree {pin.tree[:12]}, {count_of(len(pin.files), 'file')}; {budgets}."
    count = sum(len(file.passed) for file in pin.tests)
    return f"Held out: {count_of(count, 'test')}, from {', '.join(file.path for file in pin.tests)}."
