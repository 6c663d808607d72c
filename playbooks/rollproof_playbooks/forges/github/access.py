"""Find out, without changing anything, whether a rollout can use a repository."""

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks.forges.github import rules
from rollproof_playbooks.forges.github.api import GitHubApi
from rollproof_playbooks.forges.github.ci import CiReader
from rollproof_playbooks.forges.github.replies import BranchReply, PullRequestReply, RepositoryReply

_WRITING_SCOPES = {"repo", "public_repo"}


def refuse_moved_repository(api: GitHubApi) -> None:
    """GitHub redirects the old name, but lists pull requests under the new one, and the guard knows only one name."""
    name = api.get("repos.get", RepositoryReply).full_name
    if name and name.lower() != api.repo.lower():
        message = f"{api.repo} has moved to {name}. Put that name in upstream's URL, and in forge.repo if it is set."
        raise RollproofError("BAD_FORGE", message)


def try_requests(api: GitHubApi, target: str) -> None:
    """Make each kind of read that a rollout needs, and raise the error that it would meet."""
    refuse_moved_repository(api)
    if api.token_scopes is not None and _WRITING_SCOPES.isdisjoint(api.token_scopes):
        raise UnobservableError("TOKEN_UNDER_SCOPED", "The token needs the scope `repo` to open a pull request.")
    rules.read_branch_rules(api, target)
    owner, _, _ = api.repo.partition("/")
    api.get_list("pulls.list", PullRequestReply, state="open", head=f"{owner}:{target}")
    commit = api.get("repos.get_branch", BranchReply, branch=target).commit
    CiReader(api, 0, target).read_commit(commit or target)
