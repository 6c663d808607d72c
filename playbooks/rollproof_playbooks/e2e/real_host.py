"""Running Claude Code, Codex or OpenCode as a host, for one prompt, with no change to the user's own settings."""

import json
import re
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.e2e import http_relay, stdio_relay
from rollproof_playbooks.e2e.flow import Flow
from rollproof_playbooks.e2e.recorder import TrafficRecorder
from rollproof_playbooks.e2e.scripted import model, wiring
from rollproof_playbooks.e2e.scripted.script import Conversation, Say, Use
from rollproof_playbooks.playbook.model import Command, E2eSettings
from rollproof_runtime.client import Endpoint
from rollproof_runtime.process import environment

_SERVER = "runtime"


@dataclass(frozen=True)
class HostRun:
    version: str
    listed: set[str]
    """The tools that the server gave this host."""
    shown: dict[str, object] | None
    """Of those, the schemas that the host gave the model. Only a scripted model can tell."""


def drive(flow: Flow, settings: E2eSettings, endpoint: Endpoint, commands: CommandRunner) -> HostRun:
    recorder = TrafficRecorder(flow.observe)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))).resolve()
        (scratch / "work").mkdir()
        relay = stack.enter_context((http_relay if endpoint.url else stdio_relay).relaying(endpoint, recorder))
        scripted = None
        if settings.model == "scripted":
            scripted = stack.enter_context(model.serving(lambda conversation: _follow(flow, conversation)))
            # The user's own keys and settings stay out of it.
            bare = {name: commands.environment[name] for name in environment.minimal() if name in commands.environment}
            commands = replace(commands, environment=bare | wiring.wire(settings.host, scripted.url, scratch / "home"))
        program = settings.command or (settings.host,)
        asked, version = commands.run(
            f"{settings.host} version", Command(run=(*program, "--version"), timeout=60), scratch
        )
        if asked.verdict is not Verdict.PASS:
            raise UnobservableError("HOST_UNAVAILABLE", f"{program[0]} does not run: {asked.summary}")
        arguments, variables = _invocation(settings.host, relay)
        limit = settings.timeout * (len(flow.calls) + 1)
        command = Command(run=(*program, *arguments, flow.prompt()), env=variables, timeout=limit)
        ran, _ = commands.run(settings.host, command, scratch / "work")
        commands.store_blob("traffic.jsonl", recorder.traffic())
    if recorder.errors:
        raise recorder.errors[0]
    if flow.due() and ran.verdict is not Verdict.PASS:
        raise UnobservableError("HOST_FAILED", f"{settings.host} broke off: {ran.summary} {(ran.excerpt or '')[-500:]}")
    shown = None
    if scripted:
        offered = scripted.answered[0] if scripted.answered else Conversation()
        shown = {tool: offered.tools[name] for tool in recorder.listed if (name := _as_offered(tool, offered))}
    return HostRun(commands.excerpt(version).rpartition("\n")[2], recorder.listed, shown)


def _invocation(host: str, relay: Endpoint) -> tuple[list[str], dict[str, str]]:
    """Each gets the one server, and no leave to edit or to run commands."""
    url, launch = str(relay.url), {"command": relay.command[0], "args": relay.command[1:]} if relay.command else {}
    if host == "claude":
        servers = json.dumps({"mcpServers": {_SERVER: launch or {"type": "http", "url": url}}})
        limits = ["--strict-mcp-config", "--tools=", f"--allowedTools=mcp__{_SERVER}", "--no-session-persistence"]
        return [f"--mcp-config={servers}", *limits, "--print"], {"ENABLE_TOOL_SEARCH": "false"}
    if host == "codex":
        options = 'required=true, default_tools_approval_mode="approve", tool_timeout_sec=3600'
        where = "".join(
            f"{key}={json.dumps(value, ensure_ascii=False)}, " for key, value in (launch or {"url": url}).items()
        )
        server = f"mcp_servers.{_SERVER}={{{where}{options}}}"
        return ["exec", "--sandbox", "read-only", "--skip-git-repo-check", "--ephemeral", "-c", server], {}
    config = {
        "mcp": {
            _SERVER: {"type": "remote", "url": url, "oauth": False}
            if relay.url
            else {"type": "local", "command": relay.command}
        },
        "permission": {"*": "deny", f"{_SERVER}_*": "allow"},
    }
    return ["run"], {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}


def _follow(flow: Flow, conversation: Conversation) -> Say | Use:
    """It makes the call that is due, unless the host has been keeping calls from the server."""
    due = flow.due()
    name = due and _as_offered(due[0], conversation)
    if due and name and len(conversation.results) <= flow.calls_seen:
        return Use(name, due[1])
    return Say("Done.")


def _as_offered(tool: str, conversation: Conversation) -> str | None:
    """Hosts put the server's name before a tool's, each in its own way, and replace odd characters."""
    wanted = _plain(f"{_SERVER} {tool}")
    return next((name for name in conversation.tools if _plain(name) in (wanted, f"mcp {wanted}")), None)


def _plain(name: str) -> str:
    return " ".join(re.findall(r"[A-Za-z0-9]+", name))
