"""GitHub's four lists for one head, as one list of results. No I/O.

1. A workflow's newest run supersedes its older ones for the same event and branch, and a job's newest
   attempt its older ones. Jobs of one name in two workflows are two results.
2. A skip supersedes nothing: what did run on this head still counts.
3. A workflow run that has not succeeded is a result too. One that awaits approval, or that could not
   start, has no jobs to tell of it.
4. An empty suite of Actions is pending. Other apps get a suite for every push, and may never use it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from rollproof_playbooks.forges.github.replies import CheckRun, CheckSuite, CommitStatus, RunReply, WorkflowRun
from rollproof_playbooks.forges.interface import CiResult, Conclusion

_Run = TypeVar("_Run", bound=RunReply)
_RUNNING = ("queued", "in_progress", "waiting", "requested", "pending")
_CONCLUSIONS = {
    "success": Conclusion.SUCCESS,
    "action_required": Conclusion.AWAITING_APPROVAL,
    **dict.fromkeys(("failure", "error", "cancelled", "timed_out", "startup_failure"), Conclusion.FAILURE),
    **dict.fromkeys(("skipped", "neutral"), Conclusion.SKIPPED),
    **dict.fromkeys(_RUNNING, Conclusion.PENDING),
}


@dataclass(frozen=True)
class CiListings:
    check_runs: Sequence[CheckRun] = ()
    suites: Sequence[CheckSuite] = ()
    statuses: Sequence[CommitStatus] = ()
    workflow_runs: Sequence[WorkflowRun] = ()


def collect_results(head: str, listed: CiListings, required_workflows: Sequence[str] = ()) -> Iterator[CiResult]:
    jobs = _grouped(head, listed.check_runs, lambda job: job.check_suite and job.check_suite.id)
    used = set(jobs)
    for runs in _grouped(head, listed.workflow_runs, _lineage).values():
        used |= {run.check_suite_id for run in runs}
        by_run = {run.id: jobs.pop(run.check_suite_id, []) if run.check_suite_id else [] for run in runs}
        yield from _of_workflow(runs, by_run, required_workflows)
    for suite in jobs.values():
        for attempts in _grouped(head, suite, lambda job: (job.name, job.app)).values():
            yield _of_job(_counting(attempts))
    for each in listed.suites:
        is_actions = each.app is not None and each.app.slug == "github-actions"
        result = _result(f"{(each.app and each.app.slug) or 'check'} suite {each.id}", each)
        is_idle = each.status not in ("completed", "in_progress") and each.id not in used and not is_actions
        is_told = each.id in used and (is_actions or each.status == "completed")
        if not (is_idle or is_told) and result.conclusion is not Conclusion.SUCCESS:
            yield result
    newest = {status.context.lower(): status for status in sorted(listed.statuses, key=lambda status: status.id)}
    yield from (_of_status(head, status) for status in newest.values())


def workflow_path(run: WorkflowRun) -> str:
    return run.path.partition("@")[0]


def _lineage(run: WorkflowRun) -> Hashable:
    return run.workflow_id or run.id, run.event, run.head_branch


def _recency(run: WorkflowRun) -> tuple[bool, bool, float, int]:
    """An older run that is started again keeps its id."""
    return (
        run.status != "completed",
        not _is_skip(run),
        run.run_started_at.timestamp() if run.run_started_at else 0,
        run.id,
    )


def _of_workflow(
    runs: list[WorkflowRun], jobs: dict[int, list[CheckRun]], required: Sequence[str]
) -> Iterator[CiResult]:
    current = max(runs, key=_recency)
    own = _result(f"{current.name or current.path} (workflow)", current)
    is_rerunning = own.conclusion is Conclusion.PENDING and current.run_attempt > 1
    attempts = _grouped(current.head_sha, [job for each in jobs.values() for job in each], lambda job: job.name)
    found = []
    # A skipped matrix or called workflow has one name, which the names of its jobs only begin with.
    stems = tuple(job.name.partition("${{")[0].rstrip(" (") for job in jobs[current.id] if _is_skip(job))
    for name in dict.fromkeys(
        [*(job.name for job in jobs[current.id]), *(n for n in map(str, attempts) if n.startswith(stems))]
    ):
        ran = [job for job in jobs[current.id] if job.name == name and not _is_skip(job)]
        result = _of_job(_counting(ran or attempts[name]))
        if is_rerunning and result.conclusion is Conclusion.FAILURE:
            result = replace(result, conclusion=Conclusion.PENDING, summary="Being run again.")
        found.append(result)
    yield from found
    if workflow_path(current) in required:
        yield replace(own, name=workflow_path(current))
    elif own.conclusion is not Conclusion.SUCCESS and all(each.conclusion is not own.conclusion for each in found):
        yield own


def _grouped(head: str, runs: Iterable[_Run], key: Callable[[_Run], Hashable]) -> dict[Hashable, list[_Run]]:
    groups = defaultdict(list)
    for run in runs:
        if run.head_sha == head:
            groups[key(run)].append(run)
    return dict(groups)


def _counting(attempts: list[_Run]) -> _Run:
    return max(attempts, key=lambda run: (not _is_skip(run), run.id))


def _is_skip(run: RunReply) -> bool:
    return _state(run) == "skipped"


def _state(run: RunReply) -> str:
    """A run that is started again can keep its old conclusion for a while."""
    return str(run.conclusion if run.status == "completed" else run.status)


def _result(name: str, run: RunReply) -> CiResult:
    state = _state(run)
    return CiResult(name, run.head_sha, _CONCLUSIONS.get(state, Conclusion.UNKNOWN), _worded(state), url=run.html_url)


def _of_job(job: CheckRun) -> CiResult:
    return replace(_result(job.name, job), app=job.app.id if job.app else None)


def _of_status(head: str, status: CommitStatus) -> CiResult:
    app = re.search(r"/in/(\d+)", status.avatar_url or "")  # A status names its app nowhere else.
    conclusion = _CONCLUSIONS.get(status.state, Conclusion.UNKNOWN)
    return CiResult(
        status.context, head, conclusion, _worded(status.state), url=status.target_url, app=int(app[1]) if app else None
    )


def _worded(state: str) -> str:
    if state == "action_required":
        return "It waits for a maintainer to approve or act."
    return f"{state.replace('_', ' ').capitalize()}." if state in _CONCLUSIONS else f"Unknown conclusion: {state}."
