"""A dossier as Markdown, and as the section of a pull request's body that Rollproof keeps current."""

import re
from collections.abc import Iterator, Sequence

from rollproof_evidence.review import Finding
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_evidence.text import plain_text, truncate
from rollproof_evidence.verification import Verification

_BEGIN_MARKER, _END_MARKER = "<!-- rollproof:begin -->", "<!-- rollproof:end -->"
_MAX_TABLE_LENGTH = 15_000  # GitHub takes a body of 65,536 characters.


def with_section(body: str, summary: ReviewSummary) -> str:
    """`body` with our section replaced or added. Everything else in it is kept."""
    section = f"{_BEGIN_MARKER}\n{render(summary)}{_END_MARKER}"
    before, begun, rest = body.rpartition(_BEGIN_MARKER)
    if begun and _END_MARKER in rest:
        return before + section + rest.partition(_END_MARKER)[2]
    return f"{body.rstrip()}\n\n{section}".lstrip()


def render(summary: ReviewSummary) -> str:
    review = summary.review
    lines = [
        f"### Rollproof{' rehearsal' if review.rehearsal else ''}: {summary.state}",
        "",
        _escape_text(summary.headline),
        "",
        f"- Head: {_format_identifier(review.head)}",
        f"- Evidence digest: {_format_identifier(summary.digest)}",
        f"- Signer: {_format_identifier(summary.signer)}",
        *([f"- Left out or relaxed: {_escape_text('; '.join(review.left_out), 1000)}"] if review.left_out else []),
        *_render_table("Step", summary.steps),
        *_render_table("Criterion", review.criteria),
    ]
    return "\n".join(lines) + "\n"


def render_refusal(verification: Verification) -> str:
    return f"### Rollproof: {verification.verdict}\n\nThis evidence does not verify. {_escape_text(verification.summary)}\n"


def _render_table(title: str, findings: Sequence[Finding]) -> Iterator[str]:
    if findings:
        yield from ("", f"| {title} | Verdict | Evidence |", "|---|---|---|")
    room = _MAX_TABLE_LENGTH
    for index, finding in enumerate(findings):
        earlier = " It failed earlier on this head." if finding.earlier_failures else ""
        row = f"| {_escape_text(finding.text)} | {finding.verdict.word} | {_escape_text(finding.reason)}{earlier} |"
        if (room := room - len(row)) < 0:
            yield f"| {len(findings) - index} more | | They count for the verdict, and are in the report. |"
            return
        yield row


def _format_identifier(identifier: str | None) -> str:
    return f"`{identifier}`" if identifier and identifier.isalnum() else "none"


def _escape_text(text: str, length: int = 300) -> str:
    """Character references are text to Markdown, to HTML and to a table's cell splitting.

    GitHub finds mentions, references, links and emoji after it has decoded them, so a word joiner breaks those.
    """
    words = re.sub(r"(?i)([@#:]|www|gh-)(?=\S)", "\\1\u2060", truncate(" ".join(plain_text(text).split()), length))
    return re.sub(r"[^\w ,.:;'()/-]|_", lambda match: f"&#{ord(match[0])};", words)
