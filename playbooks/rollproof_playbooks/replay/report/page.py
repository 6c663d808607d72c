"""Writing a report as one self-contained HTML page."""

from pathlib import Path

from jinja2 import PackageLoader

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.report import page
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.replay.report.summary import ARM_COLUMNS, PAIR_COLUMNS, ReplayReport

_VERDICT_ORDER = (Verdict.UNKNOWN, Verdict.FAIL, Verdict.PASS)


def write_page(report: ReplayReport, target: Path) -> None:
    if target.suffix.lower() == ".json":  # The page could overwrite the plan or the manifest.
        raise RollproofError("BAD_CALL", "--out is for the HTML page. For JSON, use --json.")
    trials = sorted(report.trials, key=lambda row: _VERDICT_ORDER.index(row.verdict))
    html = page.render(
        "replay.html",
        PackageLoader(str(__package__)),
        report=report,
        trials=trials,
        columns=ARM_COLUMNS,
        pair_columns=PAIR_COLUMNS,
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    with durable.open_replacement(target) as file:
        file.write(html.encode())
