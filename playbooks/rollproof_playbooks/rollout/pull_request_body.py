"""Keep Rollproof's section of the pull request's description up to date."""

from rollproof_evidence import markdown
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.rollout import history, review_summary
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.step_specs import Step


def update(rollout: Rollout) -> None:
    """Rewrite the section if it has changed. A failure is only reported, because it changes nothing that is proved."""
    try:
        _update(rollout)
    except RollproofError as error:
        rollout.progress.notify(f"The pull request's summary is not up to date. {error.message}")


def _update(rollout: Rollout) -> None:
    if not history.last_pushed(rollout.records):
        return
    status = rollout.status()
    pull_request = rollout.forge.pull_request() if Step.PR in status.steps else None
    if pull_request is None:
        return
    summary = review_summary.summarize(status, rollout.store.key_id, rollout.store.digest)
    body = markdown.update_section(pull_request.body, summary)
    if body != pull_request.body:
        rollout.forge.set_body(body)
