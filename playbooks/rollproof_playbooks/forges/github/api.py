"""GitHub's API through ghapi, with what ghapi leaves to its caller: retries, rate limits, ETags and pages."""

import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from operator import attrgetter
from typing import Any
from urllib.parse import urlsplit

import httpx2
from ghapi.core import APIError, GhApi

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.forges.github.token import HOW_TO_GET_ONE, GitHubToken
from rollproof_playbooks.playbook.addresses import LOOPBACK

_API_VERSION = "2022-11-28"  # The next one has no merge_commit_sha.
_BACK_OFF = (0.25, 0.5, 1, 2, 4, 8)
_PAGE_SIZE = 100
_MOST_PAGES = 200


class RequestRefusedError(UnobservableError):
    """GitHub understood the request, and did not carry it out."""

    def __init__(self, code: str, message: str, status: int, reason: str) -> None:
        super().__init__(code, message)
        self.status = status
        self.reason = reason


class NoReplyError(UnobservableError):
    """No answer came, or a 5xx. The request may have been carried out."""

    def __init__(self, message: str) -> None:
        super().__init__("FORGE_UNREACHABLE", message)


class Api:
    """For one repository. An operation is named as ghapi names it, such as `pulls.get`."""

    def __init__(
        self, url: str, repo: str, token: GitHubToken | None, longest_wait: float, notify: Callable[[str], None]
    ):
        self.url, self.repo = url.rstrip("/"), repo
        self.now = time.time()
        """GitHub's own clock, at its last answer."""
        self._token = token
        self._longest_wait = longest_wait
        self._notify = notify
        self._cache: dict[str, httpx2.Response] = {}
        owner, name = repo.split("/")
        # Left to authenticate, ghapi would let GITHUB_JWT_TOKEN override the token.
        self._client = GhApi(owner, name, gh_host=self.url, authenticate=False, sync=True)
        self._client.headers.update({"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": _API_VERSION})
        if token:
            self._client.headers["Authorization"] = f"Bearer {token.value}"
        self._client.transport.retries = 0
        is_local = urlsplit(url).hostname in LOOPBACK
        self._client.transport.client = httpx2.Client(timeout=30, follow_redirects=True, trust_env=not is_local)

    def get(self, operation: str, **arguments: object) -> Any:
        return self._json(self._read(operation, arguments))

    def every(self, operation: str, key: str | None = None, **arguments: object) -> list[Any]:
        """All pages. `key` names the list, where it comes wrapped with a count."""
        for pause in _BACK_OFF[:3]:
            found, counted = self._pages(operation, key, arguments)
            # An entry that arrives between two pages pushes another one out of sight.
            if not counted or len({entry["id"] for entry in found}) >= counted:
                return found
            time.sleep(pause)
        raise UnobservableError("FORGE_INCOMPLETE", f"{operation} counts {counted} entries, and lists fewer.")

    def send(self, operation: str, **arguments: object) -> Any:
        """Once. Use it through `at_most_once`."""
        return self._json(self._exchange(lambda: attrgetter(operation)(self._client)(**arguments, raw_=True)))

    def query(self, text: str, **variables: object) -> Any:
        return self._retried(lambda: self.graphql(text, **variables))

    def graphql(self, text: str, **variables: object) -> Any:
        url, body = f"{self.url.removesuffix('/v3')}/graphql", {"query": text, "variables": variables}
        reply = self._json(self._exchange(lambda: self._client.transport.request("POST", url, json=body, raw=True)))
        if errors := reply.get("errors"):
            reason = " ".join(str(error.get("message")) for error in errors)
            if {error.get("type") for error in errors} & {"FORBIDDEN", "INSUFFICIENT_SCOPES"}:
                raise RequestRefusedError(
                    "TOKEN_UNDER_SCOPED", f"{self._whose()} may not do this: {reason}", 403, reason
                )
            raise RequestRefusedError("FORGE_REFUSED", f"GitHub refused: {reason}", 200, reason)
        return reply["data"]

    def at_most_once(self, act: Callable[[], object], has_happened: Callable[[], object]) -> None:
        """A request that may have succeeded is looked up. It is sent again only if it has left no trace."""
        for pause in (1, 2, 4):
            try:
                act()
                return
            except RequestRefusedError:
                if has_happened():  # By an earlier request, of this run or of one that was killed.
                    return
                raise
            except NoReplyError as error:
                unsure = error
            for _ in range(4):
                time.sleep(pause / 4)
                if has_happened():
                    return
        raise unsure

    def _pages(self, operation: str, key: str | None, arguments: dict[str, object]) -> tuple[list[Any], int]:
        found: list[Any] = []
        for page in range(1, _MOST_PAGES + 1):
            response = self._read(operation, arguments | {"per_page": _PAGE_SIZE, "page": page})
            reply = self._json(response)
            entries, counted = (reply[key] or [], reply.get("total_count", 0)) if key else (reply, 0)
            found += entries
            # A full page that has not changed keeps its old Link header, though a page may have grown after it.
            may_go_on = len(found) < counted if counted else len(entries) >= _PAGE_SIZE
            if not entries or not ("next" in response.links or may_go_on):
                return found, counted
        raise UnobservableError("FORGE_INCOMPLETE", f"{operation} has over {_MOST_PAGES * _PAGE_SIZE:,} entries.")

    def _read(self, operation: str, arguments: dict[str, object]) -> httpx2.Response:
        """A 304 costs no rate limit."""
        key = repr((operation, arguments))
        headers = {"If-None-Match": self._cache[key].headers["etag"]} if key in self._cache else {}
        call = attrgetter(operation)(self._client)
        response: httpx2.Response = self._retried(
            lambda: self._exchange(lambda: call(**arguments, headers_=headers, raw_=True))
        )
        if response.status_code == 304:
            return self._cache[key]
        if "etag" in response.headers:
            self._cache[key] = response
        return response

    def _retried(self, read: Callable[[], Any]) -> Any:
        for pause in _BACK_OFF:
            with suppress(NoReplyError):
                return read()
            time.sleep(pause)
        return read()

    def _exchange(self, request: Callable[[], httpx2.Response]) -> httpx2.Response:
        """A request that meets a rate limit was not carried out, so any may be sent again."""
        waited = 0.0
        while True:
            response = self._answer(request)
            with suppress(KeyError, ValueError):
                self.now = parsedate_to_datetime(response.headers["date"]).timestamp()
            if response.status_code < 400:
                return response
            if response.status_code >= 500:
                raise NoReplyError(f"{self.url} answered HTTP {response.status_code}.")
            pause = self._rate_limit(response)
            if pause is None:
                raise self._refusal(response)
            if (waited := waited + pause) > self._longest_wait:
                advice = "" if self._token else f" With no token the limit is low. {HOW_TO_GET_ONE}"
                raise UnobservableError("RATE_LIMITED", f"GitHub's rate limit lifts in {pause:.0f} s.{advice}")
            self._notify(f"Waiting {pause:.0f} s for GitHub's rate limit.")
            time.sleep(pause)

    def _answer(self, request: Callable[[], httpx2.Response]) -> httpx2.Response:
        try:
            return request()
        except (APIError, httpx2.HTTPError) as error:
            cause = error.__cause__ if isinstance(error, APIError) else error
            if isinstance(cause, httpx2.HTTPStatusError):
                return cause.response
            raise NoReplyError(f"No answer from {self.url}: {cause or type(cause).__name__}") from None

    def _rate_limit(self, response: httpx2.Response) -> float | None:
        """How long to wait, if this is one."""
        headers = response.headers
        if response.status_code not in (403, 429):
            return None
        if headers.get("retry-after", "").isdecimal():
            return max(1, int(headers["retry-after"]))
        if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
            return max(0, int(headers["x-ratelimit-reset"]) - self.now) + 1
        return 60 if response.status_code == 429 or "rate limit" in _said(response).lower() else None

    def _refusal(self, response: httpx2.Response) -> RequestRefusedError:
        status, reason, headers = response.status_code, _said(response), response.headers
        if self._token:
            reason = reason.replace(self._token.value, "[redacted]")
        what = f"{response.request.method} {response.request.url.path}"
        code, message = "FORGE_REFUSED", f"GitHub refused {what} (HTTP {status}): {reason}"
        if status in (401, 403, 404) and not self._token:
            code, message = "NO_TOKEN", f"{message} No token was found. {HOW_TO_GET_ONE}"
        elif status == 401:
            code, message = "TOKEN_REJECTED", f"{self._whose()} is expired, revoked or wrong: {reason} {HOW_TO_GET_ONE}"
        elif status == 403:
            needs = headers.get("x-accepted-github-permissions") or headers.get("x-accepted-oauth-scopes")
            code = "TOKEN_UNDER_SCOPED"
            message = f"{self._whose()} lacks the scope or permission for {what}: {reason}"
            message += f" It needs {needs}." if needs else ""
        elif status == 404:
            code = "FORGE_NOT_FOUND"
            message = f"GitHub has no {what}. Check the name. {self._whose()} may lack the scope to see it."
        return RequestRefusedError(code, message, status, reason)

    def _whose(self) -> str:
        return f"The token from {self._token.source}" if self._token else "A caller with no token"

    def _json(self, response: httpx2.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise UnobservableError("BAD_REPLY", f"{self.url} did not answer in JSON. Is it the API's URL?") from None


def _said(response: httpx2.Response) -> str:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        reply = response.json()
        details = [each.get("message", each) if isinstance(each, dict) else each for each in reply.get("errors") or ()]
        words = [reply.get("message") or reply["details"]["message"], *details]
        return " ".join(f"{str(each).rstrip('.')}." for each in words)[:500]
    return f"{response.reason_phrase}."
