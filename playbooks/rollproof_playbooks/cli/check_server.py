"""Run `schema`, `compat` and `e2e` on a server that flags name. They need no playbook, and leave no evidence."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.home import expand_path
from rollproof_evidence.model import Model
from rollproof_evidence.redaction import create_process_redactor, redact_text
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli import named_server
from rollproof_playbooks.cli.command import Answer, names
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.server_reports import ci_files, content, terminal
from rollproof_playbooks.cli.server_reports.content import ServerReport
from rollproof_playbooks.flags import ServerFlags
from rollproof_playbooks.mcp_schema import reading, schema_verdict
from rollproof_playbooks.mcp_schema.lint import findings as lint
from rollproof_playbooks.mcp_schema.lint.rules import load_rules
from rollproof_playbooks.mcp_schema.schema_verdict import Stage
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook.flows import E2eSettings
from rollproof_playbooks.playbook.servers import REAL_HOSTS, SchemaSettings, check_host_names
from rollproof_runtime import client, documents
from rollproof_runtime.client.errors import TimedOutError
from rollproof_runtime.yaml_file import YamlFile

_Names = Sequence[str] | None
_ModelT = TypeVar("_ModelT", bound=Model)
_SECONDS_BEFORE_A_NOTICE = 5


@dataclass(frozen=True)
class ReportFiles:
    markdown: str | None
    junit: str | None

    @contextmanager
    def also_for_errors(self, task: str) -> Iterator[None]:
        """Write the files if the server gives no result too, so that CI never shows an earlier run's."""
        for flag, path in vars(self).items():
            _refuse_missing_folder(flag, path)
        try:
            yield
        except RollproofError as error:
            summary = redact_text(error.message)
            self.write(
                ServerReport(
                    task, Item(name=task, verdict=error.verdict or Verdict.FAIL, code=error.code, summary=summary)
                )
            )
            raise

    def write(self, report: ServerReport) -> None:
        if self.markdown:
            expand_path(self.markdown).write_text(ci_files.render_markdown(report), encoding="utf-8")
        if self.junit:
            expand_path(self.junit).write_bytes(ci_files.render_junit(report))


def parse_settings(
    hosts: _Names, allow: _Names, require: _Names = None, allow_breaking: _Names = None, *, only_real: bool = False
) -> SchemaSettings:
    try:
        chosen_hosts = check_host_names(names(hosts), only_real=only_real)
    except ValueError as error:
        raise RollproofError("BAD_CALL", f"--hosts: {error}.") from error
    for waiver in names(allow):
        if waiver.partition(":")[0] not in load_rules():
            message = f"--allow: expected RULE or RULE:TOOL, found {waiver}. The rules are: {', '.join(load_rules())}."
            raise RollproofError("BAD_CALL", message)
    lists = {"require": names(require), "allowBreaking": names(allow_breaking), "allow": names(allow)}
    return SchemaSettings.model_validate(lists | {"hosts": chosen_hosts})


def check_schema(
    screen: Screen,
    server: ServerFlags,
    settings: SchemaSettings,
    files: ReportFiles,
    save: str | None,
    against: str | None,
) -> Answer:
    with files.also_for_errors("schema"):
        _refuse_missing_folder("save", save)
        saved = [Snapshot.from_file(expand_path(against))] if against is not None else []
        endpoint = named_server.parse_endpoint(server)
        snapshot = _take_snapshot(
            screen, endpoint, named_server.parse_timeout(server), for_every_client=bool(save or saved)
        )
        earlier = [surface.redacted(create_process_redactor()) for surface in saved]
        verdict, code, summary, details = schema_verdict.judge(snapshot, settings, earlier, Stage.ALONE)
    # A surface that failed against a saved surface must not replace that file.
    if save and (verdict is Verdict.PASS or not _is_same_file(save, against)):
        expand_path(save).write_bytes(snapshot.to_json())
    hosts = [host for host in settings.hosts or REAL_HOSTS if host in REAL_HOSTS]
    report = ServerReport(
        "schema",
        Item(name="schema", verdict=verdict, code=code, summary=summary),
        _describe_server(snapshot),
        content.predict_table(details.tools, hosts, details.findings),
        details.findings,
        findings_fail=True,
        changes=details.changes,
        undeclared=schema_verdict.list_undeclared(details.changes, settings),
    )
    return _conclude(screen, report, files) | details.model_dump(mode="json")


def check_compat(screen: Screen, server: ServerFlags, settings: SchemaSettings, files: ReportFiles) -> Answer:
    with files.also_for_errors("compat"):
        endpoint = named_server.parse_endpoint(server)
        timeout = named_server.parse_timeout(server)
        snapshot = _take_snapshot(screen, endpoint, timeout, for_every_client=True)
        from rollproof_playbooks.e2e import compat  # The MCP SDK is imported while the server starts.

        hosts = settings.hosts or REAL_HOSTS
        observed = compat.CompatRun(endpoint, snapshot, os.environ, timeout).check_hosts(hosts)
    findings = lint.lint(snapshot, settings.model_copy(update={"hosts": hosts}))
    reports = {host: _redact(report) for host, report in compat.excuse(observed, findings).items()}
    alterations = {
        host: [f"{name}: {'; '.join(tool.changes)}" for name, tool in report.tools.items() if tool.changes]
        for host, report in reports.items()
    }
    report = ServerReport(
        "compat",
        compat.combine(reports, needs_all=bool(settings.hosts)),
        _describe_server(snapshot),
        content.build_observed_table(reports),
        [finding for finding in findings if finding.hosts or finding.level == "error"],
        items=[
            Item(
                name=f"{host:8} {found.version or '':8}",
                verdict=found.verdict,
                code=found.code,
                summary=found.summary,
            )
            for host, found in reports.items()
        ],
        alterations={host: lines for host, lines in alterations.items() if lines},
    )
    return _conclude(screen, report, files) | {
        "hosts": {host: found.model_dump(mode="json") for host, found in reports.items()},
        "findings": [finding.model_dump(mode="json") for finding in findings],
    }


def run_flow(screen: Screen, server: ServerFlags, flow: str, host: str | None, files: ReportFiles) -> Answer:
    with files.also_for_errors("e2e"):
        settings = _load_flow(expand_path(flow), host)
        if server.timeout:
            settings = settings.model_copy(update={"timeout": named_server.parse_timeout(server)})
        with client.connect(named_server.parse_endpoint(server), settings.timeout) as session:
            from rollproof_playbooks.e2e import driver

            verdict, code, summary, details = driver.drive(settings, session, Path.cwd(), os.environ, lambda *_: None)
    details = _redact(details)
    result = _redact(Item(name="e2e", verdict=verdict, code=code, summary=summary))
    report = ServerReport("e2e", result, redact_text(f"{session.name} {session.version}"), items=details.expectations)
    return _conclude(screen, report, files) | details.model_dump(mode="json")


def _load_flow(path: Path, host: str | None) -> E2eSettings:
    file = YamlFile(documents.read(path, "BAD_FLOW"), path, "BAD_FLOW", None)
    data = file.data
    if isinstance(data, dict) and list(data) == ["e2e"]:  # The mapping was copied from a playbook with its key.
        file.lines.update({location[1:]: line for location, line in list(file.lines.items()) if location})
        data = data["e2e"]
    if host is not None and host.strip() not in ("sdk", *REAL_HOSTS):
        raise RollproofError("BAD_CALL", f"--host: expected one of sdk, {', '.join(REAL_HOSTS)}.")
    if host is not None and isinstance(data, dict):
        data = data | {"host": host.strip()}
    return documents.validate(E2eSettings, data, [file], "BAD_FLOW")


def _take_snapshot(
    screen: Screen, endpoint: client.Endpoint, timeout: float, *, for_every_client: bool = False
) -> Snapshot:
    notice = partial(screen.say, f"The server has not answered yet. Waiting up to {timeout:g} s.")
    timer = threading.Timer(_SECONDS_BEFORE_A_NOTICE, notice)
    timer.start()
    try:
        snapshot = reading.take_snapshot(partial(client.connect, endpoint, timeout))
        if for_every_client:
            snapshot = reading.add_conditional_tools(snapshot, endpoint, timeout)
        return snapshot.redacted(create_process_redactor())
    except TimedOutError as error:
        advice = "" if endpoint.url else " Does the command serve MCP on stdio?"
        error.message += f"\nIt had {timeout:g} s; --timeout gives it more.{advice}"
        raise
    finally:
        timer.cancel()


def _conclude(screen: Screen, report: ServerReport, files: ReportFiles) -> Answer:
    terminal.show(screen, report)
    files.write(report)
    return {"verdict": report.result.verdict, "code": report.result.code, "summary": report.result.summary}


def _describe_server(snapshot: Snapshot) -> str:
    name = " ".join(filter(None, (snapshot.server_name, snapshot.server_version))) or "The server"
    return f"{name}, on protocol {snapshot.protocol}: {snapshot.describe()}"


def _redact(model: _ModelT) -> _ModelT:
    return model.model_validate(create_process_redactor().clean_json(model.model_dump(mode="json")))


def _refuse_missing_folder(flag: str, path: str | None) -> None:
    if path and (expand_path(path).is_dir() or not expand_path(path).parent.is_dir()):
        raise RollproofError("BAD_CALL", f"--{flag}: expected a file in a folder that exists, found {path}.")


def _is_same_file(path: str, other: str | None) -> bool:
    return other is not None and expand_path(path).resolve() == expand_path(other).resolve()
