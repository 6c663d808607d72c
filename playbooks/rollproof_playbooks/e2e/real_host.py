"""Run a flow through a real host program, as one prompt, without changing the user's own settings."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.text import truncate
from rollproof_playbooks.e2e import host_process
from rollproof_playbooks.e2e.flow import Flow
from rollproof_playbooks.e2e.relay.markers import ToolMarkers
from rollproof_playbooks.e2e.relay.recorder import TrafficRecorder
from rollproof_playbooks.e2e.scripted import model
from rollproof_playbooks.e2e.scripted.script import Conversation, Say, Use
from rollproof_playbooks.playbook.flows import E2eSettings
from rollproof_runtime.client import Exchange
from rollproof_runtime.client.errors import InvalidAnswerError
from rollproof_runtime.client.session import Session
from rollproof_runtime.process.boundary import Boundary

KeepBlob = Callable[[str, bytes], object]


@dataclass(frozen=True)
class HostRun:
    """What was learned about the host while it ran a flow."""

    version: str
    shown_schemas: dict[str, object] | None = None
    """The input schema of each server tool that the host showed the model. Only a scripted model can observe this."""
    last_result: str = ""
    """What the host last told the scripted model about a call."""


def run_with_host(
    flow: Flow, settings: E2eSettings, session: Session, variables: Mapping[str, str], keep_blob: KeepBlob
) -> HostRun:
    """Give the flow's prompt to the host, and let the flow judge the host's calls as they pass through a relay."""

    def on_exchange(exchange: Exchange) -> None:
        flow.observe(exchange)
        flow.call_with_sdk(session, with_tools=False)

    markers = ToolMarkers() if settings.model == "scripted" else None
    recorder = TrafficRecorder(on_exchange, markers)
    with ExitStack() as stack:
        stack.callback(lambda: keep_blob("traffic.jsonl", recorder.traffic() + session.traffic()))
        scripted = (
            stack.enter_context(model.serving(partial(_answer_with_next_call, flow, markers))) if markers else None
        )
        host = stack.enter_context(
            host_process.prepare(settings.host, settings.command, variables, scripted.url if scripted else None)
        )
        flow.call_with_sdk(session, with_tools=False)
        boundary = stack.enter_context(Boundary(merge_stderr=True))
        ending = host.run(flow.prompt(), session.endpoint, recorder, flow.longest_duration, boundary)
        keep_blob(f"{settings.host}.log", ending.output.encode())
        version = recorder.client_version or host.read_version()
    try:
        recorder.raise_first_error()
    except InvalidAnswerError as error:
        flow.fail(error)
    has_listed = "tools/list" in recorder.answered_methods
    if flow.next_call() and (ending.exit.code != 0 or recorder.relay_problem or not has_listed):
        message = (
            f"{settings.host} stopped before it had made every call. {recorder.relay_problem or ending.describe()}"
        )
        raise UnobservableError(host_process.HOST_FAILED, message)
    if scripted is None or markers is None or not has_listed:
        return HostRun(version)
    first, last = (
        (scripted.answered[0], scripted.answered[-1]) if scripted.answered else (Conversation(), Conversation())
    )
    shown = {
        tool.listed["name"]: tool.shown.schema for tool in markers.match(last) + markers.match(first) if tool.shown
    }
    return HostRun(version, shown, truncate(last.results[-1], 300) if last.results else "")


def _answer_with_next_call(flow: Flow, markers: ToolMarkers, conversation: Conversation) -> Say | Use:
    """Answer as the scripted model: make the flow's next call, unless the host has kept a call back or changed it."""
    call = flow.next_call()
    if call and len(conversation.results) <= flow.calls_matched:
        for tool in markers.match(conversation):
            if tool.shown and tool.listed["name"] == call.tool:
                time.sleep(call.pause)
                return Use(tool.shown.name, call.arguments)
    return Say("Done.")
