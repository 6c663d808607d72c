"""What a pull request's reviews say of one exact head."""

from rollproof_playbooks.forges.github.api import Api, RequestRefusedError
from rollproof_playbooks.forges.github.replies import PullRequestReply, ReviewReply, understood
from rollproof_playbooks.forges.interface import ApprovingReview, Reviews


@understood()
def read_reviews(api: Api, pull: PullRequestReply, head: str) -> Reviews:
    """Each person's last word counts, if they may write to the repository. Anyone may review a public one."""
    reviews = list(map(ReviewReply.model_validate, api.every("pulls.list_reviews", pull_number=pull.number)))
    last = {
        review.user.login: review
        for review in reviews
        if review.user and review.user.type == "User" and review.state not in ("COMMENTED", "PENDING")
    }
    last.pop(pull.user.login if pull.user else "", None)
    return Reviews(
        ids=tuple(review.id for review in reviews if review.state != "PENDING"),
        approvals=tuple(
            ApprovingReview(review.id, login)
            for login, review in last.items()
            if (review.state, review.commit_id) == ("APPROVED", head) and _may_write(api, login, in_doubt=False)
        ),
        changes_requested_by=tuple(
            login
            for login, review in last.items()
            if review.state == "CHANGES_REQUESTED" and _may_write(api, login, in_doubt=True)
        ),
    )


def _may_write(api: Api, login: str, *, in_doubt: bool) -> bool:
    try:
        return api.get("repos.get_collaborator_permission_level", username=login)["permission"] in ("admin", "write")
    except RequestRefusedError as error:
        if error.status not in (403, 404):  # Only those who may push may ask.
            raise
        return in_doubt
