"""Judge the head's private server: its surface against the base's, then the real hosts, then the flow."""

from collections.abc import Sequence

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import observation, surfaces
from rollproof_playbooks.details import E2eDetails, PreviewDetails
from rollproof_playbooks.e2e import compat, driver
from rollproof_playbooks.mcp_schema import schema_verdict
from rollproof_playbooks.mcp_schema.lint import findings as lint
from rollproof_playbooks.mcp_schema.schema_verdict import Stage
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Item, Outcome, combine_items
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.playbook.servers import SchemaSettings
from rollproof_playbooks.preview.private_server import PrivateServer
from rollproof_playbooks.surface_details import HostReport


def examine_head(
    playbook: Playbook, earlier: Sequence[Snapshot], remark: str, commands: CommandRunner, server: PrivateServer
) -> Outcome:
    assert playbook.preview
    blob = commands.store_blob(surfaces.BLOB_NAME, server.take_snapshot().to_json(), keep_names=True)
    # Every surface is compared as it is stored, so that the same text is redacted in all of them.
    snapshot = Snapshot.from_file(commands.store.path(blob))
    settings = playbook.surface or SchemaSettings()
    surface = schema_verdict.judge(snapshot, settings, earlier, Stage.BEFORE_MERGE)
    for line in schema_verdict.explain_failure(surface.details, settings):
        commands.progress.notify(f"  {line}")
    parts = [
        Item(name="schema", verdict=surface.verdict, code=surface.code, summary=f"{surface.summary} {remark}".strip())
    ]
    hosts: dict[str, HostReport] = {}
    flow: E2eDetails | None = None
    if playbook.preview.hosts and surface.verdict is Verdict.PASS:
        endpoint = observation.get_endpoint(server.target)
        run = compat.CompatRun(endpoint, snapshot, commands.environment, playbook.preview.start_timeout)
        findings = lint.lint(snapshot, settings.model_copy(update={"hosts": ()}), earlier)
        hosts = compat.excuse(run.check_hosts(playbook.preview.hosts), findings)
        parts.append(compat.combine(hosts, needs_all=True))
    if playbook.e2e and all(part.verdict is Verdict.PASS for part in parts):
        try:
            with server.connect(timeout=playbook.e2e.timeout) as session:
                folder = server.checkout / playbook.cwd
                result = driver.drive(playbook.e2e, session, folder, commands.environment, commands.store_blob)
        except RollproofError as error:
            if error.verdict is None:
                raise
            parts.append(Item(name="e2e", verdict=error.verdict, code=error.code, summary=error.message))
        else:
            flow = result.details
            parts.append(Item(name="e2e", verdict=result.verdict, code=result.code, summary=result.summary))
    details = PreviewDetails(**dict(surface.details), parts=tuple(parts), hosts=hosts, e2e=flow)
    verdict, code, summary = combine_items(parts, "parts", "PREVIEWED")
    if verdict is Verdict.PASS:
        summary = " ".join(part.summary for part in parts)
    return Outcome(verdict, code, summary, details)
