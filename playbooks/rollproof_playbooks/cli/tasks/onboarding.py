"""Tasks for getting started."""

from pathlib import Path

from rollproof_evidence.verdict import Verdict, worst_verdict
from rollproof_playbooks.cli.command import Answer, command
from rollproof_playbooks.cli.screen import Screen


@command()
def demo(screen: Screen) -> Answer:
    """Create a small project, take two changes through every step to a running server, and roll the second back."""
    from rollproof_playbooks.cli import run_demo

    return run_demo.run(screen)


@command()
def init(screen: Screen, playbook: str | None = None) -> Answer:
    """Draft a playbook for the package in this folder."""
    from rollproof_playbooks.onboarding.init import write_playbook

    path, text, remarks = write_playbook(playbook)
    screen.quote(text)
    for remark in remarks:
        screen.say(remark)
    screen.row(Verdict.PASS, "init", f"Wrote {path}. Read it, commit it, then run `rollproof rehearse`.")
    return {"verdict": Verdict.PASS, "playbook": str(path), "remarks": remarks}


@command(config="A runtime configuration to check as well.")
def doctor(screen: Screen, playbook: str | None = None, config: str | None = None) -> Answer:
    """Check this machine, the playbook here and the runtime's configuration."""
    from rollproof_playbooks.onboarding.doctor import OPTIONAL_CHECK, run_checks

    items = run_checks(playbook, Path(config) if config else None, warn=screen.say)
    for item in items:
        screen.row(item.verdict, f"{item.name:12}", item.summary)
    checks = [item.model_dump(mode="json", exclude_none=True) for item in items]
    return {"verdict": worst_verdict(item.verdict for item in items if item.name != OPTIONAL_CHECK), "checks": checks}
