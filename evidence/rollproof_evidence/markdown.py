"""Render a review summary as Markdown, and keep that summary up to date in a pull request's body."""

import re
from collections.abc import Iterator, Sequence

from rollproof_evidence.errors import NEWER_FORMAT
from rollproof_evidence.review import Finding
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_evidence.text import plain_text, truncate
from rollproof_evidence.verification import Verification

_BEGIN_MARKER = "<!-- rollproof:begin -->"
_END_MARKER = "<!-- rollproof:end -->"
_MAX_TABLE_LENGTH = 15_000  # GitHub limits a body to 65,536 characters.


def update_section(body: str, summary: ReviewSummary) -> str:
    """Return `body` with Rollproof's section replaced or added. The rest of the body is kept."""
    section = f"{_BEGIN_MARKER}\n{render(summary)}{_END_MARKER}"
    before, begin_marker, rest = body.rpartition(_BEGIN_MARKER)
    _, end_marker, after = rest.partition(_END_MARKER)
    if begin_marker and end_marker:
        return before + section + after
    return f"{body.rstrip()}\n\n{section}".lstrip()


def render(summary: ReviewSummary) -> str:
    review = summary.review
    lines = [
        f"### Rollproof{' rehearsal' if review.rehearsal else ''}: {summary.state}",
        "",
        escape_text(summary.headline),
        "",
        f"- Head: {_format_identifier(review.head)}",
        f"- Evidence digest: {_format_identifier(summary.digest)}",
        f"- Signer: {_format_identifier(summary.signer)}",
    ]
    if review.left_out:
        lines.append(f"- Left out or relaxed: {escape_text('; '.join(review.left_out), 1000)}")
    lines += _render_table("Step", summary.steps)
    lines += _render_table("Criterion", review.criteria)
    return "\n".join(lines) + "\n"


def render_refusal(verification: Verification) -> str:
    """Return the text that takes the summary's place when the evidence does not verify."""
    reason = escape_text(verification.summary)
    problem = "cannot be read" if verification.code == NEWER_FORMAT else "does not verify"
    return f"### Rollproof: {verification.verdict}\n\nThis evidence {problem}. {reason}\n"


def _render_table(title: str, findings: Sequence[Finding]) -> Iterator[str]:
    if findings:
        yield from ("", f"| {title} | Verdict | Evidence |", "|---|---|---|")
    room = _MAX_TABLE_LENGTH
    for index, finding in enumerate(findings):
        earlier = " It failed earlier on this head." if finding.earlier_failures else ""
        row = f"| {escape_text(finding.text)} | {finding.verdict.word} | {escape_text(finding.reason)}{earlier} |"
        room -= len(row)
        if room < 0:
            yield f"| {len(findings) - index} more | | They count for the verdict, and are in the report. |"
            return
        yield row


def _format_identifier(identifier: str | None) -> str:
    return f"`{identifier}`" if identifier and identifier.isalnum() else "none"


def escape_text(text: str, max_length: int = 300) -> str:
    """Return untrusted text as one line that GitHub shows literally.

    Special characters become character references, which have no meaning to Markdown, HTML or a table's cells.
    GitHub finds mentions, references, links and emoji after it has decoded those, so a word joiner breaks them up.
    """
    line = truncate(" ".join(plain_text(text).split()), max_length)
    words = re.sub(r"(?i)([@#:]|www|gh-)(?=\S)", "\\1\u2060", line)
    return re.sub(r"[^\w ,.:;'()/-]|_", lambda match: f"&#{ord(match[0])};", words)
