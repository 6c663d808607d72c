"""A client for GitHub's API, built on ghapi. It adds retries, rate limits, ETags, paging and the parsing of replies."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from operator import attrgetter
from typing import Generic, TypeVar
from urllib.parse import urlsplit

import httpx2
from ghapi.core import APIError, GhApi
from pydantic import BaseModel, TypeAdapter, ValidationError

from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.forges.github import errors
from rollproof_playbooks.forges.github.ci_replies import CountedPage, EntryT
from rollproof_playbooks.forges.github.errors import NoReplyError, RequestRefusedError
from rollproof_playbooks.forges.github.replies import GraphQlErrorsReply, PullRequestNodeIdReply
from rollproof_playbooks.forges.github.token import TOKEN_ADVICE, GitHubToken
from rollproof_playbooks.playbook.addresses import LOOPBACK

_API_VERSION = "2022-11-28"  # The next version has no merge_commit_sha.
_READ_RETRY_PAUSES = (0.25, 0.5, 1, 2, 4, 8)
_RELIST_PAUSES = (0.25, 0.5, 1)
_WRITE_RETRY_PAUSES = (1, 2, 4)
_LOOKUPS_PER_WRITE = 4
_DEFAULT_RATE_LIMIT_PAUSE = 60
_PAGE_SIZE = 100
_MAX_PAGES = 200

_T = TypeVar("_T")
_ModelT = TypeVar("_ModelT", bound=BaseModel)
_Request = Callable[[], httpx2.Response]


@dataclass(frozen=True)
class _Listing(Generic[_T]):
    """The entries of one page or of all pages."""

    entries: list[_T]
    total_count: int = 0
    """The length of the whole list according to GitHub, or 0 if GitHub does not say."""


class GitHubApi:
    """GitHub's API for one repository.

    An operation has the name that ghapi gives it, such as `pulls.get`. Each method takes the model to parse the reply
    into, and raises BAD_REPLY if the reply does not fit.
    """

    def __init__(
        self, url: str, repo: str, token: GitHubToken | None, max_rate_limit_wait: float, notify: Callable[[str], None]
    ) -> None:
        self.url = url.rstrip("/")
        self.repo = repo
        self.server_time = time.time()
        """The time on GitHub's clock at its latest response."""
        self.token_scopes: list[str] | None = None
        """The scopes of a classic token, once GitHub has answered. Other kinds of token have none."""
        self._token = token
        self._max_rate_limit_wait = max_rate_limit_wait
        self._notify = notify
        self._cache: dict[str, httpx2.Response] = {}
        owner, name = repo.split("/")
        # If ghapi did the authentication, it would let GITHUB_JWT_TOKEN override the token.
        self._client = GhApi(owner, name, gh_host=self.url, authenticate=False, sync=True)
        self._client.headers.update({"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": _API_VERSION})
        if token:
            self._client.headers["Authorization"] = f"Bearer {token.value}"
        self._client.transport.retries = 0
        is_local = urlsplit(url).hostname in LOOPBACK
        self._client.transport.client = httpx2.Client(timeout=30, follow_redirects=True, trust_env=not is_local)

    def get(self, operation: str, model: type[_ModelT], **arguments: object) -> _ModelT:
        """Read one object, with retries."""
        return self._parse(self._read(operation, arguments), model.model_validate)

    def get_node_id(self, pull_number: int) -> str:
        """Return the id by which GraphQL names a pull request."""
        return self.get("pulls.get", PullRequestNodeIdReply, pull_number=pull_number).node_id

    def get_list(self, operation: str, entry_model: type[_ModelT], **arguments: object) -> list[_ModelT]:
        """Read every page of a list that GitHub sends as a plain array."""
        adapter = TypeAdapter(list[entry_model])  # type: ignore[valid-type]

        def parse_page(response: httpx2.Response) -> _Listing[_ModelT]:
            return _Listing(self._parse(response, adapter.validate_python))

        return self._read_pages(operation, arguments, parse_page).entries

    def get_counted_list(
        self, operation: str, page_model: type[CountedPage[EntryT]], **arguments: object
    ) -> list[EntryT]:
        """Read every page of a list that GitHub sends with its length, and read again if entries are missing."""

        def parse_page(response: httpx2.Response) -> _Listing[EntryT]:
            page = self._parse(response, page_model.model_validate)
            return _Listing(page.entries or [], page.total_count or 0)

        for pause in _RELIST_PAUSES:
            listing = self._read_pages(operation, arguments, parse_page)
            # An entry that is added between two pages pushes another entry out of sight.
            if len({entry.id for entry in listing.entries}) >= listing.total_count:
                return listing.entries
            debug(f"{operation} listed fewer than its {listing.total_count} entries. Retrying in {pause} s.")
            time.sleep(pause)
        message = f"GitHub counts {listing.total_count} entries for {operation}, but lists fewer. Try again."
        raise UnobservableError("FORGE_INCOMPLETE", message)

    def send(self, operation: str, model: type[_ModelT], **arguments: object) -> _ModelT:
        """Send a write request without retrying. Callers use `at_most_once`."""
        request = partial(attrgetter(operation)(self._client), **arguments, raw_=True)
        return self._parse(self._request(request), model.model_validate)

    def query_graphql(self, query: str, model: type[_ModelT], **variables: object) -> _ModelT:
        """Run a GraphQL query that changes nothing, with retries."""
        return _retry_read(lambda: self.send_graphql(query, model, **variables))

    def send_graphql(self, query: str, model: type[_ModelT], **variables: object) -> _ModelT:
        """Send a GraphQL request without retrying. For a mutation, callers use `at_most_once`."""
        url = f"{self.url.removesuffix('/v3')}/graphql"
        body = {"query": query, "variables": variables}
        response = self._request(partial(self._client.transport.request, "POST", url, json=body, raw=True))
        if problems := self._parse(response, GraphQlErrorsReply.model_validate).errors:
            raise errors.graphql_refusal_error(problems, self._token)
        return self._parse(response, model.model_validate)

    def at_most_once(self, write: Callable[[], object], has_happened: Callable[[], object]) -> None:
        """Make a write. If its reply is lost, look for its effect, and send it again only if there is none."""
        for pause in _WRITE_RETRY_PAUSES:
            try:
                write()
                return
            except RequestRefusedError as error:
                if not has_happened():
                    raise
                # The earlier request may be from this run, or from a run that was killed.
                debug(f"A write was refused with HTTP {error.status}, but an earlier request had already made it.")
                return
            except NoReplyError as error:
                debug(f"{error.message} Retrying the write if it shows no effect within {pause} s.")
                last_error = error
            for _ in range(_LOOKUPS_PER_WRITE):
                time.sleep(pause / _LOOKUPS_PER_WRITE)
                if has_happened():
                    return
        raise last_error

    def _read_pages(
        self, operation: str, arguments: dict[str, object], parse_page: Callable[[httpx2.Response], _Listing[_T]]
    ) -> _Listing[_T]:
        entries: list[_T] = []
        for number in range(1, _MAX_PAGES + 1):
            response = self._read(operation, arguments | {"per_page": _PAGE_SIZE, "page": number})
            page = parse_page(response)
            entries += page.entries
            # An unchanged full page keeps its cached Link header, even if another page has appeared after it.
            may_have_more = len(entries) < page.total_count if page.total_count else len(page.entries) >= _PAGE_SIZE
            if not page.entries or not ("next" in response.links or may_have_more):
                return _Listing(entries, page.total_count)
        message = f"GitHub has over {_MAX_PAGES * _PAGE_SIZE:,} entries for {operation}, more than Rollproof reads."
        raise UnobservableError("FORGE_INCOMPLETE", message)

    def _read(self, operation: str, arguments: dict[str, object]) -> httpx2.Response:
        """Send a read request with retries. It is conditional, because a 304 does not count against the rate limit."""
        key = repr((operation, arguments))
        cached = self._cache.get(key)
        headers = {} if cached is None else {"If-None-Match": cached.headers["etag"]}
        request = partial(attrgetter(operation)(self._client), **arguments, headers_=headers, raw_=True)
        response = _retry_read(lambda: self._request(request))
        if response.status_code == 304 and cached is not None:
            return cached
        if "etag" in response.headers:
            self._cache[key] = response
        return response

    def _request(self, request: _Request) -> httpx2.Response:
        """Send a request, wait out rate limits, and raise for an error status.

        A request that meets a rate limit was not carried out, so even a write can be sent again.
        """
        waited = 0.0
        while True:
            response = self._request_once(request)
            if "date" in response.headers:
                with suppress_and_log(ValueError):
                    self.server_time = parsedate_to_datetime(response.headers["date"]).timestamp()
            if "x-oauth-scopes" in response.headers:
                self.token_scopes = response.headers["x-oauth-scopes"].replace(",", " ").split()
            if response.status_code < 400 and not errors.is_graphql_rate_limit(response):
                return response
            if response.status_code >= 500:
                raise NoReplyError(f"{self.url} answered HTTP {response.status_code}.")
            pause = _rate_limit_pause(response, self.server_time)
            if pause is None:
                raise errors.http_refusal_error(response, self._token)
            waited += pause
            if waited > self._max_rate_limit_wait:
                advice = "" if self._token else f" The limit is low without a token. {TOKEN_ADVICE}"
                raise UnobservableError("RATE_LIMITED", f"GitHub's rate limit lifts in {pause:.0f} s.{advice}")
            debug(f"The request met GitHub's rate limit. Retrying in {pause:.0f} s.")
            self._notify(f"Waiting {pause:.0f} s for GitHub's rate limit.")
            time.sleep(pause)

    def _request_once(self, request: _Request) -> httpx2.Response:
        """Send a request, log it, and return the response whatever its status."""
        started = time.monotonic()
        try:
            response = request()
        except (APIError, httpx2.HTTPError) as error:
            cause = error.__cause__ if isinstance(error, APIError) else error
            if not isinstance(cause, httpx2.HTTPStatusError):
                if isinstance(cause, httpx2.RequestError):
                    _log_request(cause.request, type(cause).__name__, started)
                raise NoReplyError(f"No answer from {self.url}: {cause or type(cause).__name__}") from None
            response = cause.response
        _log_request(response.request, str(response.status_code), started)
        return response

    def _parse(self, response: httpx2.Response, validate: Callable[[object], _T]) -> _T:
        try:
            body = response.json()
        except ValueError:
            message = f"{self.url} did not answer in JSON. Check that this is the URL of GitHub's API."
            raise UnobservableError(errors.BAD_REPLY, message) from None
        try:
            return validate(body)
        except ValidationError as error:
            raise errors.bad_reply_error(response, error) from error


def _retry_read(read: Callable[[], _T]) -> _T:
    for pause in _READ_RETRY_PAUSES:
        try:
            return read()
        except NoReplyError as error:
            debug(f"{error.message} Retrying in {pause} s.")
        time.sleep(pause)
    return read()


def _rate_limit_pause(response: httpx2.Response, server_time: float) -> float | None:
    """Return the seconds to wait if an error response reports a rate limit, and otherwise None."""
    headers = response.headers
    if response.status_code not in (200, 403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return max(1, int(headers["retry-after"]))
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(0, int(headers["x-ratelimit-reset"]) - server_time) + 1
    if response.status_code != 403 or "rate limit" in errors.read_reason(response).lower():
        return _DEFAULT_RATE_LIMIT_PAUSE
    return None


def _log_request(request: httpx2.Request, result: str, started: float) -> None:
    """Write one debug line for a request. Headers and bodies are left out, because they can hold secrets."""
    milliseconds = (time.monotonic() - started) * 1000
    debug(f"GitHub {request.method} {request.url} -> {result} in {milliseconds:.0f} ms")
