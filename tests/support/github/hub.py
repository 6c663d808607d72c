"""A stand-in for GitHub's state, over real bare repositories. Each API method is named for its operation."""

import base64
import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime

ACTIONS = {"id": 15368, "slug": "github-actions"}
OWNER = "acme"
USER = "contributor"
NAME = "widget"
REPOSITORY_ID = 1


class RefusalError(Exception):
    def __init__(self, status, message, headers=(), **more):
        self.status = status
        self.body = {"message": message, "documentation_url": "", **more}
        self.headers = dict(headers)


@dataclass
class Pull:
    number: int
    owner: str
    branch: str
    base: str
    head: str
    title: str = ""
    draft: bool = True
    body: str | None = None
    state: str = "open"
    merged: str | None = None
    queued: bool = False
    reviews: list = field(default_factory=list)


def _state(word):
    if word in ("queued", "in_progress", "waiting"):
        return {"status": word, "conclusion": None}
    return {"status": "completed", "conclusion": word}


def _combine_states(job_states):
    for state in ("in_progress", "failure", "cancelled", "success"):
        if state in job_states:
            return state
    return "skipped"


def _now():
    return datetime.now(UTC).isoformat(timespec="seconds")


class Hub:
    def __init__(self, repositories):
        self.repositories = repositories
        self.upstream = repositories[OWNER]
        self.pulls = []
        self.check_runs = []
        self.suites = []
        self.runs = []
        self.statuses = []
        self.workflow_files = []
        self.rules = []
        self.protection = {}
        self.settings = {}
        self.permissions = {USER: "write"}
        self.lag = 0
        """The number of reads for which a pull request still shows its old head."""
        self.merges = 0
        self.pull_author = {"login": USER, "type": "User"}
        self.commit_author = USER
        """None if the commits have an email address that no account has."""
        self.required_approvals = 0
        """As on GitHub, this does not stop a merge with an admin's token, which every token here is."""
        self.must_be_current = False
        self.has_classic_queue = False
        self.on_head = lambda head: self.workflow(head, "CI", {"test": "success"})
        self.on_ready = lambda head: None
        self._ids = itertools.count(1000)

    # What other people, and CI, do.

    def workflow(self, head, name, jobs, state=None, event="pull_request", from_ruleset=False):
        state = state or _combine_states(jobs.values())
        suite = self.suite(head, ACTIONS, state)
        run = {"id": next(self._ids), "head_sha": head, "name": name, "path": f".github/workflows/{name}.yml"}
        run |= {"workflow_id": sum(name.encode()), "event": event, "check_suite_id": suite["id"], "run_attempt": 1}
        kind = "required_workflows" if from_ruleset else "workflows"
        run |= {"repository": {"id": REPOSITORY_ID}, "workflow_url": f"https://example.invalid/actions/{kind}/1"}
        self.runs.append(run | _state(state))
        for job, result in jobs.items():
            self.job(suite, job, result)
        return suite

    def suite(self, head, app, state):
        self.suites.append({"id": next(self._ids), "head_sha": head, "app": app, **_state(state)})
        return self.suites[-1]

    def job(self, suite, name, state):
        job = {"id": next(self._ids), "head_sha": suite["head_sha"], "name": name, "started_at": _now()}
        self.check_runs.append(job | {"app": suite["app"], "check_suite": {"id": suite["id"]}, **_state(state)})

    def rerun(self, suite, jobs, state):
        """Add a new attempt of the same run, in the same suite."""
        run = next(run for run in self.runs if run["check_suite_id"] == suite["id"])
        run.update(_state(state), run_attempt=run["run_attempt"] + 1, run_started_at=_now())
        suite.update(_state(state))
        for job, result in jobs.items():
            self.job(suite, job, result)

    def status(self, head, context, state, app=None):
        avatar = f"https://avatars.example.invalid/{'in' if app else 'u'}/{app or 1}?v=4"
        status = {"id": next(self._ids), "context": context, "state": state, "avatar_url": avatar, "updated_at": _now()}
        self.statuses.append((head, status))

    def require(self, *checks):
        listed = [check if isinstance(check, dict) else {"context": check} for check in checks]
        parameters = {"required_status_checks": listed, "strict_required_status_checks_policy": False}
        self.rules.append({"type": "required_status_checks", "parameters": parameters})

    def review(self, login, state, head, permission="write", kind="User"):
        self.permissions[login] = permission
        review = {"id": next(self._ids), "user": {"login": login, "type": kind}, "state": state, "commit_id": head}
        self.pulls[-1].reviews.append(review)
        return review

    def merge(self, pull, method):
        git = self.upstream.git
        base = git("rev-parse", pull.base)
        commits = git("rev-list", "--reverse", f"{base}..{pull.head}").split() if method == "rebase" else [pull.head]
        merged = base
        for commit in commits:
            parents = ["-p", merged, "-p", commit] if method == "merge" else ["-p", merged]
            merged = git("commit-tree", *parents, "-m", pull.title, git("merge-tree", "--write-tree", base, commit))
        git("update-ref", f"refs/heads/{pull.base}", merged, base)
        pull.merged = merged
        pull.state = "closed"
        pull.queued = False
        self.merges += 1

    # The API.

    def users_get_authenticated(self):
        raise RefusalError(403, "Resource not accessible by integration")

    def repos_get(self):
        return {
            "full_name": f"{OWNER}/{NAME}",
            "permissions": {"admin": False, "pull": True, "push": self.permissions[USER] == "write"},
            **self.settings,
        }

    def repos_get_branch(self, branch):
        return {
            "name": branch,
            "commit": {"sha": self.upstream.git("rev-parse", branch)},
            "protection": self.protection,
        }

    def repos_get_branch_rules(self, branch):
        return self.rules

    def repos_get_collaborator_permission_level(self, username):
        return {"permission": self.permissions.get(username, "read")}

    def repos_get_content(self, path, ref):
        if ref.endswith("/merge"):
            pull = self._pull(int(ref.split("/")[2]))
            if pull.state != "open" or not (tree := self._trial_merge(pull)):
                raise RefusalError(404, f"No commit found for the ref {ref}")
            ref = tree
        if not (content := self.upstream.git("show", f"{ref}:{path}", check=False)):
            raise RefusalError(404, "Not Found")
        texts = dict.fromkeys(("name", "path", "sha", "url", "git_url", "html_url", "download_url"), path)
        file = {"type": "file", "encoding": "base64", "size": len(content), **texts}
        links = {"git": None, "html": None, "self": ""}
        return file | {"content": base64.encodebytes(content.encode()).decode(), "_links": links}

    def repos_get_combined_status_for_ref(self, ref):
        newest = {status["context"]: status for head, status in self.statuses if head == ref}
        return {"statuses": list(newest.values()), "sha": ref, "state": "pending"}

    def checks_list_for_ref(self, ref, filter):
        """`latest` removes duplicates only within a suite."""
        latest = {(job["check_suite"]["id"], job["name"]): job for job in self.check_runs if job["head_sha"] == ref}
        return {"check_runs": sorted(latest.values(), key=lambda job: -job["id"])}

    def checks_list_suites_for_ref(self, ref):
        return {"check_suites": [suite for suite in self.suites if suite["head_sha"] == ref]}

    def actions_list_workflow_runs_for_repo(self, head_sha):
        return {"workflow_runs": [run for run in reversed(self.runs) if run["head_sha"] == head_sha]}

    def actions_list_repo_workflows(self):
        return {"workflows": [{"id": n, "path": path, "state": "active"} for n, path in enumerate(self.workflow_files)]}

    def pulls_list(self, state, head):
        return [self._to_reply(pull) for pull in reversed(self.pulls) if head == f"{pull.owner}:{pull.branch}"]

    def pulls_get(self, pull_number):
        pull = self._pull(pull_number)
        is_clean = bool(self._trial_merge(pull))
        return self._to_reply(pull) | {
            "merged": bool(pull.merged),
            "mergeable": is_clean if pull.state == "open" else None,
            "mergeable_state": self._merge_state(pull) if is_clean else "dirty",
        }

    def pulls_create(self, title, head, base, draft, maintainer_can_modify=True, head_repo=None):
        assert head_repo is None or "/" in head_repo
        owner, _, branch = head.rpartition(":")
        if any((pull.owner, pull.branch, pull.state) == (owner or OWNER, branch, "open") for pull in self.pulls):
            errors = [{"code": "custom", "message": f"A pull request already exists for {head}."}]
            raise RefusalError(422, "Validation Failed", errors=errors)
        if owner and maintainer_can_modify:
            raise RefusalError(422, "Validation Failed", errors=[{"code": "custom", "field": "fork_collab"}])
        self.pulls.append(Pull(len(self.pulls) + 1, owner or OWNER, branch, base, "", title, draft))
        return 201, self.pulls_get(len(self.pulls))

    def pulls_update(self, pull_number, body):
        if len(body) > 65536:
            raise RefusalError(422, "Validation Failed")
        self._pull(pull_number).body = body
        return self.pulls_get(pull_number)

    def pulls_list_reviews(self, pull_number):
        return self._pull(pull_number).reviews

    def pulls_list_commits(self, pull_number):
        pull = self._pull(pull_number)
        account = {"login": self.commit_author} if self.commit_author else None
        commits = self.upstream.git("rev-list", "--reverse", f"{pull.base}..{pull.head}").split()
        return [{"sha": commit, "author": account, "committer": account} for commit in commits]

    def pulls_merge(self, pull_number, sha, merge_method):
        pull = self._pull(pull_number, ignore_lag=True)
        if sha != pull.head:
            raise RefusalError(409, "Head branch was modified. Review and try the merge again.")
        if pull.draft or pull.state != "open" or not self.settings.get(f"allow_{merge_method}_commit", True):
            raise RefusalError(405, "Pull Request is not mergeable")
        if any(rule["type"] == "merge_queue" for rule in self.rules):
            raise RefusalError(405, "Changes must be made through the merge queue")
        self.merge(pull, merge_method)
        return {"sha": pull.merged, "merged": True}

    def pulls_merge_async(self, pull_number, sha, merge_action):
        details = {"message": "", "uuid": sha, "merge_method": "default", "merge_action": merge_action}
        return 202, {"status": "pending", "details": details | {"expected_head_sha": sha}}

    def pulls_get_merge_async_result(self, pull_number, uuid):
        pull = self._pull(pull_number, ignore_lag=True)
        pull.queued = uuid == pull.head
        return {"status": "enqueued" if pull.queued else "failed", "details": {"message": "The head was checked."}}

    def graphql(self, query, variables):
        pull = self._pull(int(variables["id"].removeprefix("PR_")))
        if "isInMergeQueue" in query:
            node = {"isInMergeQueue": pull.queued, "isMergeQueueEnabled": self.has_classic_queue}
            return {
                "data": {"node": node | {"reviewDecision": "REVIEW_REQUIRED" if self._lacks_review(pull) else None}}
            }
        pull.draft = False
        self.on_ready(pull.head)
        return {"data": {"markPullRequestReadyForReview": {"pullRequest": {"isDraft": False}}}}

    def _trial_merge(self, pull):
        tree, *conflicts = self.upstream.git("merge-tree", "--write-tree", pull.base, pull.head, check=False).split(
            "\n"
        )
        return None if conflicts else tree

    def _lacks_review(self, pull):
        return sum(review["state"] == "APPROVED" for review in pull.reviews) < self.required_approvals

    def _merge_state(self, pull):
        if pull.draft:
            return "draft"
        if self.must_be_current and self.upstream.git("rev-list", f"{pull.head}..{pull.base}"):
            return "behind"
        return "blocked" if self._lacks_review(pull) else "clean"

    def _pull(self, number, ignore_lag=False):
        if not 0 < number <= len(self.pulls):
            raise RefusalError(404, "Not Found")
        pull = self.pulls[number - 1]
        source = self.repositories[pull.owner]
        head = source.git("rev-parse", "--verify", "--quiet", f"refs/heads/{pull.branch}", check=False)
        if pull.state == "open" and head not in ("", pull.head):
            if self.lag and pull.head:
                self.lag -= 1
            if ignore_lag or not (self.lag and pull.head):
                self.upstream.git("fetch", source.path, f"+{head}:refs/pull/{number}/head")
                for review in pull.reviews:  # As GitHub does, where a force push leaves the diff as it was.
                    review["commit_id"] = head if review["commit_id"] == pull.head else review["commit_id"]
                pull.head = head
                self.on_head(head)
        return pull

    def _to_reply(self, pull):
        return {
            **{name: getattr(pull, name) for name in ("number", "title", "state", "draft", "body")},
            "node_id": f"PR_{pull.number}",
            "html_url": f"https://example.invalid/{OWNER}/{NAME}/pull/{pull.number}",
            "user": self.pull_author,
            "head": {"sha": pull.head, "ref": pull.branch, "label": f"{pull.owner}:{pull.branch}"},
            "base": {"sha": self.upstream.git("rev-parse", pull.base), "ref": pull.base},
            "merge_commit_sha": pull.merged or "f" * 40,
        }
