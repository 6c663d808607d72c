"""The ci task, which also works without a playbook."""

import re

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.cli.command import Answer, names, parsed, required, seconds, step_command
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.step_specs import Step


@step_command(
    Step.CI,
    repo="owner/name on GitHub. With --pr, no playbook is needed.",
    pr="The pull request's number.",
    api_url="For GitHub Enterprise: https://HOST/api/v3",
    head="The full id of the commit that the pull request must be at. Default: its current head.",
    require="Checks that must have passed, besides those that the branch's rules require: a,b",
    allow_skipped="Required checks that may be skipped: a,b",
    ignore_checks="Checks whose result does not count. None of them may be required: a,b",
    timeout="How long to wait for pending checks. Default: 30m.",
    settle="How long the results must stay unchanged. Default: 20s.",
)
def ci(
    screen: Screen,
    repo: str | None = None,
    pr: str | None = None,
    api_url: str | None = None,
    head: str | None = None,
    require: list[str] | None = None,
    allow_skipped: str = "",
    ignore_checks: str = "",
    timeout: str | None = None,
    settle: str | None = None,
    *,
    rollout: RolloutFlags,
) -> Answer:
    if not any((repo, pr, api_url, head, require, allow_skipped, ignore_checks, timeout, settle)):
        from rollproof_playbooks.cli import run_steps

        return run_steps.run_one(screen, rollout, Step.CI)

    from rollproof_playbooks.cli.live_progress import show_progress
    from rollproof_playbooks.details import CiDetails
    from rollproof_playbooks.forges.ci_verdict import RequiredChecks
    from rollproof_playbooks.forges.github import address, standalone
    from rollproof_playbooks.forges.interface import Timeouts
    from rollproof_playbooks.playbook import addresses
    from rollproof_playbooks.playbook.model import ForgeSettings

    repo = parsed("repo", required("repo", repo), addresses.validate_repo_name)
    number = _parse_pull_request_number(required("pr", pr))
    expected_head = None if head is None else _parse_commit_id(head)
    url = parsed("api-url", api_url or address.PUBLIC_API, addresses.validate_api_url)
    defaults = ForgeSettings(kind="github")
    timeouts = Timeouts(
        timeout=seconds("timeout", timeout) if timeout else defaults.timeout,
        settle=seconds("settle", settle) if settle else defaults.settle,
    )
    required_checks = RequiredChecks(names(require), names(allow_skipped), names(ignore_checks))
    with show_progress(screen) as progress:
        progress.step_started(Step.CI)
        head, outcome = standalone.check_pull_request(
            url, repo, number, expected_head, required_checks, timeouts, progress
        )
    answer = {"verdict": outcome.verdict, "code": outcome.code, "summary": outcome.summary, "head": head}
    if isinstance(outcome.details, CiDetails):
        answer |= outcome.details.model_dump(mode="json")
        for name in outcome.details.skipped:
            screen.row("skipped", name, "", depth=1)
    screen.row(outcome.verdict, "ci", outcome.summary)
    return answer


def _parse_pull_request_number(text: str) -> int:
    digits = text.strip().removeprefix("#")
    if not re.fullmatch(r"[1-9][0-9]{0,9}", digits):
        raise RollproofError("BAD_CALL", f"--pr: expected a number, found {text!r}.")
    return int(digits)


def _parse_commit_id(text: str) -> str:
    commit = text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", commit):
        raise RollproofError("BAD_CALL", "--head: expected a commit's full id.")
    return commit
