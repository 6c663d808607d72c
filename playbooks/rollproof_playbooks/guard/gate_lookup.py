"""Answer the guard's gate. This runs as a process that reads a gated act on stdin, and prints OPEN or a refusal.

1. A pull request may leave draft only if a rollout's review passes for the head that the forge shows now.
2. A merge also needs the approval, unless no rollout on this machine opened the pull request.
3. If anything cannot be found out, the gate stays closed.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from urllib.parse import urlsplit

from rollproof_evidence import crash, durable, layout
from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Record
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.details import PrDetails
from rollproof_playbooks.forges.github import address, token
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.guard import pr_selection
from rollproof_playbooks.guard.pr_selection import PullRequestSelection
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.rollout import catalog, forge_reviews, history, review_outcome
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.rollout.rollout import open_rollout
from rollproof_playbooks.rollout.selection import SelectedRollout, select_by_folder
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.guard import gate
from rollproof_runtime.guard.acts import Gated


@dataclass(frozen=True)
class _OpenPullRequest:
    """A pull request that a rollout has opened, and that is not recorded as merged."""

    rollout_name: str
    number: int
    url: str
    paths: RolloutPaths
    selected: SelectedRollout | None

    @property
    def file(self) -> PlaybookFile | None:
        return self.selected.file if self.selected else None

    @property
    def repo(self) -> str | None:
        github = _github_address(self.file)
        if github:
            return github.repo.lower()
        _, repo = address.parse_remote_url(re.sub(r"/pull/\d+$", "", self.url))
        return repo.lower() if repo else None

    def require_rollout(self) -> SelectedRollout:
        if self.selected is None:
            advice = f"Run `rollproof review` in its checkout. If it is abandoned, move {self.paths.top} away."
            message = f"The playbook of the rollout {self.rollout_name} does not load. {advice}"
            raise RollproofError("NO_PLAYBOOK", message)
        return self.selected


def find_refusal(act: Gated) -> str | None:
    """Return the reason to refuse an act, or None if the gate is open."""
    with chdir(act.folder if os.path.isdir(act.folder) else os.sep):
        selection = pr_selection.select_pull_request(act)
        candidates = [pull for pull in _find_open_pull_requests(selection, act) if _may_be_meant(pull, selection, act)]
    if act.uncertainty and (candidates or act.step == Step.READY):
        return act.uncertainty
    if not candidates and act.step == Step.READY:
        return "No rollout here has opened it. Give the number that `rollproof status` shows, or run `rollproof run`."
    for pull in candidates:
        if refusal := _find_ambiguity(pull, selection, act) or _find_missing_proof(pull, act):
            return refusal
    return None


def _find_open_pull_requests(selection: PullRequestSelection, act: Gated) -> Iterator[_OpenPullRequest]:
    for paths in catalog.list_all():
        try:
            records = _read_records(paths)
            pushes = history.passes_of(records, Step.PR)
            details = PrDetails.read(pushes[-1]) if pushes else None
        except RollproofError as error:
            selected = select_by_folder(paths)
            if _may_concern(selected.file if selected else None, selection, act):
                raise
            debug(f"Ignoring another repository's rollout, {paths.top}: {error.message}")
            continue
        if (
            details
            and not history.passes_of(records, Step.MERGE)
            and selection.may_match(details.number, details.branch)
        ):
            yield _OpenPullRequest(pushes[-1].rollout, details.number, details.url, paths, select_by_folder(paths))


def _read_records(paths: RolloutPaths) -> list[Record]:
    if not layout.is_started(paths.evidence):
        return []
    with durable.locked(paths.evidence, shared=True):
        return history.own_records(layout.read_chain(paths.evidence).records)


def _may_concern(file: PlaybookFile | None, selection: PullRequestSelection, act: Gated) -> bool:
    """Tell from its playbook alone whether a rollout with unreadable evidence may be the one that the act is about."""
    if _is_in_current_repository(file, selection):
        return True
    github = _github_address(file)
    return github is not None and (bool(act.node_id) or github.repo.lower() in selection.repos)


def _github_address(file: PlaybookFile | None) -> address.GitHubAddress | None:
    if file and file.playbook.forge and file.playbook.forge.kind == "github":
        return address.resolve_address(file)
    return None


def _is_in_current_repository(file: PlaybookFile | None, selection: PullRequestSelection) -> bool:
    return bool(file and selection.local_repo and file.repository.common_dir == selection.local_repo.common_dir)


def _may_be_meant(pull: _OpenPullRequest, selection: PullRequestSelection, act: Gated) -> bool:
    if act.uncertainty and not selection.names_repo and (act.repo or act.node_id or selection.local_repo is None):
        return True
    if act.node_id:
        return bool(pull.repo) and _fetch_node_id(pull) == act.node_id
    if pull.repo in selection.repos:
        return True
    if pull.file is None:  # Without a playbook, only the URL says which repository the pull request is in.
        return not selection.repos
    return _is_in_current_repository(pull.file, selection) and not (selection.names_repo and pull.repo)


def _fetch_node_id(opened: _OpenPullRequest) -> str:
    from rollproof_playbooks.forges.github.api import GitHubApi  # ghapi is slow to import.

    github = address.resolve_address(opened.require_rollout().file)
    api = GitHubApi(github.api_url, github.repo, token.find_token(github.api_url), 0, Progress().notify)
    return api.get_node_id(opened.number)


def _find_ambiguity(pull: _OpenPullRequest, selection: PullRequestSelection, act: Gated) -> str | None:
    """Return a refusal if gh may act on a pull request with the same number in another repository."""
    file = pull.require_rollout().file
    github = _github_address(file)
    if github is None or act.node_id:
        return None
    upstream_host, _ = address.parse_remote_url(
        user_repo.configured_url(file.repository, file.playbook.upstream.remote)
    )
    hosts = (urlsplit(pull.url).hostname, urlsplit(github.api_url).hostname, upstream_host)
    is_other_repo = bool(selection.repos) and selection.repos[0] != pull.repo
    is_other_host = selection.host is not None and selection.host not in hosts
    if is_other_repo or is_other_host:
        return (
            f"The rollout {pull.rollout_name} is about {github.repo}, but gh may choose another repository. "
            f"Give {pull.url}."
        )
    return None


def _find_missing_proof(pull: _OpenPullRequest, act: Gated) -> str | None:
    with open_rollout(pull.require_rollout(), Progress()) as rollout:
        status = rollout.status()
        before_ci = act.step == Step.READY and status.ci_runs_after_ready
        review = status.review(before_ci=before_ci)
        current = rollout.forge.pull_request()
        if current is None or current.number != pull.number:
            return f"The forge does not show it as the pull request of {pull.rollout_name}. Run `rollproof pr`."
        if act.head and act.head != current.head:
            return f"The command names {act.head}, which is not the full id of the head, {current.head}."
        outcome = review_outcome.judge_review(rollout.store, review)
        if outcome.verdict is not Verdict.PASS:
            return f"{outcome.summary} Run `rollproof run`."
        if current.head != review.head:
            return f"The pull request is at {current.head}, and the review is of {review.head}. Run `rollproof run`."
        if not (before_ci or status.passed(Step.REVIEW)):
            return "No current review is recorded. Run `rollproof review`."
        if act.step != Step.MERGE:
            return None
        if not status.passed(Step.APPROVE):
            return "No approval of this head is recorded. Ask the person to run `rollproof approve`."
        reviews = rollout.forge.reviews(current.head)
        blocker = forge_reviews.find_merge_blocker(reviews, status.steps[Step.APPROVE].record)
        return blocker.summary if blocker else None


def main() -> None:
    try:
        print(find_refusal(Gated(**json.load(sys.stdin))) or gate.OPEN)
    except RollproofError as error:
        print(f"The look-up failed: {error.message}")
    except Exception as error:
        print(f"The look-up failed: {crash.report(error).message}")


if __name__ == "__main__":
    main()
