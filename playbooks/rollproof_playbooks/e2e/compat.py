"""Connect real hosts to a server, side by side, and report what each one shows the model. No tool is called."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.text import count_of, list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.e2e import host_process, tool_changes
from rollproof_playbooks.e2e.host_process import HOST_FAILED, HOST_UNAVAILABLE, HostExit
from rollproof_playbooks.e2e.hosts.registry import HOSTS
from rollproof_playbooks.e2e.relay import markers
from rollproof_playbooks.e2e.relay.markers import MarkedTool, ToolMarkers
from rollproof_playbooks.e2e.relay.recorder import TrafficRecorder
from rollproof_playbooks.e2e.scripted import model
from rollproof_playbooks.e2e.scripted.script import Conversation, Say
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Item, combine_items
from rollproof_playbooks.surface_details import HostReport, LintFinding, ToolInHost, ToolStatus
from rollproof_runtime.client import Endpoint
from rollproof_runtime.process.boundary import Boundary

TOOL_DROPPED = "TOOL_DROPPED"
SERVER_LOST = "SERVER_LOST"
_SERVER_GAVE_OUT = "SERVER_UNREACHABLE"
_SECONDS_FOR_THE_HOST = 30


@dataclass(frozen=True)
class CompatRun:
    endpoint: Endpoint
    snapshot: Snapshot
    """The surface as the SDK's client has read it."""
    variables: Mapping[str, str]
    timeout: float

    def check_hosts(self, hosts: Sequence[str]) -> dict[str, HostReport]:
        stop_fd, stopping_fd = os.pipe()
        pool = ThreadPoolExecutor(len(hosts))
        try:
            reports = dict(zip(hosts, pool.map(lambda host: self._check(host, stop_fd), hosts), strict=True))
            for host, report in reports.items():
                if report.code == _SERVER_GAVE_OUT and len(hosts) > 1:  # It may allow only one instance at a time.
                    reports[host] = self._check(host, stop_fd)
            return reports
        finally:
            os.close(stopping_fd)  # An interrupt reaches no other thread.
            pool.shutdown()
            os.close(stop_fd)

    def _check(self, host: str, stop_fd: int) -> HostReport:
        tool_markers = ToolMarkers()
        recorder = TrafficRecorder(lambda _: None, tool_markers)
        seen: list[Conversation] = []

        def answer(conversation: Conversation) -> Say:
            if markers.shows_server(conversation):
                seen.append(conversation)
                boundary.kill()  # Nothing more can be learned, and a host takes long to shut down.
            return Say("Done.")

        try:
            with (
                Boundary(cancel_fd=stop_fd, merge_stderr=True) as boundary,
                model.serving(answer) as scripted,
                host_process.prepare(host, (), self.variables, scripted.url) as process,
            ):
                endpoint = replace(self.endpoint, is_sse=self.snapshot.is_sse_only)
                ending = process.run("Say done.", endpoint, recorder, self.timeout + _SECONDS_FOR_THE_HOST, boundary)
                version = recorder.client_version or process.read_version()
        except UnobservableError as error:
            return HostReport(verdict=Verdict.UNKNOWN, code=error.code, summary=error.message)
        recorder.raise_first_error()
        if seen:
            marked = tool_markers.match(seen[0])
            listed = {tool.listed["name"] for tool in marked}
            unread = [
                tool for tool in self.snapshot.tools if tool_markers.has_unread_pages and tool["name"] not in listed
            ]
            report = _judge_tools([*marked, *(MarkedTool(tool, None) for tool in unread)])
        else:
            report = self._judge_absence(host, recorder, ending)
        return report.model_copy(update={"version": version})

    def _judge_absence(self, host: str, recorder: TrafficRecorder, ending: HostExit) -> HostReport:
        """Judge a host that showed the model nothing of the server."""
        if recorder.relay_problem:
            return HostReport(verdict=Verdict.UNKNOWN, code=_SERVER_GAVE_OUT, summary=recorder.relay_problem)
        has_gone_on = ending.exit.code == 0 and recorder.has_traffic
        has_connected = not recorder.answered_methods.isdisjoint(("initialize", "server/discover"))
        failure = HOSTS[host].LOAD_FAILURE
        if not has_gone_on and not (failure and failure in ending.output):
            summary = f"It did not get as far as the model with this server. {ending.describe()}"
            return HostReport(verdict=Verdict.UNKNOWN, code=HOST_FAILED, summary=summary)
        if has_connected and not self.snapshot.tools and (has_gone_on or not self.snapshot.resources):
            summary = "It connected." if has_gone_on else "It refuses a server that does not answer tools/list."
            summary += " The server has no tools to lose."
            return HostReport(verdict=Verdict.PASS, code="NO_TOOLS", summary=summary, server_loaded=has_gone_on)
        return HostReport(
            verdict=Verdict.FAIL,
            code=SERVER_LOST,
            summary="It could not load the server, so the model gets none of its tools.",
            server_loaded=False,
            tools={tool["name"]: ToolInHost(status=ToolStatus.DROPPED) for tool in self.snapshot.tools},
        )


def excuse(reports: Mapping[str, HostReport], findings: Sequence[LintFinding]) -> dict[str, HostReport]:
    """Pass each host whose every loss is predicted by a finding that is waived, or that the base had too."""
    accepted = [finding for finding in findings if finding.waived or finding.is_new is False]
    excused = dict(reports)
    for host, report in reports.items():
        effects = [(finding.tool, finding.effects[host]) for finding in accepted if host in finding.effects]
        dropped = {name for name, tool in report.tools.items() if tool.status is ToolStatus.DROPPED}
        if report.code == SERVER_LOST:
            is_predicted = any(effect.loses_server for _, effect in effects)
        else:
            is_predicted = report.code == TOOL_DROPPED and dropped <= {
                tool for tool, effect in effects if effect.loses_tool
            }
        if is_predicted:
            summary = f"{report.summary} The cause is waived, or is not new."
            excused[host] = report.model_copy(update={"verdict": Verdict.PASS, "summary": summary})
    return excused


def combine(reports: Mapping[str, HostReport], *, needs_all: bool) -> Item:
    """Combine the hosts' verdicts. Without `needs_all`, a host that is not installed is only named."""
    missing = [] if needs_all else [host for host, report in reports.items() if report.code == HOST_UNAVAILABLE]
    items = [
        Item(name=host, verdict=report.verdict, code=report.code, summary=report.summary)
        for host, report in reports.items()
        if host not in missing
    ]
    if not items:
        summary = "No host is installed. `rollproof schema` predicts what they would do, and needs none."
        return Item(name="compat", verdict=Verdict.UNKNOWN, code=HOST_UNAVAILABLE, summary=summary)
    verdict, code, summary = combine_items(items, "hosts", "COMPATIBLE")
    for item in items:
        if verdict is Verdict.PASS and item.code in (SERVER_LOST, TOOL_DROPPED):
            summary += f" {item.name}: {item.summary}"
    if missing:
        summary += f" Not installed, and not checked: {', '.join(missing)}."
    return Item(name="compat", verdict=verdict, code=code, summary=summary)


def _judge_tools(marked: list[MarkedTool]) -> HostReport:
    tools: dict[str, ToolInHost] = {}
    for tool in sorted(marked, key=lambda tool: tool.shown is None):  # Of two with one name, the dropped one counts.
        if tool.shown is None:
            tools[tool.listed["name"]] = ToolInHost(status=ToolStatus.DROPPED)
        else:
            changes = tool_changes.describe_changes(tool.listed, tool.shown)
            status = ToolStatus.ALTERED if changes else ToolStatus.SHOWN
            tools[tool.listed["name"]] = ToolInHost(status=status, shown_as=tool.shown.name, changes=changes)
    dropped = [name for name, tool in tools.items() if tool.status is ToolStatus.DROPPED]
    altered = sum(tool.status is ToolStatus.ALTERED for tool in tools.values())
    summary = f"It shows {sum(tool.shown is not None for tool in marked)} of {count_of(len(marked), 'tool')}"
    summary += f", and alters {altered}." if altered else "."
    if dropped:
        summary += f" Dropped: {list_some(dropped)}."
    verdict, code = (Verdict.FAIL, TOOL_DROPPED) if dropped else (Verdict.PASS, "ALL_SHOWN")
    return HostReport(verdict=verdict, code=code, summary=summary, server_loaded=True, tools=tools)
