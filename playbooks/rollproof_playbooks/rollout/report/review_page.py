"""The page on which a reviewer decides."""

from jinja2 import PackageLoader, TemplateRuntimeError

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.report import page
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_evidence.verification import OpenedEvidence, Verification
from rollproof_playbooks.rollout.report.excerpts import Excerpts

_MOST_RECORDS = 200
_TEMPLATES = PackageLoader("rollproof_playbooks.rollout.report")


def render(summary: ReviewSummary, found: OpenedEvidence) -> str:
    assert found.chain
    records = {record.file_name: record for record in found.chain.records}
    findings = (*summary.steps, *summary.review.criteria)
    named = {name for each in findings for name in (*each.records, *each.earlier_failures[-5:])}
    shown = named | set(list(records)[-_MOST_RECORDS:])
    try:
        return page.render(
            "rollout.html",
            _TEMPLATES,
            summary=summary,
            verification=found.verification,
            current={step.text: records[step.records[0]] for step in summary.steps if step.records},
            states={step.text: step.verdict for step in summary.steps},
            records=records,
            entries=[entry for entry in reversed(found.chain.entries) if entry.record.file_name in shown],
            excerpts=Excerpts(found.reader),
        )
    except (TemplateRuntimeError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise RollproofError("BAD_EVIDENCE", f"A record's details are not as Rollproof writes them: {error}") from error


def render_refusal(verification: Verification) -> str:
    """Evidence that does not verify says nothing, so the page shows none of it."""
    return page.render("refusal.html", _TEMPLATES, verification=verification)
