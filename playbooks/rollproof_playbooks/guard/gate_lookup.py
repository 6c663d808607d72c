"""The gate's look-up, as a process: a gated act on stdin; on stdout, OPEN or why not.

1. Leaving draft needs a rollout whose review passes for the head that the forge shows now.
2. A merge needs that and the approval, unless no rollout on this machine opened the pull request.
3. Whatever cannot be found out closes the gate.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from urllib.parse import urlsplit

from rollproof_evidence import durable, home, layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.forges.github import address, token
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.guard import pr_selection
from rollproof_playbooks.guard.pr_selection import PullRequestSelection
from rollproof_playbooks.outcome import Step
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.rollout import playbook_location, rollout
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.steps import approve, review
from rollproof_runtime.guard import gate
from rollproof_runtime.guard.acts import Gated


@dataclass(frozen=True)
class _Opened:
    """A pull request that a rollout has opened, and that is not recorded as merged."""

    rollout: str
    number: int
    url: str
    paths: RolloutPaths
    file: PlaybookFile | None

    @property
    def repo(self) -> str | None:
        where = _address(self.file)
        repo = where.repo if where else address.parse(re.sub(r"/pull/\d+$", "", self.url))[1]
        return repo and repo.lower()

    def found_file(self) -> PlaybookFile:
        if self.file is None:
            where = f"Run `rollproof review` in its checkout, or if it is abandoned, move {self.paths.top} away."
            raise RollproofError("NO_PLAYBOOK", f"The playbook of the rollout {self.rollout} does not load. {where}")
        return self.file


def refusal(act: Gated) -> str | None:
    with chdir(act.folder if os.path.isdir(act.folder) else os.sep):
        wanted = pr_selection.select_pull_request(act)
        found = [each for each in _opened(wanted, act) if _may_be_meant(each, wanted, act)]
    if act.doubt and (found or act.step == Step.READY):
        return act.doubt
    if not found and act.step == Step.READY:
        return "No rollout here has opened it. Give the number that `rollproof status` shows, or run `rollproof run`."
    return next(filter(None, (_mistaken(each, wanted, act) or _unproved(each, act) for each in found)), None)


def _opened(wanted: PullRequestSelection, act: Gated) -> Iterator[_Opened]:
    rollouts = home.data_dir() / "rollouts"
    for paths in (RolloutPaths(rollouts / name) for name in layout.names(rollouts)):
        if not layout.is_started(paths.evidence):
            continue
        try:
            with durable.locked(paths.evidence, shared=True):
                records = [entry.record for entry in layout.read_chain(paths.evidence).entries]
        except RollproofError:
            file = playbook_location.find_playbook(paths)
            if _is_here(file, wanted) or (
                (where := _address(file)) and (act.node or where.repo.lower() in wanted.repos)
            ):
                raise
            continue  # Another repository's damage stops nothing here.
        pulls = [record for record in records if record.step == Step.PR and "number" in record.details]
        if pulls and not any(record.step == Step.MERGE and record.verdict is Verdict.PASS for record in records):
            number, url, branch = (str(pulls[-1].details[key]) for key in ("number", "url", "branch"))
            if wanted.may_be(int(number), branch):
                yield _Opened(pulls[-1].rollout, int(number), url, paths, playbook_location.find_playbook(paths))


def _address(file: PlaybookFile | None) -> address.Address | None:
    forge = file and file.playbook.forge
    return address.resolve(file) if file and forge and forge.kind == "github" else None


def _is_here(file: PlaybookFile | None, wanted: PullRequestSelection) -> bool:
    return bool(file and wanted.here and file.repository.common_dir == wanted.here.common_dir)


def _may_be_meant(opened: _Opened, wanted: PullRequestSelection, act: Gated) -> bool:
    if act.doubt and not wanted.is_explicit and (act.repo or act.node or wanted.here is None):
        return True
    if act.node:
        return bool(opened.repo) and _node_id(opened) == act.node
    if opened.repo in wanted.repos:
        return True
    if opened.file is None:  # Then nothing but its URL says whose it is.
        return not wanted.repos
    return _is_here(opened.file, wanted) and not (wanted.is_explicit and opened.repo)


def _node_id(opened: _Opened) -> str:
    from rollproof_playbooks.forges.github.api import Api  # ghapi is slow to import.

    where = address.resolve(opened.found_file())
    api = Api(where.api_url, where.repo, token.find(where.api_url), 0, Progress().notify)
    return api.get_node_id(opened.number)


def _mistaken(opened: _Opened, wanted: PullRequestSelection, act: Gated) -> str | None:
    """Whether gh may act on another pull request of that number."""
    file, where = opened.found_file(), _address(opened.file)
    if where and not act.node:
        upstream = user_repo.configured_url(file.repository, file.playbook.upstream.remote)
        hosts = (urlsplit(opened.url).hostname, urlsplit(where.api_url).hostname, address.parse(upstream)[0])
        if wanted.repos[:1] not in ((), (opened.repo,)) or wanted.host not in (None, *hosts):
            return f"The rollout {opened.rollout} is about {where.repo}, and gh may take another. Give {opened.url}."
    return None


def _unproved(opened: _Opened, act: Gated) -> str | None:
    with rollout.open_rollout(opened.found_file(), Progress()) as running:
        status, pull = running.status(), running.forge.pull_request()
        before_ci = act.step == Step.READY and status.ci_comes_later
        judged = status.review(before_ci=before_ci)
        if pull is None or pull.number != opened.number:
            return f"The forge does not show it as that of {opened.rollout}. Run `rollproof pr`."
        if act.head and act.head != pull.head:
            return f"The command names {act.head}, which is not the full id of the head, {pull.head}."
        if (outcome := review.of(running, judged)).verdict is not Verdict.PASS:
            return f"{outcome.summary} Run `rollproof run`."
        if pull.head != judged.head:
            return f"It is at {pull.head}, and the review is of {judged.head}. Run `rollproof run`."
        if not (before_ci or status.passed(Step.REVIEW)):
            return "No current review is recorded. Run `rollproof review`."
        if act.step == Step.MERGE and not status.passed(Step.APPROVE):
            return "No approval of this head is recorded. Ask the person to run `rollproof approve`."
        objection = approve.objection(running, status) if act.step == Step.MERGE else None
        return objection.summary if objection else None


def main() -> None:
    act = Gated(**json.load(sys.stdin))
    try:
        print(refusal(act) or gate.OPEN)
    except RollproofError as error:
        print(f"The look-up failed: {error.message}")


if __name__ == "__main__":
    main()
