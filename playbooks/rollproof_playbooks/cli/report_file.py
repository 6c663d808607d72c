"""A report as a file, in the form that its name asks for.

Evidence that does not verify gets a report too, so that no earlier one is left in its place.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rollproof_evidence import durable, markdown
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_evidence.verdict import Verdict
from rollproof_evidence.verification import OpenedEvidence, Verification
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.rollout.report import review_page


def report(path: Path, summary: ReviewSummary | None, found: OpenedEvidence, answer: Answer) -> None:
    if summary is None:
        return _refusal(path, found.verification)
    return _write(path, answer, lambda: markdown.render(summary), lambda: review_page.render(summary, found))


@contextmanager
def refusing_in(path: Path | None) -> Iterator[None]:
    try:
        yield
    except RollproofError as error:
        if path and error.code in ("BAD_ARCHIVE", "BAD_EVIDENCE"):
            _refusal(path, Verification(verdict=Verdict.FAIL, code=error.code, summary=error.message))
        raise


def _refusal(path: Path, found: Verification) -> None:
    _write(path, found.model_dump(), lambda: markdown.render_refusal(found), lambda: review_page.render_refusal(found))


def _write(path: Path, answer: Answer, as_markdown: Callable[[], str], as_page: Callable[[], str]) -> None:
    forms = {".json": lambda: json.dumps(answer, indent=2) + "\n", ".md": as_markdown}
    text = forms.get(path.suffix.lower(), as_page)()
    with durable.replacing(path) as file:
        file.write(text.encode())
