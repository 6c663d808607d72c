"""The ci task, which also works with no playbook."""

import re

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.cli.command import Answer, command, names, parsed, required, seconds
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.tasks import rollout


@command(
    repo="owner/name on GitHub. With --pr, no playbook is needed.",
    pr="The pull request's number.",
    api_url="For GitHub Enterprise: https://HOST/api/v3",
    head="The full id of the commit that the pull request must be at. Default: the one it is at now.",
    require="Checks that must have passed, besides those that the branch's rules require: a,b",
    allow_skipped="Required checks that may be skipped: a,b",
    timeout="How long to wait for pending checks. Default: 30m.",
    settle="How long the results must stay unchanged. Default: 20s.",
)
def ci(
    screen: Screen,
    repo: str | None = None,
    pr: str | None = None,
    api_url: str | None = None,
    head: str | None = None,
    require: str = "",
    allow_skipped: str = "",
    timeout: str | None = None,
    settle: str | None = None,
    playbook: str | None = None,
) -> Answer:
    """Bind CI results to the head: the rollout's, or any pull request's with --repo and --pr."""
    if not any((repo, pr, api_url, head, require, allow_skipped, timeout, settle)):
        return rollout.step(screen, "ci", playbook)
    from rollproof_playbooks.cli.live_progress import show_progress
    from rollproof_playbooks.forges.ci_verdict import RequiredChecks
    from rollproof_playbooks.forges.github import address, standalone
    from rollproof_playbooks.forges.interface import Timeouts
    from rollproof_playbooks.outcome import Step
    from rollproof_playbooks.playbook import addresses, model

    repo = parsed("repo", required("repo", repo), addresses.repo_name)
    number = required("pr", pr).strip().removeprefix("#")
    if not re.fullmatch(r"[1-9][0-9]{0,9}", number):
        raise RollproofError("BAD_CALL", f"--pr: expected a number, found {pr!r}.")
    if head is not None and not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", head := head.strip().lower()):
        raise RollproofError("BAD_CALL", "--head: expected a commit's full id.")
    url, usual = (
        parsed("api-url", api_url or address.PUBLIC_API, addresses.private_url),
        model.ForgeSettings(kind="github"),
    )
    timeouts = Timeouts(
        seconds("timeout", timeout) if timeout else usual.timeout, seconds("settle", settle) if settle else usual.settle
    )
    with show_progress(screen) as progress:
        progress.step_started(Step.CI)
        required_checks = RequiredChecks(names(require), names(allow_skipped))
        head, found = standalone.check_pull_request(url, repo, int(number), head, required_checks, timeouts, progress)
    details = found.details.model_dump(mode="json") if found.details else {}
    for name in details.get("skipped", ()):
        screen.row("skipped", name, "", depth=1)
    screen.row(found.verdict, "ci", found.summary)
    return {"verdict": found.verdict, "code": found.code, "summary": found.summary, "head": head, **details}
