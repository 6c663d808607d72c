"""Run the flow that an `e2e` mapping describes against a connected server, and judge it."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.home import expand_path
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.details import E2eDetails
from rollproof_playbooks.e2e import bounded_worker, calls, real_host, scratch_workspace
from rollproof_playbooks.e2e.flow import E2E_FAILED, Flow
from rollproof_playbooks.e2e.real_host import HostRun, KeepBlob
from rollproof_playbooks.e2e.saved_values import SavedValues
from rollproof_playbooks.mcp_schema import schema_verdict
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Item, Outcome, combine_items
from rollproof_playbooks.playbook.flows import SCRATCH, E2eSettings
from rollproof_playbooks.playbook.servers import SchemaSettings
from rollproof_runtime.client.session import Session


class FlowVerdict(NamedTuple):
    verdict: Verdict
    code: str
    summary: str
    details: E2eDetails

    def to_outcome(self) -> Outcome:
        return Outcome(self.verdict, self.code, self.summary, self.details)


def drive(
    settings: E2eSettings, session: Session, folder: Path, variables: Mapping[str, str], keep_blob: KeepBlob
) -> FlowVerdict:
    """Check that the server advertises what the flow needs, let the host make the flow's calls, and judge them."""
    needs_tools = settings.profile is not None or any(call.tool for call in settings.calls)
    snapshot = Snapshot(
        server_name=session.name,
        server_version=session.version,
        protocol=session.protocol,
        tools=tuple(session.list_tools() if needs_tools else ()),
    )
    is_real_host = settings.host != "sdk"
    host_run = None if is_real_host else HostRun(version("mcp"))
    with _create_flow(settings, session, folder) as flow:
        needed = SchemaSettings(require=flow.required_paths())
        advertised = _check_tools("advertised", snapshot, needed, "The server advertises")
        items = [advertised]
        if advertised.verdict is Verdict.PASS:
            if is_real_host:
                host_run = real_host.run_with_host(flow, settings, session, variables, keep_blob)
            else:
                try:
                    flow.call_with_sdk(session, with_tools=True)
                finally:
                    keep_blob("traffic.jsonl", session.traffic())
            assert host_run
            if host_run.shown_schemas is not None:
                items.append(_check_shown_tools(snapshot, host_run.shown_schemas, needed))
            items += flow.items(f"It last told the model: {host_run.last_result}" if host_run.last_result else "")
    shown = host_run.shown_schemas if host_run else None
    details = E2eDetails(
        host=settings.host,
        host_version=host_run.version if host_run else None,
        real_host=is_real_host,
        model=settings.model if is_real_host else None,
        server_version=session.version,
        advertised=tuple(sorted(tool["name"] for tool in snapshot.tools)),
        shown_to_model=None if shown is None else tuple(sorted(shown)),
        expectations=tuple(items),
    )
    verdict, code, summary = combine_items(items, "expectations", "E2E_PASSED")
    host = f"{settings.host}, with a {settings.model} model" if is_real_host else "the SDK's client"
    return FlowVerdict(verdict, code, f"{summary} The host was {host}.", details)


@contextmanager
def _create_flow(settings: E2eSettings, session: Session, folder: Path) -> Iterator[Flow]:
    """Yield the bounded-worker flow in a scratch workspace, or else the playbook's own list of calls."""
    saved = SavedValues(session.endpoint.on_secret)
    root = folder / expand_path(settings.root) if settings.root else None
    if settings.profile and settings.verify:
        with scratch_workspace.create(session, root or folder, settings.profile, settings.timeout) as workspace:
            expected = bounded_worker.expected_calls(workspace, settings.verify)
            yield Flow(expected, saved, settings.timeout, bounded_worker.REQUIRED_FIELDS)
        return
    if root and not root.is_dir():
        raise RollproofError("BAD_PLAYBOOK", f"e2e.root: {root} is not a folder.")
    with tempfile.TemporaryDirectory(prefix="rollproof-e2e-", dir=root, ignore_cleanup_errors=True) as scratch:
        saved.set(SCRATCH, str(Path(scratch).resolve()))
        yield Flow(calls.expected_calls(settings.calls, saved), saved, settings.timeout)


def _check_shown_tools(snapshot: Snapshot, shown_schemas: dict[str, object], needed: SchemaSettings) -> Item:
    tools = tuple({"name": name, "inputSchema": schema} for name, schema in shown_schemas.items())
    item = _check_tools("shown", snapshot.model_copy(update={"tools": tools}), needed, "The host showed the model")
    if item.verdict is Verdict.FAIL:
        return item.model_copy(update={"summary": f"{item.summary} `rollproof compat` shows the cause."})
    return item


def _check_tools(name: str, snapshot: Snapshot, needed: SchemaSettings, opening: str) -> Item:
    """Check that a snapshot has the tools and fields that the flow needs. `opening` starts the summary."""
    missing = schema_verdict.find_missing(snapshot, needed)
    if missing:
        return Item(name=name, verdict=Verdict.FAIL, code=E2E_FAILED, summary=f"{opening} no {', '.join(missing)}.")
    return Item(name=name, verdict=Verdict.PASS, code="PASSED", summary=f"{opening} everything that the flow needs.")
