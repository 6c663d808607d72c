"""Tasks that serve MCP, or that connect to a server."""

import gc
import os
import shlex
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.home import expand_path
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, names, parsed, seconds, step_command
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.tasks.rollout import ENVIRONMENT_HELP, run_named_step
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.step_specs import Step

if TYPE_CHECKING:
    from rollproof_runtime.client import Endpoint

_SERVER_FLAGS = {
    "url": "A server's URL.",
    "command": "The command line of a stdio server.",
    "token_env": "The variable that holds the bearer token for --url.",
    "timeout": "How long to wait for the server.",
}


@command(config="The runtime's configuration file.", http="Serve HTTP on this loopback port. Default: stdio.")
def serve(screen: Screen, config: str | None = None, http: str | None = None) -> Answer:
    """Serve the agent runtime over MCP."""
    from rollproof_runtime import config as runtime_config

    if http is not None and not (http.isdecimal() and int(http) < 65536):
        raise RollproofError("BAD_CALL", f"--http: expected a port number, found {http!r}.")
    settings = runtime_config.load(Path(config) if config is not None else None)
    gc.disable()  # Importing the SDK creates hundreds of thousands of objects, and none of them is garbage.
    from rollproof_runtime.server import transports

    gc.freeze()
    gc.enable()
    if http is None:
        transports.serve_stdio(settings)
    else:
        transports.serve_http(settings, int(http))
    return {"verdict": Verdict.PASS}


@step_command(
    Step.SCHEMA,
    **_SERVER_FLAGS,
    env=ENVIRONMENT_HELP,
    require="Tools and fields that the server must advertise: a,b.c",
    save="Write the surface to this file.",
    against="Compare with a saved surface. A breaking change fails.",
    allow_breaking="Tools and fields whose breaking changes are intended: a,b.c",
    token_command="A shell command that prints the bearer token for --url.",
)
def schema(
    screen: Screen,
    url: str | None = None,
    command: str | None = None,
    require: str = "",
    save: str | None = None,
    against: str | None = None,
    allow_breaking: str = "",
    token_env: str | None = None,
    token_command: str | None = None,
    timeout: str = "60s",
    env: str | None = None,
    *,
    rollout: RolloutFlags,
) -> Answer:
    names_a_server = url is not None or command is not None
    if not names_a_server and not any((require, save, against, allow_breaking, token_env, token_command)):
        return run_named_step(screen, rollout, Step.SCHEMA, env)
    if env is not None:
        raise RollproofError(
            "BAD_CALL", "--env takes the server and its requirements from the playbook, not from flags."
        )

    from rollproof_playbooks.details import SchemaDetails
    from rollproof_playbooks.mcp_schema import schema_verdict
    from rollproof_playbooks.mcp_schema.snapshot import Snapshot
    from rollproof_playbooks.playbook.servers import SchemaSettings
    from rollproof_runtime import client

    earlier = [Snapshot.from_file(expand_path(against))] if against is not None else []
    endpoint = _parse_endpoint(url, command, token_env, token_command)
    snapshot = Snapshot.take(partial(client.connect, endpoint, seconds("timeout", timeout)))
    settings = SchemaSettings.model_validate({"require": names(require), "allowBreaking": names(allow_breaking)})
    outcome = schema_verdict.judge(snapshot, settings, earlier)
    assert isinstance(outcome.details, SchemaDetails)
    # A surface that failed against a saved surface must not replace that file.
    if save and (outcome.verdict is Verdict.PASS or not _is_same_file(save, against)):
        expand_path(save).write_bytes(snapshot.to_json())
    for change in outcome.details.changes:
        screen.say(f"  {change.kind:8} {change.path}: {change.what}")
    screen.row(outcome.verdict, "schema", outcome.summary)
    details = outcome.details.model_dump(mode="json")
    return {"verdict": outcome.verdict, "code": outcome.code, "summary": outcome.summary, **details}


@command(
    None,
    **_SERVER_FLAGS,
    profile="A profile that runs its prompt as a shell script.",
    root="A folder that the server allows, for scratch repositories. Default: the temporary folder.",
    only="Run only these witnesses: a,b",
)
def contract(
    screen: Screen,
    url: str | None = None,
    command: str | None = None,
    profile: str = "shell",
    root: str | None = None,
    only: str = "",
    token_env: str | None = None,
    timeout: str = "15s",
) -> Answer:
    """Test an agent runtime against the execution contract."""
    from rollproof_playbooks.e2e import contract as contract_suite
    from rollproof_playbooks.outcome import combine_items
    from rollproof_runtime import client

    folder = expand_path(root or tempfile.gettempdir())
    if not folder.is_dir():
        raise RollproofError("BAD_CALL", f"--root: {folder} is not a folder.")
    selected = only.replace(",", " ").split()
    with client.connect(_parse_endpoint(url, command, token_env)) as session:
        items = contract_suite.run_suite(session, folder, profile, selected, seconds("timeout", timeout))
    for item in items:
        screen.row(item.verdict, f"{item.name:24}", item.summary)
    verdict, code, summary = combine_items(items, "witnesses", "CONTRACT_HELD")
    witnesses = [item.model_dump(mode="json") for item in items]
    return {"verdict": verdict, "code": code, "summary": summary, "witnesses": witnesses}


def _is_same_file(path: str, other: str | None) -> bool:
    return other is not None and expand_path(path).resolve() == expand_path(other).resolve()


def _parse_endpoint(
    url: str | None, command: str | None, token_env: str | None, token_command: str | None = None
) -> "Endpoint":
    from rollproof_playbooks.checks import environment
    from rollproof_playbooks.checks.command_runner import capture_output
    from rollproof_playbooks.playbook.addresses import validate_http_url
    from rollproof_runtime.client import Endpoint

    if bool(url) == bool(command):
        raise RollproofError("BAD_CALL", "Name the server with either --url or --command.")
    if token_env and not os.environ.get(token_env):
        raise RollproofError("BAD_CALL", f"--token-env: the variable {token_env} is not set.")
    if url:
        url = parsed("url", url, validate_http_url)
        if token_command:
            return Endpoint(url=url, token=capture_output(("sh", "-c", token_command), Path.cwd(), dict(os.environ)))
        return Endpoint(url=url, token=os.environ[token_env].strip() if token_env else None)
    try:
        program, *arguments = shlex.split(command or "")
    except ValueError as error:
        raise RollproofError("BAD_CALL", f"--command is not a complete command line: {error}.") from error
    return Endpoint(command=(program, *arguments), environment=environment.environment_without_tokens())
