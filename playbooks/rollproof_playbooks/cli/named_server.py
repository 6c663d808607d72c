"""Turn the flags that name a server into an endpoint."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.checks import environment
from rollproof_playbooks.cli.command import names, parsed, seconds
from rollproof_playbooks.flags import ServerFlags
from rollproof_runtime.client import Endpoint
from rollproof_runtime.client.endpoint import find_login_folder

_DEFAULT_TIMEOUT = "30s"


def parse_timeout(flags: ServerFlags, default: str = _DEFAULT_TIMEOUT) -> float:
    return seconds("timeout", flags.timeout or default)


def parse_endpoint(flags: ServerFlags, *, uses_oauth: bool = False) -> Endpoint:
    """A URL that `login` has tokens for uses them, unless a token is given."""
    if bool(flags.url) == bool(flags.command):
        raise RollproofError("BAD_CALL", "Name the server with either --url or --command.")
    if flags.url:
        return _parse_url(flags, uses_oauth=uses_oauth)
    if replace(flags, command=None, url=None).is_given:
        raise RollproofError(
            "BAD_CALL", "Tokens, headers and OAuth are for --url. A stdio server inherits your variables."
        )
    try:
        program, *arguments = shlex.split(flags.command or "")
    except ValueError as error:
        raise RollproofError("BAD_CALL", f"--command is not a complete command line: {error}.") from error
    if re.match(r"\w+=", program) or not {"&&", "||", "|", ";"}.isdisjoint(arguments):
        message = "--command is not run by a shell. For a variable or several commands, write: sh -c '...'"
        raise RollproofError("BAD_CALL", message)
    argv = tuple(map(os.path.expanduser, (program, *arguments)))
    return Endpoint(command=argv, environment=environment.environment_without_tokens())


def _parse_url(flags: ServerFlags, *, uses_oauth: bool) -> Endpoint:
    from rollproof_playbooks.deploy.credentials import CredentialReader
    from rollproof_playbooks.playbook.addresses import validate_http_url
    from rollproof_playbooks.playbook.credentials import OAuthSettings, TokenSource, validate_header_name
    from rollproof_playbooks.playbook.servers import RuntimeSettings

    def from_variable(flag: str, name: str) -> TokenSource:
        name = name.strip()
        if not os.environ.get(name, "").strip():
            shown = f" {name}" if name.isidentifier() and name.isupper() else ""  # Otherwise it may be the secret.
            raise RollproofError("BAD_CALL", f"--{flag}: the variable{shown} is not set.")
        return TokenSource(env=name)

    url = parsed("url", str(flags.url), validate_http_url)
    token = from_variable("token-env", flags.token_env) if flags.token_env else None
    if flags.token_command:
        token = TokenSource.model_validate({"command": flags.token_command})
    headers = {}
    for entry in names(flags.header_env):
        header, separator, variable = entry.partition("=")
        if not separator:
            raise RollproofError("BAD_CALL", "--header-env: expected HEADER=VARIABLE, such as X-API-Key=MY_KEY.")
        headers[parsed("header-env", header, validate_header_name)] = from_variable("header-env", variable)
    if flags.client_secret_env and not flags.client_id:
        raise RollproofError("BAD_CALL", "--client-secret-env needs --client-id.")
    uses_oauth = uses_oauth or bool(flags.oauth_browser or flags.client_id)
    if uses_oauth and token:
        raise RollproofError("BAD_CALL", "Give either a token or OAuth.")
    oauth = None
    has_own_credential = token is not None or "authorization" in map(str.lower, headers)
    if uses_oauth or (not has_own_credential and find_login_folder(url).exists()):
        oauth = OAuthSettings.model_validate(
            {
                "browser": flags.oauth_browser or None,
                "clientId": flags.client_id or None,
                "clientSecret": flags.client_secret_env and from_variable("client-secret-env", flags.client_secret_env),
            }
        )
    settings = RuntimeSettings.model_construct(token=token, headers=headers, oauth=oauth)
    return CredentialReader(Path.cwd(), dict(os.environ)).build_endpoint(url, settings, find_login_folder(url))
