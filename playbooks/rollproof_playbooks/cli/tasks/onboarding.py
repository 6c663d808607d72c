"""Tasks for getting started."""

from pathlib import Path

from rollproof_evidence.verdict import Verdict, worst_verdict
from rollproof_playbooks.cli.command import Answer, command
from rollproof_playbooks.cli.screen import Screen


@command()
def demo(screen: Screen) -> Answer:
    """Create a small project, and rehearse its rollout through every step."""
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.onboarding.demo import create

    file = create()
    screen.say(f"Created a project in {file.repository.top}")
    screen.say("Its checkout is dirty, upstream has moved, and its branch turns on the runtime's agent tools.\n")
    return run_steps.run_all(screen, file, rehearsal=True) | {"project": file.repository.top}


@command()
def init(screen: Screen, playbook: str | None = None) -> Answer:
    """Write a playbook for the repository here."""
    from rollproof_playbooks.onboarding.init import write_playbook

    path, text, remarks = write_playbook(playbook)
    screen.quote(text)
    for remark in remarks:
        screen.say(remark)
    screen.row(Verdict.PASS, "init", f"Wrote {path}. Read it, then run `rollproof rehearse`.")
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
