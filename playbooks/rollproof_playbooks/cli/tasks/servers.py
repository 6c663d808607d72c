"""Tasks that serve MCP, or talk to a server."""

import gc
import os
import shlex
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, names, parsed, seconds
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.tasks import rollout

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
    from rollproof_runtime import config as configuration

    if http is not None and not (http.isdecimal() and int(http) < 65536):
        raise RollproofError("BAD_CALL", f"--http: expected a port number, found {http!r}.")
    loaded = configuration.load(Path(config) if config is not None else None)

    gc.disable()  # Importing the SDK makes objects by the hundred thousand, and none is garbage.
    from rollproof_runtime.server import transports

    gc.freeze()
    gc.enable()
    if http is None:
        transports.serve_stdio(loaded)
    else:
        transports.serve_http(loaded, int(http))
    return {"verdict": Verdict.PASS}


@command(
    None,
    **_SERVER_FLAGS,
    require="Tools and fields that must be there: a,b.c",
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
    playbook: str | None = None,
) -> Answer:
    """Check what the reloaded runtime advertises, or any server with --url or --command."""
    if (
        url is None
        and command is None
        and not (require or save or against or allow_breaking or token_env or token_command)
    ):
        return rollout.step(screen, "schema", playbook)
    from rollproof_playbooks.mcp_schema import schema_verdict
    from rollproof_playbooks.mcp_schema.snapshot import Snapshot
    from rollproof_playbooks.playbook.model import SchemaSettings
    from rollproof_runtime import client

    earlier = [Snapshot.from_file(Path(against).expanduser())] if against is not None else []
    now = Snapshot.take(
        partial(client.connect, _endpoint(url, command, token_env, token_command), seconds("timeout", timeout))
    )
    found = schema_verdict.judge(
        now, SchemaSettings.model_validate({"require": names(require), "allowBreaking": names(allow_breaking)}), earlier
    )
    # A baseline is not replaced by a surface that failed against it.
    if save and (
        found.verdict is Verdict.PASS
        or not against
        or Path(save).expanduser().resolve() != Path(against).expanduser().resolve()
    ):
        Path(save).expanduser().write_bytes(now.to_json())
    details = found.details.model_dump(mode="json") if found.details else {}
    for change in details["changes"]:
        screen.say(f"  {change['kind']:8} {change['path']}: {change['what']}")
    screen.row(found.verdict, "schema", found.summary)
    return {"verdict": found.verdict, "code": found.code, "summary": found.summary, **details}


@command(
    None,
    **_SERVER_FLAGS,
    profile="A profile that runs its prompt as a shell script.",
    root="A folder that the server allows, for scratch repositories. Default: the temporary folder.",
    only="Run just these witnesses: a,b",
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
    """Replay the execution contract's behaviours against an agent runtime."""
    from rollproof_playbooks.e2e import contract as suite
    from rollproof_playbooks.outcome import combine_items
    from rollproof_runtime import client

    under, chosen = Path(root or tempfile.gettempdir()).expanduser(), only.replace(",", " ").split()
    if not under.is_dir():
        raise RollproofError("BAD_CALL", f"--root: {under} is not a folder.")
    with client.connect(_endpoint(url, command, token_env)) as session:
        items = suite.run(session, under, profile, chosen, seconds("timeout", timeout))
    for item in items:
        screen.row(item.verdict, f"{item.name:24}", item.summary)
    verdict, code, summary = combine_items(items, "witnesses", "CONTRACT_HELD")
    return {
        "verdict": verdict,
        "code": code,
        "summary": summary,
        "witnesses": [i.model_dump(mode="json") for i in items],
    }


@command()
def stop(screen: Screen, playbook: str | None = None) -> Answer:
    """Stop the process that `reload` manages for this playbook's runtime."""
    from rollproof_playbooks.deploy import instances
    from rollproof_playbooks.deploy.service import Service
    from rollproof_playbooks.playbook import file

    service = Service.real(file.load(playbook).playbook.runtime, {})
    instance = instances.stop_serving(service)
    verdict = Verdict.UNKNOWN if instances.find_running(service) else Verdict.PASS
    screen.row(verdict, "stop", f"Stopped process {instance.pid}." if instance else "No managed process was running.")
    return {"verdict": verdict, "stopped": instance and instance.pid}


def _endpoint(
    url: str | None, command: str | None, token_env: str | None, token_command: str | None = None
) -> "Endpoint":
    from rollproof_playbooks.checks import environment
    from rollproof_playbooks.checks.command_runner import capture_output
    from rollproof_playbooks.playbook.addresses import http_url
    from rollproof_runtime.client import Endpoint

    if bool(url) == bool(command):
        raise RollproofError("BAD_CALL", "Name the server with either --url or --command.")
    if token_env and not os.environ.get(token_env):
        raise RollproofError("BAD_CALL", f"--token-env: the variable {token_env} is not set.")
    url = url and parsed("url", url, http_url)
    if url and token_command:
        return Endpoint(url=url, token=capture_output(("sh", "-c", token_command), Path.cwd(), dict(os.environ)))
    if url:
        return Endpoint(url=url, token=os.environ[token_env].strip() if token_env else None)
    try:
        program, *arguments = shlex.split(command or "")
    except ValueError as error:
        raise RollproofError("BAD_CALL", f"--command is not a whole command line: {error}.") from error
    return Endpoint(command=(program, *arguments), environment=environment.without_tokens())
