"""Show the result of `list`."""

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli import next_steps
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.project import Project
from rollproof_playbooks.releases import listing
from rollproof_playbooks.releases.finished_cache import FinishedRollout
from rollproof_playbooks.releases.listing import ListedEnvironment, ListedRollout
from rollproof_playbooks.rollout import selection
from rollproof_playbooks.rollout.selection import SelectedRollout
from rollproof_playbooks.step_specs import Step


def show(screen: Screen, project: Project) -> Answer:
    deployments = list(listing.list_deployments(project))
    environments = [_environment_as_json(listed) for listed in deployments]
    waiting = {(entry["name"], entry["waiting"]) for entry in environments}
    rollouts = [_rollout_as_json(project, listed, waiting) for listed in listing.list_rollouts(project)]
    screen.say("Rollouts" if rollouts else "No rollouts yet.")
    for entry in rollouts:
        entry["rolledBackIn"] = listing.list_rolled_back_in(deployments, entry["merged"])
        remark = entry["problem"] or (f"Next: {entry['next']}" if entry["next"] else "")
        if entry["rolledBackIn"]:
            remark = f"Rolled back in {', '.join(entry['rolledBackIn'])}. {remark}"
        screen.row(entry["verdict"], entry["name"], f"{(entry['head'] or '')[:12]} {remark}".strip(), depth=1)
    if environments:
        screen.say("Environments, as last deployed")
    for entry in environments:
        screen.row(entry["verdict"], entry["name"], _describe_environment(entry), depth=1)
    return {"verdict": Verdict.PASS, "code": "LISTED", "rollouts": rollouts, "environments": environments}


def _rollout_as_json(project: Project, listed: ListedRollout, waiting: set[tuple[str, str | None]]) -> Answer:
    entry = listed.entry
    status = listed.status
    answer = {"name": entry.name, "source": entry.note.source, "onto": entry.note.target}
    if isinstance(status, RollproofError):
        verdict = status.verdict or Verdict.UNKNOWN
        return answer | {"head": None, "merged": None, "verdict": verdict, "next": None, "problem": status.message}
    if isinstance(status, FinishedRollout):
        return answer | {**status.model_dump(), "verdict": Verdict.PASS, "next": None, "problem": None}
    next_step = None
    if status.verdict is not Verdict.PASS:
        file = selection.for_rollout(project.file, entry.name, entry.note.source, entry.note.target)
        selected = SelectedRollout(file, entry.paths, RolloutFlags(name=entry.name), is_pinned=True)
        next_step = next_steps.for_rollout(status, selected, waiting=waiting)
    return answer | {
        "head": status.head.commit if status.head else None,
        "merged": status.merged.commit if status.merged else None,
        "verdict": status.verdict,
        "next": next_step.command if next_step else None,
        "problem": None,
    }


def _environment_as_json(listed: ListedEnvironment) -> Answer:
    environment = listed.environment
    answer: Answer = {"name": environment.name, "branch": environment.branch, "commit": None, "deployedAt": None}
    answer |= {"verdict": Verdict.UNKNOWN, "held": False, "waiting": None, "problem": None}
    history = listed.history
    if isinstance(history, RollproofError):
        return answer | {"verdict": history.verdict or Verdict.UNKNOWN, "problem": history.message}
    last_change = history.find_last_change(restores_itself=bool(environment.runtime.start))
    if shown := last_change or history.in_place or next(reversed(history.unproved), None):
        reloads = [record for record in shown.records if record.step == Step.RELOAD]
        first_pass = next((record for record in reloads if record.verdict is Verdict.PASS), reloads[-1])
        verdict = Verdict.PASS if shown.is_proved else shown.verdict
        answer |= {"commit": shown.commit, "deployedAt": first_pass.finished_at.isoformat(), "verdict": verdict}
    return answer | {"held": history.hold is not None, "waiting": history.waiting_commit}


def _describe_environment(entry: Answer) -> str:
    if entry["problem"]:
        return str(entry["problem"])
    text = "Nothing is deployed."
    if entry["commit"]:
        text = f"{entry['commit'][:12]}, deployed {entry['deployedAt'][:16].replace('T', ' ')} UTC."
    if entry["held"]:
        text += " Held after a rollback."
    if entry["waiting"]:
        text += f" {entry['waiting'][:12]} waits for approval."
    return text
