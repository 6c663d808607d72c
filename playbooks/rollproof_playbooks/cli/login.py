"""Run `login`: authorize Rollproof at a server with OAuth, and store the tokens for that URL."""

from dataclasses import replace

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli import named_server
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.flags import ServerFlags
from rollproof_playbooks.git.checkout import remove_path
from rollproof_playbooks.playbook import environments, file
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.project import open_project
from rollproof_runtime import client
from rollproof_runtime.client import Endpoint, oauth


def run(screen: Screen, server: ServerFlags, playbook: str | None, env: str | None, *, logout: bool) -> Answer:
    endpoint = _find_endpoint(server, playbook, env)
    login = endpoint.oauth
    assert login
    if logout:
        was_revoked = oauth.revoke(endpoint)
        remove_path(login.folder)
        summary = f"The tokens for {endpoint.url} are {'revoked and ' if was_revoked else ''}deleted."
    else:
        endpoint = replace(endpoint, oauth=replace(login, asks_person=not login.uses_client_credentials))
        with client.connect(endpoint, named_server.parse_timeout(server)):
            if oauth.read_token(endpoint) is None:  # The server asks for a token only when a tool is called.
                oauth.log_in(endpoint)
        storage = "Nothing has to be stored" if login.uses_client_credentials else f"The tokens are in {login.folder}"
        summary = f"Logged in to {endpoint.url}. {storage}."
    screen.row(Verdict.PASS, "login", summary)
    return {
        "verdict": Verdict.PASS,
        "code": "LOGGED_OUT" if logout else "LOGGED_IN",
        "summary": summary,
        "url": endpoint.url,
    }


def _find_endpoint(server: ServerFlags, playbook: str | None, env: str | None) -> Endpoint:
    if server.is_given:
        if env is not None or not server.url:
            raise RollproofError("BAD_CALL", "Name the server with either --url or --env.")
        return named_server.parse_endpoint(server, uses_oauth=True)
    with open_project(file.load(playbook), Progress()) as project:
        environment = environments.select_one(project.playbook, env)
        if environment.runtime.oauth is None:
            raise RollproofError("BAD_CALL", f"{environment.name} does not use OAuth. Add `oauth: {{}}` to it.")
        return Service.real(environment.runtime, project.variables).endpoint()
