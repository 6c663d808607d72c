"""Read what a pull request's reviews say about one exact head."""

from rollproof_evidence.diagnostics import debug
from rollproof_playbooks.forges.github.api import GitHubApi
from rollproof_playbooks.forges.github.errors import RequestRefusedError
from rollproof_playbooks.forges.github.replies import CollaboratorReply, CommitReply, PullRequestReply, ReviewReply
from rollproof_playbooks.forges.interface import ApprovingReview, Reviews

_MAX_LISTED_COMMITS = 250


def read_reviews(api: GitHubApi, pull: PullRequestReply, head: str) -> Reviews:
    """Return the approvals of `head` and the requests for changes.

    Only each person's latest review counts, and never the author's. The person must have write access, because anyone
    can review a pull request in a public repository. Nobody approves their own commits.
    """
    reviews = api.get_list("pulls.list_reviews", ReviewReply, pull_number=pull.number)
    latest_by_login = {
        review.user.login: review
        for review in reviews
        if review.user and review.user.type == "User" and review.state not in ("COMMENTED", "PENDING")
    }
    if pull.user:
        latest_by_login.pop(pull.user.login, None)
    approvals = [
        ApprovingReview(review.id, login)
        for login, review in latest_by_login.items()
        if review.state == "APPROVED" and review.commit_id == head and _may_write(api, login, if_unknown=False)
    ]
    return Reviews(
        ids=tuple(review.id for review in reviews if review.state != "PENDING"),
        approvals=_leave_out_authors(api, pull, approvals) if approvals else (),
        changes_requested_by=tuple(
            login
            for login, review in latest_by_login.items()
            if review.state == "CHANGES_REQUESTED" and _may_write(api, login, if_unknown=True)
        ),
    )


def _leave_out_authors(
    api: GitHubApi, pull: PullRequestReply, approvals: list[ApprovingReview]
) -> tuple[ApprovingReview, ...]:
    """GitHub only stops the pull request's author from approving, who may be a bot that acts for the real author."""
    commits = api.get_list("pulls.list_commits", CommitReply, pull_number=pull.number)
    are_authors_known = len(commits) < _MAX_LISTED_COMMITS and all(commit.author for commit in commits)
    if pull.user and pull.user.type == "Bot" and not are_authors_known:
        debug("A bot opened the pull request and GitHub does not know who wrote its commits, so no review counts.")
        return ()
    authors = {login for commit in commits for login in (commit.author, commit.committer)}
    return tuple(review for review in approvals if review.reviewer not in authors)


def _may_write(api: GitHubApi, login: str, *, if_unknown: bool) -> bool:
    try:
        collaborator = api.get("repos.get_collaborator_permission_level", CollaboratorReply, username=login)
    except RequestRefusedError as error:
        if error.status not in (403, 404):  # GitHub answers this question only for callers who may push.
            raise
        debug(f"GitHub did not say whether {login} has write access.")
        return if_unknown
    return collaborator.permission in ("admin", "write")
