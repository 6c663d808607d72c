"""Run the flow that a playbook's `e2e` describes against a connected server, and judge it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from rollproof_evidence.home import expand_path
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import observation, served_revision
from rollproof_playbooks.deploy.target import ObservedTarget
from rollproof_playbooks.details import E2eDetails
from rollproof_playbooks.e2e import bounded_worker, calls, real_host, scratch_workspace
from rollproof_playbooks.e2e.flow import E2E_FAILED, Flow, run_with_sdk
from rollproof_playbooks.mcp_schema import schema_verdict
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Item, Outcome, combine_items
from rollproof_playbooks.playbook.servers import E2eSettings, SchemaSettings
from rollproof_runtime.client import Endpoint, Session


def drive_deployed(
    settings: E2eSettings, target: ObservedTarget, commit: str, checkout: Path, commands: CommandRunner
) -> Outcome:
    """Run the flow against an environment's server, which must serve `commit` before and after."""
    with served_revision.require_serving(target, commit), observation.connect(target, settings.timeout) as session:
        return drive(settings, session, observation.get_endpoint(target), checkout, commands)


def drive(
    settings: E2eSettings, session: Session, endpoint: Endpoint, checkout: Path, commands: CommandRunner
) -> Outcome:
    """Check that the server advertises what the flow needs, let the host make the flow's calls, and judge them."""
    snapshot = Snapshot.from_session(session)
    is_real_host = settings.host != "sdk"
    host_version = None if is_real_host else version("mcp")
    shown_schemas = None
    with _create_flow(settings, session, checkout) as flow:
        needed = SchemaSettings(require=flow.required_paths())
        advertised = _check_tools("advertised", snapshot, needed, "The server advertises")
        items = [advertised]
        if advertised.verdict is Verdict.PASS:
            if is_real_host:
                host_run = real_host.run_with_host(flow, settings, endpoint, commands)
                host_version = host_run.version
                shown_schemas = host_run.shown_schemas
            else:
                try:
                    run_with_sdk(flow, session)
                finally:
                    commands.store_blob("traffic.jsonl", session.traffic())
            if shown_schemas is not None:
                items.append(_check_shown_tools(snapshot, shown_schemas, needed))
            items += flow.items()
    details = E2eDetails(
        host=settings.host,
        host_version=host_version,
        real_host=is_real_host,
        model=settings.model if is_real_host else None,
        server_version=session.version,
        advertised=tuple(tool["name"] for tool in snapshot.tools),
        shown_to_model=None if shown_schemas is None else tuple(sorted(shown_schemas)),
        expectations=tuple(items),
    )
    verdict, code, summary = combine_items(items, "expectations", "E2E_PASSED")
    host = f"{settings.host}, with a {settings.model} model" if is_real_host else "the SDK's client"
    return Outcome(verdict, code, f"{summary} The host was {host}.", details)


@contextmanager
def _create_flow(settings: E2eSettings, session: Session, checkout: Path) -> Iterator[Flow]:
    """Yield the bounded-worker flow in a scratch workspace, or else the playbook's own list of calls."""
    if settings.profile and settings.verify:
        parent = checkout / expand_path(settings.root or ".")
        with scratch_workspace.create(session, parent, settings.profile, settings.timeout) as workspace:
            expected = bounded_worker.expected_calls(workspace, settings.verify)
            yield Flow(expected, settings.timeout, bounded_worker.REQUIRED_FIELDS)
    else:
        yield Flow(calls.expected_calls(settings.calls), settings.timeout)


def _check_shown_tools(snapshot: Snapshot, shown_schemas: dict[str, object], needed: SchemaSettings) -> Item:
    tools = tuple({"name": name, "inputSchema": schema} for name, schema in shown_schemas.items())
    return _check_tools("shown", snapshot.model_copy(update={"tools": tools}), needed, "The host showed the model")


def _check_tools(name: str, snapshot: Snapshot, needed: SchemaSettings, opening: str) -> Item:
    """Check that a snapshot has the tools and fields that the flow needs. `opening` starts the summary."""
    missing = schema_verdict.find_missing(snapshot, needed)
    if missing:
        return Item(name=name, verdict=Verdict.FAIL, code=E2E_FAILED, summary=f"{opening} no {', '.join(missing)}.")
    return Item(name=name, verdict=Verdict.PASS, code="PASSED", summary=f"{opening} everything that the flow needs.")
