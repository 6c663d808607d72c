"""Render the page on which a reviewer decides.

A step has a section on the page if there is a template named after it in `templates/sections/`.
"""

from dataclasses import dataclass

from jinja2 import PackageLoader

from rollproof_evidence.record import Blob, Record
from rollproof_evidence.report import page
from rollproof_evidence.review import StepState
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_evidence.verification import OpenedEvidence, Verification
from rollproof_playbooks.details import Details, read_details
from rollproof_playbooks.rollout.report.excerpts import Excerpts

_MAX_RECORDS = 200
_MAX_EARLIER_FAILURES = 5
_TEMPLATES = PackageLoader("rollproof_playbooks.rollout.report")


@dataclass(frozen=True)
class _RecordedStep:
    """A step with the record that counts for it."""

    name: str
    """The step, with its environment if it has a named one."""
    state: StepState
    record: Record

    @property
    def details(self) -> Details | None:
        return read_details(self.record)

    def blob(self, name: str) -> Blob | None:
        return next((blob for blob in self.record.blobs if blob.name == name), None)


def render(summary: ReviewSummary, evidence: OpenedEvidence) -> str:
    assert evidence.chain
    records = {record.file_name: record for record in evidence.chain.records}
    shown = set(list(records)[-_MAX_RECORDS:])
    for finding in (*summary.steps, *summary.review.criteria):
        shown.update(finding.records, finding.earlier_failures[-_MAX_EARLIER_FAILURES:])
    recorded_steps = {
        step.text: _RecordedStep(step.text, step.verdict, records[step.records[0]])
        for step in summary.steps
        if step.records
    }
    return page.render(
        "rollout.html",
        _TEMPLATES,
        summary=summary,
        verification=evidence.verification,
        steps=recorded_steps,
        records=records,
        entries=[entry for entry in reversed(evidence.chain.entries) if entry.record.file_name in shown],
        excerpts=Excerpts(evidence.reader),
    )


def render_refusal(verification: Verification) -> str:
    """Render the page for evidence that cannot be used. It shows none of that evidence's content."""
    return page.render("refusal.html", _TEMPLATES, verification=verification)
