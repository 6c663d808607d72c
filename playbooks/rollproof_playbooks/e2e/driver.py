"""Run the flow that a playbook's `e2e` describes against a connected server, and judge it."""

from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import E2eDetails
from rollproof_playbooks.e2e import bounded_worker, calls, scratch_workspace
from rollproof_playbooks.e2e import real_host as programs
from rollproof_playbooks.e2e.flow import Flow, run_with_sdk
from rollproof_playbooks.mcp_schema import schema_verdict
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Item, Outcome, combine_items
from rollproof_playbooks.playbook.model import E2eSettings, SchemaSettings
from rollproof_runtime.client import Endpoint, Session


def drive(
    settings: E2eSettings, session: Session, endpoint: Endpoint, checkout: Path, commands: CommandRunner
) -> Outcome:
    surface, is_real = Snapshot.from_session(session), settings.host != "sdk"
    host_version, shown = None if is_real else version("mcp"), None
    fields: tuple[str, ...]
    with ExitStack() as stack:
        if settings.profile and settings.verify:
            under = checkout / Path(settings.root or ".").expanduser()
            scratch = stack.enter_context(scratch_workspace.create(session, under, settings.profile, settings.timeout))
            flow, fields = (
                Flow(bounded_worker.expected_calls(scratch, settings.verify), settings.timeout),
                bounded_worker.REQUIRED,
            )
        else:
            flow, fields = Flow(calls.expected_calls(settings.calls), settings.timeout), ()
        needed = SchemaSettings(require=(*dict.fromkeys(move.tool for move in flow.calls), *fields))
        items = [_has("advertised", surface, needed, "The server advertises")]
        if items[0].verdict is Verdict.PASS and is_real:
            hosted = programs.drive(flow, settings, endpoint, commands)
            host_version, shown = hosted.version, hosted.shown
            if shown is not None:
                tools = tuple({"name": name, "inputSchema": schema} for name, schema in shown.items())
                items.append(
                    _has("shown", surface.model_copy(update={"tools": tools}), needed, "The host showed the model")
                )
            items += flow.items()
        elif items[0].verdict is Verdict.PASS:
            try:
                run_with_sdk(flow, session)
            finally:
                commands.store_blob("traffic.jsonl", session.traffic())
            items += flow.items()
    details = E2eDetails(
        host=settings.host,
        host_version=host_version,
        real_host=is_real,
        model=settings.model if is_real else None,
        server_version=session.version,
        advertised=tuple(tool["name"] for tool in surface.tools),
        shown_to_model=None if shown is None else tuple(sorted(shown)),
        expectations=tuple(items),
    )
    verdict, code, summary = combine_items(items, "expectations", "E2E_PASSED")
    host = f"{settings.host}, with a {settings.model} model" if is_real else "the SDK's client"
    return Outcome(verdict, code, f"{summary} The host was {host}.", details)


def _has(name: str, surface: Snapshot, needed: SchemaSettings, subject: str) -> Item:
    missing = schema_verdict.find_missing(surface, needed)
    if missing:
        return Item(name=name, verdict=Verdict.FAIL, code="E2E_FAILED", summary=f"{subject} no {', '.join(missing)}.")
    return Item(name=name, verdict=Verdict.PASS, code="PASSED", summary=f"{subject} all that the flow needs.")
