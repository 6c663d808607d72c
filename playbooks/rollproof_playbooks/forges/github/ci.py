"""Read everything that GitHub knows about one pull request's CI."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from rollproof_evidence.diagnostics import debug
from rollproof_playbooks.forges.github import results, rules, triggers
from rollproof_playbooks.forges.github.api import GitHubApi
from rollproof_playbooks.forges.github.ci_replies import (
    CheckRunsPage,
    CheckSuitesPage,
    CommitStatusesPage,
    CountedPage,
    EntryT,
    WorkflowRun,
    WorkflowRunsPage,
    WorkflowsPage,
)
from rollproof_playbooks.forges.github.errors import RequestRefusedError
from rollproof_playbooks.forges.github.replies import FileContentReply, PullRequestReply
from rollproof_playbooks.forges.github.results import CiListings
from rollproof_playbooks.forges.interface import CiResult, CiSnapshot, Conclusion, RequiredCheck


class CiReader:
    """A reader for the CI of one pull request into one target branch."""

    def __init__(self, api: GitHubApi, number: int, target: str) -> None:
        self._api = api
        self._number = number
        self._target = target

    def read(self, head: str) -> CiSnapshot:
        """Read the results for a head, the checks that the target requires, and last the pull request."""
        branch_rules = rules.read_branch_rules(self._api, self._target)
        listings = self._read_listings(head)
        ci_results = (
            *results.collect_results(head, listings, branch_rules.workflows),
            *self._find_unstarted_workflows(head, listings.workflow_runs),
        )
        required = (*branch_rules.checks, *(RequiredCheck(workflow.path) for workflow in branch_rules.workflows))
        pull = self._api.get("pulls.get", PullRequestReply, pull_number=self._number)
        return _leave_out_own_job(CiSnapshot(ci_results, required, pull.to_pull_request()))

    def read_commit(self, commit: str) -> CiSnapshot:
        ci_results = tuple(results.collect_results(commit, self._read_listings(commit)))
        return _leave_out_own_job(CiSnapshot(ci_results, (), None, needs_pull=False))

    def seconds_since_activity(self, pull: PullRequestReply) -> float:
        """Return the seconds since the pull request or its checks last changed, by GitHub's clock.

        The answer is 0 if any of them has no timestamp.
        """
        listings = self._read_listings(pull.head.sha)
        times = [pull.updated_at]
        times += [status.updated_at for status in listings.statuses]
        times += [job.completed_at or job.started_at for job in listings.check_runs]
        if None in times:
            return 0
        latest = max(moment.timestamp() for moment in times if moment)
        return max(0, self._api.server_time - latest)

    def _read_listings(self, head: str) -> CiListings:
        get_list = self._api.get_counted_list
        with ThreadPoolExecutor() as pool:
            jobs = pool.submit(lambda: get_list("checks.list_for_ref", CheckRunsPage, ref=head, filter="latest"))
            suites = pool.submit(lambda: get_list("checks.list_suites_for_ref", CheckSuitesPage, ref=head))
            statuses = pool.submit(lambda: get_list("repos.get_combined_status_for_ref", CommitStatusesPage, ref=head))
        # The runs are read after the jobs, so that every job belongs to a listed run.
        runs = self._read_actions_list("actions.list_workflow_runs_for_repo", WorkflowRunsPage, head_sha=head)
        return CiListings(jobs.result(), suites.result(), statuses.result(), runs)

    def _find_unstarted_workflows(self, head: str, runs: Sequence[WorkflowRun]) -> Iterator[CiResult]:
        """Yield a pending result for each workflow that must start for this head and has not started.

        A quick check can be green before GitHub registers those workflows.
        """
        started = {results.workflow_path(run) for run in runs if run.event == "pull_request"}
        for workflow in self._read_actions_list("actions.list_repo_workflows", WorkflowsPage):
            if workflow.state != "active" or not workflow.path.startswith(".github/") or workflow.path in started:
                continue
            if triggers.always_runs(self._read_workflow(head, workflow.path), self._target):
                summary = "This workflow runs on every pull request, and has not started yet."
                yield CiResult(workflow.path, head, Conclusion.PENDING, summary)

    def _read_workflow(self, head: str, path: str) -> bytes:
        """Return a workflow file from where GitHub takes it: the trial merge, if there is one. It may be empty."""
        for ref in (f"refs/pull/{self._number}/merge", head):
            try:
                return self._api.get("repos.get_content", FileContentReply, path=path, ref=ref).content
            except RequestRefusedError as error:
                if error.status != 404:
                    raise
                debug(f"{path} was not found at {ref}.")
                if "no commit found" not in error.reason.lower():
                    break
        return b""

    def _read_actions_list(
        self, operation: str, page_model: type[CountedPage[EntryT]], **arguments: object
    ) -> list[EntryT]:
        """Read a list from GitHub Actions. The list is empty on an Enterprise server that has no Actions."""
        try:
            return self._api.get_counted_list(operation, page_model, **arguments)
        except RequestRefusedError as error:
            if error.status != 404:  # A token that may not read Actions gets a 403.
                raise
            debug(f"{operation} was not found, so this server is taken to have no Actions.")
            return []


def _leave_out_own_job(ci: CiSnapshot) -> CiSnapshot:
    """Leave out the job of GitHub Actions that Rollproof runs in, and its unfinished run.

    Actions does not tell a job its displayed name. The job is known once it is the last of its run to be unfinished.
    """
    run_id = os.environ.get("GITHUB_RUN_ID")
    own = [
        result
        for result in ci.results
        if str(result.workflow_run) == run_id and result.conclusion is Conclusion.PENDING
    ]
    if sum(result.app is not None for result in own) != 1:
        return ci
    names = {result.name for result in own}
    return replace(
        ci,
        results=tuple(result for result in ci.results if result not in own),
        required=tuple(check for check in ci.required if check.name not in names),
    )
