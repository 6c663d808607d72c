"""Run `evidence.import`, and show its result."""

from rollproof_evidence.text import count_of
from rollproof_evidence.verdict import Verdict
from rollproof_evidence.verification import OpenedEvidence
from rollproof_playbooks.cli import next_steps, render
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.live_progress import show_progress
from rollproof_playbooks.cli.next_steps import NextStep
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.deploy import service
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.playbook import environments
from rollproof_playbooks.playbook import file as playbook_file
from rollproof_playbooks.releases import importing
from rollproof_playbooks.releases.results import format_task
from rollproof_playbooks.rollout import status_reader


def run(screen: Screen, evidence: OpenedEvidence, playbook: str | None) -> Answer:
    file = playbook_file.load(playbook)
    with show_progress(screen) as progress:
        result = importing.import_evidence(file, evidence, progress)
    answer: Answer = {"verdict": Verdict.PASS, "code": "IMPORTED", "newRecords": result.new_records}
    next_step: NextStep | None
    if selected := result.rollout:
        name = selected.file.playbook.name
        answer |= {"name": name, "evidenceDir": str(selected.paths.evidence)}
        next_step = next_steps.for_rollout(status_reader.from_disk(selected.file, selected.paths), selected)
    else:
        environment = environments.select_one(file.playbook, result.environment)
        name = environment.name
        answer |= {"environment": name, "evidenceDir": str(service.find_evidence(environment.runtime))}
        next_step = NextStep(f"rollproof {format_task('verify', env=name)}{RolloutFlags(playbook).format()}")
    summary = f"{name} has {count_of(result.new_records, 'new record')}, and goes on under your key."
    screen.row(Verdict.PASS, "import", summary)
    return answer | {"summary": summary} | render.show_next(screen, next_step)
