"""The errors of GitHub's API, and how a response becomes one of them."""

import httpx2
from pydantic import ValidationError

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.text import list_some
from rollproof_playbooks.forges.github.replies import GraphQlErrorsReply, GraphQlProblem, HttpErrorReply
from rollproof_playbooks.forges.github.token import TOKEN_ADVICE, GitHubToken

BAD_REPLY = "BAD_REPLY"

_MAX_REASON_LENGTH = 500
_GRAPHQL_PERMISSION_ERRORS = ("FORBIDDEN", "INSUFFICIENT_SCOPES")
_GRAPHQL_TIMEOUT_MESSAGES = ("Something went wrong", "We couldn't respond to your request in time")


class RequestRefusedError(UnobservableError):
    """GitHub understood the request and did not carry it out."""

    def __init__(self, code: str, message: str, status: int, reason: str) -> None:
        super().__init__(code, message)
        self.status = status
        self.reason = reason
        """GitHub's own explanation."""


class NoReplyError(UnobservableError):
    """GitHub did not answer, or answered with a 5xx. The request may have been carried out."""

    def __init__(self, message: str) -> None:
        super().__init__("FORGE_UNREACHABLE", message)


def bad_reply_error(response: httpx2.Response, error: ValidationError) -> UnobservableError:
    """Return the error for a reply that does not fit its model. The message names fields and quotes no values."""
    problems = []
    for problem in error.errors():
        field = ".".join(map(str, problem["loc"])) or "the whole reply"
        problems.append(f"{field}: {problem['msg']}")
    summary = list_some(problems, 3, "; ")
    return UnobservableError(BAD_REPLY, f"Could not parse GitHub's reply to {_describe_request(response)}: {summary}.")


def http_refusal_error(response: httpx2.Response, token: GitHubToken | None) -> RequestRefusedError:
    """Return the error for a 4xx response that is not a rate limit."""
    status = response.status_code
    request = _describe_request(response)
    caller = _describe_caller(token)
    reason = read_reason(response)
    if token:
        reason = reason.replace(token.value, "[redacted]")
    refused = f"GitHub refused {request} (HTTP {status}): {reason}"

    if status in (401, 403, 404) and not token:
        code = "NO_TOKEN"
        message = f"{refused} No token was found. {TOKEN_ADVICE}"
    elif status == 401:
        code = "TOKEN_REJECTED"
        message = f"{caller} is expired, revoked or wrong: {reason} {TOKEN_ADVICE}"
    elif status == 403 and token and token.is_fine_grained and request.endswith(("/check-runs", "/check-suites")):
        code = "TOKEN_UNDER_SCOPED"
        message = (
            f"{caller} is fine-grained, and GitHub does not let such a token read checks. "
            "Use a classic token with the scope `repo`, an app's token, or `gh auth login`."
        )
    elif status == 403:
        code = "TOKEN_UNDER_SCOPED"
        message = f"{caller} lacks the scope or permission for {request}: {reason}"
        headers = response.headers
        if needed := headers.get("x-accepted-github-permissions") or headers.get("x-accepted-oauth-scopes"):
            message += f" The token needs {needed}."
    elif status == 404:
        code = "FORGE_NOT_FOUND"
        message = f"GitHub found nothing at {request}. Check the name. {caller} may lack the scope to see it."
    else:
        code = "FORGE_REFUSED"
        message = refused
    return RequestRefusedError(code, message, status, reason)


def graphql_refusal_error(problems: list[GraphQlProblem], token: GitHubToken | None) -> UnobservableError:
    """Return the error for a GraphQL reply that lists errors. Such a reply comes with HTTP 200."""
    reason = " ".join(str(problem.message) for problem in problems)
    if reason.startswith(_GRAPHQL_TIMEOUT_MESSAGES):
        return NoReplyError(f"GitHub could not finish the request: {reason}")
    if any(problem.type in _GRAPHQL_PERMISSION_ERRORS for problem in problems):
        message = f"{_describe_caller(token)} lacks the permission for this request: {reason}"
        return RequestRefusedError("TOKEN_UNDER_SCOPED", message, 403, reason)
    return RequestRefusedError("FORGE_REFUSED", f"GitHub refused the request: {reason}", 200, reason)


def is_graphql_rate_limit(response: httpx2.Response) -> bool:
    """Tell whether a reply from the GraphQL API, which has HTTP 200 even then, reports a rate limit."""
    if not response.request.url.path.endswith("/graphql"):
        return False
    try:
        problems = GraphQlErrorsReply.model_validate_json(response.content).errors or []
    except ValidationError:
        debug("The reply of the GraphQL API has no readable list of errors.")
        return False
    return any(problem.type in ("RATE_LIMITED", "RATE_LIMIT") for problem in problems)


def read_reason(response: httpx2.Response) -> str:
    """Return GitHub's explanation of an error response, or the HTTP reason phrase if the body has none."""
    try:
        reply = HttpErrorReply.model_validate_json(response.content)
    except ValidationError:
        debug(f"The body of the HTTP {response.status_code} response is not a JSON object.")
        return f"{response.reason_phrase}."
    message = reply.message or reply.details_message
    if not message:
        return f"{response.reason_phrase}."
    sentences: list[object] = [message]
    if isinstance(reply.errors, list):
        for detail in reply.errors:
            sentences.append(detail.get("message", detail) if isinstance(detail, dict) else detail)
    return " ".join(f"{str(sentence).rstrip('.')}." for sentence in sentences)[:_MAX_REASON_LENGTH]


def _describe_request(response: httpx2.Response) -> str:
    return f"{response.request.method} {response.request.url.path}"


def _describe_caller(token: GitHubToken | None) -> str:
    return f"The token from {token.source}" if token else "A caller with no token"
