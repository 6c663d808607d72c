"""Get, store and refresh a server's OAuth tokens, with the SDK's OAuth client."""

import secrets
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

import anyio
import httpx2
import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from mcp.client import oauth
from mcp.client.oauth import OAuthError, RegisteredClient, ServerSettings, UserAuth

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.redaction import quote_start
from rollproof_runtime.client.endpoint import Endpoint, OAuthLogin
from rollproof_runtime.client.errors import LOGIN_REQUIRED, TOKEN_REJECTED, NoAnswerError
from rollproof_runtime.client.http_link import choose_network_settings
from rollproof_runtime.process import marks

_PERSON_TIMEOUT_SECONDS = 300
_COMMAND_TIMEOUT_SECONDS = 60
_REDIRECT_URI = "http://127.0.0.1:0/callback"
_USER = "local"
_MEMORY_STORES: defaultdict[str, oauth.InMemoryOAuthStore] = defaultdict(oauth.InMemoryOAuthStore)


class _Steps(oauth.OAuthSteps):
    async def discover(self, ctx: oauth.StepContext, /) -> oauth.Discovery:
        """Accept metadata that names another issuer only if the server authorizes itself, as older servers do."""
        try:
            return await super().discover(ctx)
        except OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            lenient = replace(ctx, settings=replace(ctx.settings, skip_issuer_metadata_validation=True))
            discovery = await super().discover(lenient)
            server = discovery.authorization_server
            urls = (ctx.server_url, server.issuer, server.authorization_endpoint, server.token_endpoint)
            if len({urlsplit(url)[:2] for url in filter(None, (*urls, server.registration_endpoint))}) > 1:
                raise
            return discovery

    async def get_client(
        self, ctx: oauth.StepContext, discovery: oauth.Discovery, scopes: Sequence[str], /
    ) -> RegisteredClient:
        """Register anew for each authorization, because a reloaded server may have forgotten the earlier client."""
        return await super().get_client(replace(ctx, reusable_client=None), discovery, scopes)


def create_auth(endpoint: Endpoint) -> UserAuth:
    """Return the authentication for an endpoint's requests. It contacts no server until it is used."""
    login = endpoint.oauth
    assert login
    url = str(endpoint.url)
    for secret in filter(None, (login.client_secret, login.private_key)):
        endpoint.on_secret(secret)
    create_app = partial(
        oauth.OAuthApp, "Rollproof", http_client_factory=lambda: httpx2.AsyncClient(**choose_network_settings(url))
    )
    discovered: list[oauth.Discovery] = []

    async def find_settings(_: oauth.AuthContext) -> ServerSettings:
        if login.client_id and not login.issuer and not discovered:
            discovered.append(await create_app(store=oauth.InMemoryOAuthStore()).auth(url, user_id=_USER).discover())
        return _build_settings(login, discovered[0] if discovered else None)

    app = create_app(
        store=_open_store(url, login),
        authorization_handler=partial(_authorize, endpoint) if login.has_browser else None,
        client_metadata_url=login.client_metadata_url,
        server_settings=find_settings,
        steps=_Steps(),
    )
    return app.auth(url, user_id=_USER)


def read_token(endpoint: Endpoint, rejected: str | None = None) -> str | None:
    """Return the stored access token, refreshed if it has expired or is `rejected`. None if there is none."""
    try:
        token = anyio.run(partial(create_auth(endpoint).get_access_token, rejected_token=rejected))
    except oauth.AuthorizationRequiredError:
        return None
    except OAuthError as error:
        raise explain(endpoint, error) from error
    endpoint.on_secret(token)
    return token


def log_in(endpoint: Endpoint) -> None:
    """Authorize now, without waiting for the server to ask."""
    try:
        anyio.run(create_auth(endpoint).authorize)
    except OAuthError as error:
        raise explain(endpoint, error) from error


def revoke(endpoint: Endpoint) -> bool:
    """Delete the stored tokens, and return whether the authorization server has revoked them."""
    with suppress_and_log(OAuthError):
        return anyio.run(create_auth(endpoint).delete_tokens)
    return False


def find_extra_time(login: OAuthLogin) -> float:
    """Return how long an authorization may take."""
    if login.browser:
        return _COMMAND_TIMEOUT_SECONDS
    return _PERSON_TIMEOUT_SECONDS if login.asks_person else 0


def explain(endpoint: Endpoint, error: OAuthError) -> UnobservableError:
    assert endpoint.oauth
    if isinstance(error, oauth.AuthorizationRequiredError) and not endpoint.oauth.uses_client_credentials:
        message = f"{endpoint.url} needs a login ({error}). Run `rollproof login --url {endpoint.url}`."
        return UnobservableError(LOGIN_REQUIRED, message)
    reason = " ".join(filter(None, (f"{error}.", error.error_code, quote_start(error.description or ""))))
    if isinstance(error, oauth.OAuthUnavailableError):
        return NoAnswerError(f"the authorization server of {endpoint.url}", reason)
    if isinstance(error, oauth.PreRegistrationRequiredError):
        reason = f"It does not register clients. Register one with the redirect URI {_REDIRECT_URI}, and give its id."
    return UnobservableError(TOKEN_REJECTED, f"OAuth for {endpoint.url} failed: {reason}")


def _open_store(url: str, login: OAuthLogin) -> oauth.OAuthStore:
    """A client with its own credential can always get a new token, so none of its tokens is written to the disk."""
    if login.uses_client_credentials:
        return _MEMORY_STORES[url]
    login.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return oauth.FileOAuthStore(login.folder, encryption_key=None)


def _build_settings(login: OAuthLogin, discovery: oauth.Discovery | None) -> ServerSettings:
    issuer = login.issuer or (discovery.authorization_server.issuer if discovery else None)
    client = None
    if login.client_id:
        client = RegisteredClient(
            issuer=str(issuer),
            client_id=login.client_id,
            client_secret=login.client_secret,
            assertion_provider=partial(_sign_assertion, login) if login.private_key else None,
        )
    if login.uses_client_credentials:
        scopes = login.scopes or (discovery.scopes if discovery else ())
        return ServerSettings(client=client, issuer=issuer, grant=oauth.client_credentials, scopes=scopes)
    # A client that was registered in advance cannot have a redirect URI that depends on the issuer.
    is_registered = bool(login.client_id or login.client_metadata_url)
    return ServerSettings(
        client=client,
        issuer=issuer,
        scopes=login.scopes or None,
        redirect_uri=_REDIRECT_URI if is_registered else None,
        allow_fixed_redirect_uri=is_registered,
    )


async def _sign_assertion(login: OAuthLogin, audience: str) -> str:
    try:
        key = serialization.load_pem_private_key(str(login.private_key).encode(), password=None)
    except (ValueError, TypeError) as error:
        raise OAuthError("The client's private key is not an unencrypted key in PEM form") from error
    now = int(time.time())
    claims = {"iss": login.client_id, "sub": login.client_id, "aud": audience, "iat": now, "exp": now + 300}
    algorithm = "RS256" if isinstance(key, rsa.RSAPrivateKey) else "ES256"
    return jwt.encode(claims | {"jti": secrets.token_hex(16)}, str(login.private_key), algorithm)


async def _authorize(endpoint: Endpoint, auth: UserAuth, challenge: oauth.Challenge | None) -> None:
    assert endpoint.oauth
    mark = marks.new_mark()
    open_url = partial(_run_browser, endpoint, mark) if endpoint.oauth.browser else None
    try:
        await oauth.authorize_in_browser(auth, challenge, open_url=open_url, timeout=find_extra_time(endpoint.oauth))
    finally:
        if open_url:
            marks.kill_marked(mark)


async def _run_browser(endpoint: Endpoint, mark: str, start_url: str) -> None:
    """Run the browser command. `start_url` is the SDK's own loopback address, which redirects to the real one."""
    assert endpoint.oauth
    async with httpx2.AsyncClient(**choose_network_settings(start_url)) as client:
        url = (await client.get(start_url)).headers["Location"]
    variables = marks.add_mark({**endpoint.environment, "ROLLPROOF_AUTH_URL": url}, mark)
    try:
        result = await anyio.run_process(
            endpoint.oauth.browser,
            cwd=endpoint.folder,
            env=variables,
            check=False,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
    except OSError as error:
        raise OAuthError(f"The browser command could not start: {error}") from error
    if result.returncode:
        last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OAuthError(f"The browser command exited with code {result.returncode}: {quote_start(last_line)}")
