"""Tasks that serve MCP, or that connect to a server."""

import gc
import tempfile
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.home import expand_path
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, required, step_command
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.tasks.rollout import ENVIRONMENT_HELP, run_named_step
from rollproof_playbooks.flags import RolloutFlags, ServerFlags
from rollproof_playbooks.step_specs import Step

_LINT_HELP = {"allow": "Waive a finding of the lint: RULE, or RULE:TOOL. Repeatable."}
_REPORT_HELP = {"markdown": "Also write the result to this file, as Markdown.", "junit": "The same, as JUnit XML."}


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
    **_LINT_HELP,
    **_REPORT_HELP,
    env=ENVIRONMENT_HELP,
    require="What the server must advertise: tool,tool.field,prompt:NAME,resource:URI",
    save="Write the surface to this file.",
    against="Compare with a saved surface. A breaking change fails.",
    allow_breaking="Paths whose breaking changes are intended: tool,tool.field,prompt:NAME",
    hosts="Lint only for these hosts: claude,codex,opencode,gemini,vscode,cursor,anthropic-api,openai-api",
)
def schema(
    screen: Screen,
    require: list[str] | None = None,
    save: str | None = None,
    against: str | None = None,
    allow_breaking: list[str] | None = None,
    hosts: list[str] | None = None,
    allow: list[str] | None = None,
    markdown: str | None = None,
    junit: str | None = None,
    env: str | None = None,
    *,
    server: ServerFlags,
    rollout: RolloutFlags,
) -> Answer:
    if not (server.is_given or any((require, save, against, allow_breaking, hosts, allow, markdown, junit))):
        return run_named_step(screen, rollout, Step.SCHEMA, env)
    _refuse_environment(env)
    from rollproof_playbooks.cli import check_server

    settings = check_server.parse_settings(hosts, allow, require, allow_breaking)
    return check_server.check_schema(screen, server, settings, check_server.ReportFiles(markdown, junit), save, against)


@command(**_LINT_HELP, **_REPORT_HELP, hosts="The hosts to run: claude,codex,opencode,gemini. Default: all installed.")
def compat(
    screen: Screen,
    hosts: list[str] | None = None,
    allow: list[str] | None = None,
    markdown: str | None = None,
    junit: str | None = None,
    *,
    server: ServerFlags,
) -> Answer:
    """Show what real hosts make of a server's tools. It needs no account, and calls no tool."""
    from rollproof_playbooks.cli import check_server

    settings = check_server.parse_settings(hosts, allow, only_real=True)
    return check_server.check_compat(screen, server, settings, check_server.ReportFiles(markdown, junit))


@step_command(
    Step.E2E,
    **_REPORT_HELP,
    env=ENVIRONMENT_HELP,
    flow="A YAML file with the keys of a playbook's `e2e`.",
    host="The host that makes the calls: sdk, claude, codex, opencode or gemini.",
)
def e2e(
    screen: Screen,
    flow: str | None = None,
    host: str | None = None,
    markdown: str | None = None,
    junit: str | None = None,
    env: str | None = None,
    *,
    server: ServerFlags,
    rollout: RolloutFlags,
) -> Answer:
    if not (server.is_given or any((flow, host, markdown, junit))):
        return run_named_step(screen, rollout, Step.E2E, env)
    _refuse_environment(env)
    from rollproof_playbooks.cli import check_server

    return check_server.run_flow(
        screen, server, required("flow", flow), host, check_server.ReportFiles(markdown, junit)
    )


@command(env=ENVIRONMENT_HELP, logout="Revoke and delete the stored tokens.")
def login(
    screen: Screen, env: str | None = None, playbook: str | None = None, logout: bool = False, *, server: ServerFlags
) -> Answer:
    """Log in to a server with OAuth, once. Later tasks use and refresh the stored tokens."""
    from rollproof_playbooks.cli import login as run_login

    return run_login.run(screen, server, playbook, env, logout=logout)


@command(
    profile="A profile that runs its prompt as a shell script.",
    root="A folder that the server allows, for scratch repositories. Default: the temporary folder.",
    only="Run only these witnesses: a,b",
)
def contract(
    screen: Screen,
    profile: str = "shell",
    root: str | None = None,
    only: str = "",
    *,
    server: ServerFlags,
) -> Answer:
    """Test an agent runtime against the execution contract."""
    from rollproof_playbooks.cli import named_server
    from rollproof_playbooks.e2e import contract as contract_suite
    from rollproof_playbooks.outcome import combine_items
    from rollproof_runtime import client

    folder = expand_path(root or tempfile.gettempdir())
    if not folder.is_dir():
        raise RollproofError("BAD_CALL", f"--root: {folder} is not a folder.")
    selected = only.replace(",", " ").split()
    with client.connect(named_server.parse_endpoint(server)) as session:
        items = contract_suite.run_suite(session, folder, profile, selected, named_server.parse_timeout(server, "15s"))
    for item in items:
        screen.row(item.verdict, f"{item.name:24}", item.summary)
    verdict, code, summary = combine_items(items, "witnesses", "CONTRACT_HELD")
    witnesses = [item.model_dump(mode="json") for item in items]
    return {"verdict": verdict, "code": code, "summary": summary, "witnesses": witnesses}


def _refuse_environment(env: str | None) -> None:
    if env is not None:
        raise RollproofError(
            "BAD_CALL", "--env takes the server and its requirements from the playbook, not from flags."
        )
