"""Run a flow through a real host program, as one prompt, without changing the user's own settings."""

import re
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.e2e import http_relay, stdio_relay
from rollproof_playbooks.e2e.flow import SERVER_NAME, Flow
from rollproof_playbooks.e2e.hosts.registry import HOSTS
from rollproof_playbooks.e2e.recorder import TrafficRecorder
from rollproof_playbooks.e2e.scripted import model, wiring
from rollproof_playbooks.e2e.scripted.script import Conversation, Say, Use
from rollproof_playbooks.playbook.commands import Command
from rollproof_playbooks.playbook.servers import E2eSettings
from rollproof_runtime.client import Endpoint
from rollproof_runtime.process import environment


@dataclass(frozen=True)
class HostRun:
    """What was learned about the host while it ran a flow."""

    version: str
    shown_schemas: dict[str, object] | None = None
    """The input schema of each server tool that the host showed the model. Only a scripted model can observe this."""


def run_with_host(flow: Flow, settings: E2eSettings, endpoint: Endpoint, commands: CommandRunner) -> HostRun:
    """Give the flow's prompt to the host, and let the flow judge the host's calls as they pass through a relay."""
    recorder = TrafficRecorder(flow.observe)
    program = settings.command or (settings.host,)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))).resolve()
        (scratch / "work").mkdir()
        open_relay = http_relay.open_relay if endpoint.url else stdio_relay.open_relay
        relay = stack.enter_context(open_relay(endpoint, recorder))
        scripted = None
        if settings.model == "scripted":
            scripted = stack.enter_context(model.serving(partial(_answer_with_next_call, flow)))
            commands = _isolate_environment(commands, wiring.wire(settings.host, scripted.url, scratch / "home"))
        version = _read_version(settings.host, program, scratch, commands)
        invocation = HOSTS[settings.host].build_invocation(SERVER_NAME, relay)
        command = Command(
            run=(*program, *invocation.arguments, flow.prompt()),
            env=invocation.environment,
            timeout=settings.timeout * (len(flow.calls) + 1),
        )
        result, _ = commands.run(settings.host, command, scratch / "work")
        commands.store_blob("traffic.jsonl", recorder.traffic())
    recorder.raise_first_error()
    if flow.next_call() and result.verdict is not Verdict.PASS:
        output = (result.excerpt or "")[-500:]
        message = f"{settings.host} stopped before it had made every call: {result.summary} {output}"
        raise UnobservableError("HOST_FAILED", message)
    if scripted is None:
        return HostRun(version)
    first_request = scripted.answered[0] if scripted.answered else Conversation()
    return HostRun(version, _find_shown_schemas(recorder.listed_tools, first_request))


def _isolate_environment(commands: CommandRunner, variables: dict[str, str]) -> CommandRunner:
    """Return a runner with a minimal environment plus `variables`, so that the user's keys and settings are unused."""
    minimal = {
        name: commands.environment[name] for name in environment.minimal_environment() if name in commands.environment
    }
    return replace(commands, environment=minimal | variables)


def _read_version(host: str, program: tuple[str, ...], folder: Path, commands: CommandRunner) -> str:
    result, log = commands.run(f"{host} version", Command(run=(*program, "--version"), timeout=60), folder)
    if result.verdict is not Verdict.PASS:
        raise UnobservableError("HOST_UNAVAILABLE", f"{program[0]} does not run: {result.summary}")
    _, _, last_line = commands.excerpt(log).rpartition("\n")
    return last_line


def _answer_with_next_call(flow: Flow, conversation: Conversation) -> Say | Use:
    """Answer as the scripted model: make the flow's next call, unless the host has kept a call from the server."""
    call = flow.next_call()
    if call and len(conversation.results) <= flow.calls_seen:
        name = _find_shown_name(call.tool, conversation)
        if name:
            return Use(name, call.arguments)
    return Say("Done.")


def _find_shown_schemas(tools: set[str], conversation: Conversation) -> dict[str, object]:
    schemas = {}
    for tool in tools:
        if name := _find_shown_name(tool, conversation):
            schemas[tool] = conversation.tools[name]
    return schemas


def _find_shown_name(tool: str, conversation: Conversation) -> str | None:
    """Return the name under which the host shows a tool to the model.

    Each host has its own way to put the server's name before the tool's name, and to replace unusual characters.
    """
    wanted = _normalize_name(f"{SERVER_NAME} {tool}")
    for name in conversation.tools:
        if _normalize_name(name) in (wanted, f"mcp {wanted}"):
            return name
    return None


def _normalize_name(name: str) -> str:
    return " ".join(re.findall(r"[A-Za-z0-9]+", name))
