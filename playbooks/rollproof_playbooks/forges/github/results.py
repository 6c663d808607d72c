"""Combine GitHub's four lists for one head into one list of results. This module does no I/O.

1. A workflow's newest run supersedes its older runs for the same event and branch, and a job's newest attempt
   supersedes its older attempts. Jobs with the same name in two workflows are two results.
2. A skip supersedes nothing: whatever did run on this head still counts.
3. A workflow run that has not succeeded is a result too, because a run that awaits approval or could not start has
   no jobs.
4. An empty suite from Actions is pending. Other apps get a suite for every push, and may never use it.
5. A check that a job creates through the API, as a test reporter does, is filed under the commit's first suite. So a
   check in a superseded run still counts, unless the current run has a newer one of that name.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from rollproof_playbooks.forges.github.ci_replies import CheckRun, CheckSuite, CommitStatus, RunReply, WorkflowRun
from rollproof_playbooks.forges.github.replies import RulesetWorkflow
from rollproof_playbooks.forges.interface import CiResult, Conclusion

_RunT = TypeVar("_RunT", bound=RunReply)
_ACTIONS_APP = "github-actions"
_CONCLUSIONS = {
    "success": Conclusion.SUCCESS,
    "action_required": Conclusion.AWAITING_APPROVAL,
    **dict.fromkeys(("failure", "error", "cancelled", "timed_out", "startup_failure"), Conclusion.FAILURE),
    **dict.fromkeys(("skipped", "neutral"), Conclusion.SKIPPED),
    **dict.fromkeys(("queued", "in_progress", "waiting", "requested", "pending"), Conclusion.PENDING),
}


@dataclass(frozen=True)
class CiListings:
    """The four lists that GitHub keeps for one head."""

    check_runs: Sequence[CheckRun] = ()
    suites: Sequence[CheckSuite] = ()
    statuses: Sequence[CommitStatus] = ()
    workflow_runs: Sequence[WorkflowRun] = ()


class _Series(NamedTuple):
    """What the workflow runs that supersede each other have in common."""

    workflow_id: int
    event: str
    branch: str | None


class _Precedence(NamedTuple):
    """The sort key for the runs of one series. The run with the greatest key counts."""

    is_unfinished: bool
    was_not_skipped: bool
    started_at: float
    """This comes before the id, because an older run that is started again keeps its id."""
    id: int


def collect_results(
    head: str, listings: CiListings, required_workflows: Sequence[RulesetWorkflow] = ()
) -> Iterator[CiResult]:
    """Yield the results that count for `head`."""
    jobs_by_suite = _group_for_head(head, listings.check_runs, _suite_id)
    used_suites = set(jobs_by_suite)
    for runs in _group_for_head(head, listings.workflow_runs, _series).values():
        used_suites.update(run.check_suite_id for run in runs)
        jobs_by_run = {run.id: jobs_by_suite.pop(run.check_suite_id, []) if run.check_suite_id else [] for run in runs}
        yield from _workflow_results(runs, jobs_by_run, required_workflows)

    for jobs in jobs_by_suite.values():  # These jobs belong to no workflow run.
        for attempts in _group_for_head(head, jobs, lambda job: (job.name, job.app)).values():
            yield _job_result(_latest_attempt(attempts))

    for suite in listings.suites:
        if result := _suite_result(suite, is_used=suite.id in used_suites):
            yield result

    oldest_first = sorted(listings.statuses, key=lambda status: status.id)
    latest_by_context = {status.context.lower(): status for status in oldest_first}
    for status in latest_by_context.values():
        yield _status_result(head, status)


def workflow_path(run: WorkflowRun) -> str:
    """Return the path of a run's workflow file, without the `@ref` that GitHub may append."""
    return run.path.partition("@")[0]


def _workflow_results(
    runs: list[WorkflowRun], jobs_by_run: dict[int, list[CheckRun]], required_workflows: Sequence[RulesetWorkflow]
) -> list[CiResult]:
    """Return the results of one series: its jobs, and the run itself if it is required or says more than its jobs."""
    current = max(runs, key=_precedence)
    run_result = _run_result(f"{current.name or current.path} (workflow)", current)
    is_rerunning = run_result.conclusion is Conclusion.PENDING and current.run_attempt > 1
    all_jobs = [job for jobs in jobs_by_run.values() for job in jobs]

    jobs = list(_select_jobs(jobs_by_run[current.id], all_jobs))
    if current.status == "completed":  # Until then, it may still add a job of any name.
        jobs += _find_misfiled_checks(jobs, all_jobs)

    results = []
    for job in jobs:
        result = _job_result(job)
        if is_rerunning and result.conclusion is Conclusion.FAILURE:
            result = replace(result, conclusion=Conclusion.PENDING, summary="The job is being run again.")
        results.append(result)

    # An unfinished run always counts, because it may add jobs.
    is_shown_by_jobs = current.status == "completed" and any(job.conclusion is run_result.conclusion for job in results)
    if any(_is_run_of(workflow, current) for workflow in required_workflows):
        results.append(replace(run_result, name=workflow_path(current)))
    elif run_result.conclusion is not Conclusion.SUCCESS and not is_shown_by_jobs:
        results.append(run_result)
    return [replace(result, workflow_run=current.id) for result in results]


def _is_run_of(required: RulesetWorkflow, run: WorkflowRun) -> bool:
    """A workflow that another repository holds is not met by this repository's own file of the same path."""
    is_same_file = required.repository_id == run.repository_id or "/actions/required_workflows/" in run.workflow_url
    return workflow_path(run) == required.path and is_same_file


def _find_misfiled_checks(selected: list[CheckRun], all_jobs: list[CheckRun]) -> list[CheckRun]:
    """Return the newest check of each name that ran and that no selected job has replaced."""
    newest = {job.name: job for job in selected}
    for job in all_jobs:
        if _state(job) not in ("skipped", "cancelled") and (job.name not in newest or job.id > newest[job.name].id):
            newest[job.name] = job
    selected_ids = {job.id for job in selected}
    return [job for job in newest.values() if job.id not in selected_ids]


def _select_jobs(current_jobs: list[CheckRun], all_jobs: list[CheckRun]) -> Iterator[CheckRun]:
    """Yield the attempt that counts for each job of the current run. An older run stands in for a skipped job."""
    attempts_by_name = defaultdict(list)
    for job in all_jobs:
        attempts_by_name[job.name].append(job)
    # A skipped matrix or called workflow is listed as one job, whose name is only a prefix of its real jobs' names.
    skipped_prefixes = tuple(job.name.partition("${{")[0].rstrip(" (") for job in current_jobs if _is_skipped(job))
    names = [job.name for job in current_jobs]
    names += [name for name in attempts_by_name if name.startswith(skipped_prefixes)]
    for name in dict.fromkeys(names):
        current_attempts = [job for job in current_jobs if job.name == name and not _is_skipped(job)]
        yield _latest_attempt(current_attempts or attempts_by_name[name])


def _suite_result(suite: CheckSuite, *, is_used: bool) -> CiResult | None:
    """Return a result for a suite, unless it succeeded, is idle, or is represented by its jobs or workflow run."""
    app = suite.app.slug if suite.app else None
    is_actions = app == _ACTIONS_APP
    # GitHub completes a suite that stays queued for 14 days as stale.
    was_never_started = suite.status not in ("completed", "in_progress") or suite.conclusion == "stale"
    is_idle = not is_used and not is_actions and was_never_started
    is_represented = is_used and (is_actions or suite.status == "completed")
    result = _run_result(f"{app or 'check'} suite {suite.id}", suite)
    if is_idle or is_represented or result.conclusion is Conclusion.SUCCESS:
        return None
    return result


def _run_result(name: str, run: RunReply) -> CiResult:
    state = _state(run)
    conclusion = _CONCLUSIONS.get(state, Conclusion.UNKNOWN)
    return CiResult(name, run.head_sha, conclusion, _describe_state(state), url=run.html_url)


def _job_result(job: CheckRun) -> CiResult:
    return replace(_run_result(job.name, job), app=job.app.id if job.app else None)


def _status_result(head: str, status: CommitStatus) -> CiResult:
    # A status names its app only in the URL of its avatar.
    app_match = re.search(r"/in/(?P<id>\d+)", status.avatar_url or "")
    app = int(app_match["id"]) if app_match else None
    conclusion = _CONCLUSIONS.get(status.state, Conclusion.UNKNOWN)
    return CiResult(status.context, head, conclusion, _describe_state(status.state), url=status.target_url, app=app)


def _group_for_head(head: str, runs: Iterable[_RunT], key: Callable[[_RunT], Hashable]) -> dict[Hashable, list[_RunT]]:
    groups = defaultdict(list)
    for run in runs:
        if run.head_sha == head:
            groups[key(run)].append(run)
    return dict(groups)


def _suite_id(job: CheckRun) -> int | None:
    return job.check_suite.id if job.check_suite else None


def _series(run: WorkflowRun) -> _Series:
    return _Series(run.workflow_id or run.id, run.event, run.head_branch)


def _precedence(run: WorkflowRun) -> _Precedence:
    return _Precedence(
        is_unfinished=run.status != "completed",
        was_not_skipped=not _is_skipped(run),
        started_at=run.run_started_at.timestamp() if run.run_started_at else 0,
        id=run.id,
    )


def _latest_attempt(attempts: list[CheckRun]) -> CheckRun:
    """Return the newest attempt that was not skipped, or the newest of all if every attempt was skipped."""
    return max(attempts, key=lambda attempt: (not _is_skipped(attempt), attempt.id))


def _is_skipped(run: RunReply) -> bool:
    return _state(run) == "skipped"


def _state(run: RunReply) -> str:
    """Return a completed run's conclusion, or any other run's status.

    A run that is started again can keep its old conclusion for a while.
    """
    return str(run.conclusion if run.status == "completed" else run.status)


def _describe_state(state: str) -> str:
    if state == "action_required":
        return "The run is waiting for a maintainer to approve it or to act."
    if state in _CONCLUSIONS:
        return f"{state.replace('_', ' ').capitalize()}."
    return f"Unknown conclusion: {state}."
