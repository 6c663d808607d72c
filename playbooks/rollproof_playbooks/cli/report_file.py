"""Write a report file. Its extension chooses the format: .json, .md, or else HTML.

Evidence that cannot be used also gets a report, which says so. Otherwise an earlier report would stay in its place.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rollproof_evidence import durable, markdown
from rollproof_evidence.errors import NEWER_FORMAT, RollproofError
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_evidence.verdict import Verdict
from rollproof_evidence.verification import OpenedEvidence, Verification
from rollproof_playbooks import codes
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.rollout.report import review_page

_REFUSAL_VERDICTS = {"BAD_ARCHIVE": Verdict.FAIL, codes.BAD_EVIDENCE: Verdict.FAIL, NEWER_FORMAT: Verdict.UNKNOWN}


def write_report(path: Path, summary: ReviewSummary | None, evidence: OpenedEvidence, answer: Answer) -> None:
    """Write the report. With no summary, the evidence did not verify, and the report says only that."""
    if summary is None:
        _write_refusal(path, evidence.verification)
    else:
        _write(path, answer, lambda: markdown.render(summary), lambda: review_page.render(summary, evidence))


@contextmanager
def write_refusal_on_error(path: Path | None) -> Iterator[None]:
    try:
        yield
    except RollproofError as error:
        if path and error.code in _REFUSAL_VERDICTS:
            verdict = _REFUSAL_VERDICTS[error.code]
            _write_refusal(path, Verification(verdict=verdict, code=error.code, summary=error.message))
        raise


def _write_refusal(path: Path, result: Verification) -> None:
    _write(
        path, result.model_dump(), lambda: markdown.render_refusal(result), lambda: review_page.render_refusal(result)
    )


def _write(path: Path, answer: Answer, render_markdown: Callable[[], str], render_html: Callable[[], str]) -> None:
    extension = path.suffix.lower()
    if extension == ".json":
        text = json.dumps(answer, indent=2) + "\n"
    elif extension == ".md":
        text = render_markdown()
    else:
        text = render_html()
    with durable.open_replacement(path) as file:
        file.write(text.encode())
