"""Reading all that GitHub knows of one pull request's CI."""

import base64
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rollproof_playbooks.forges.github import results, rules, triggers
from rollproof_playbooks.forges.github.api import Api, RequestRefusedError
from rollproof_playbooks.forges.github.replies import (
    CheckRun,
    CheckSuite,
    CommitStatus,
    PullRequestReply,
    WorkflowRun,
    understood,
)
from rollproof_playbooks.forges.github.results import CiListings
from rollproof_playbooks.forges.interface import CiResult, CiSnapshot, Conclusion, RequiredCheck


class CiReader:
    def __init__(self, api: Api, number: int, target: str) -> None:
        self._api = api
        self._number = number
        self._target = target
        self._is_due: dict[tuple[str, str], bool] = {}

    @understood()
    def read(self, head: str) -> CiSnapshot:
        demanded = rules.read(self._api, self._target)
        listed = self._listed(head)
        found = (*results.collect_results(head, listed, demanded.workflows), *self._unregistered(head, listed))
        pull = PullRequestReply.model_validate(self._api.get("pulls.get", pull_number=self._number))
        return CiSnapshot(found, (*demanded.checks, *map(RequiredCheck, demanded.workflows)), pull.to_pull_request())

    @understood()
    def quiet_for(self, pull: PullRequestReply) -> float:
        """Seconds since anything happened to the pull request or its checks, by GitHub's clock."""
        listed = self._listed(pull.head.sha)
        times = [pull.updated_at, *(status.updated_at for status in listed.statuses)]
        times += [job.completed_at or job.started_at for job in listed.check_runs]
        return max(0, min(self._api.now - each.timestamp() if each else 0 for each in times))

    def _listed(self, head: str) -> CiListings:
        api = self._api
        with ThreadPoolExecutor() as pool:
            jobs = pool.submit(api.every, "checks.list_for_ref", "check_runs", ref=head, filter="latest")
            suites = pool.submit(api.every, "checks.list_suites_for_ref", "check_suites", ref=head)
            statuses = pool.submit(api.every, "repos.get_combined_status_for_ref", "statuses", ref=head)
        # After the jobs, so that no job is of a run that is not listed.
        runs = self._of_actions("actions.list_workflow_runs_for_repo", "workflow_runs", head_sha=head)
        return CiListings(
            list(map(CheckRun.model_validate, jobs.result())),
            list(map(CheckSuite.model_validate, suites.result())),
            list(map(CommitStatus.model_validate, statuses.result())),
            list(map(WorkflowRun.model_validate, runs)),
        )

    def _unregistered(self, head: str, listed: CiListings) -> Iterator[CiResult]:
        """Workflows that must start for this head, and have not: a quick check can be green before they do."""
        started = {results.workflow_path(run) for run in listed.workflow_runs if run.event == "pull_request"}
        for workflow in self._of_actions("actions.list_repo_workflows", "workflows"):
            path = workflow["path"]
            if workflow["state"] == "active" and path.startswith(".github/") and path not in started:
                if (head, path) not in self._is_due:
                    self._is_due[head, path] = triggers.always_runs(self._file(head, path), self._target)
                if self._is_due[head, path]:
                    yield CiResult(path, head, Conclusion.PENDING, "It runs on every pull request, and has not begun.")

    def _file(self, head: str, path: str) -> bytes:
        try:
            return base64.b64decode(self._api.get("repos.get_content", path=path, ref=head)["content"])
        except RequestRefusedError as error:
            if error.status != 404:
                raise
            return b""

    def _of_actions(self, operation: str, key: str, **arguments: object) -> list[Any]:
        try:
            return self._api.every(operation, key, **arguments)
        except RequestRefusedError as error:
            if error.status != 404:  # An Enterprise without Actions. A token that may not read them gets a 403.
                raise
            return []
