"""A review as the section of a pull request's body that Rollproof keeps current."""

import re

from rollproof_evidence.review import Finding, Review

_BEGIN, _END = "<!-- rollproof:begin -->", "<!-- rollproof:end -->"


def with_section(body: str, review: Review, digest: str | None) -> str:
    """`body` with our section replaced or added. Everything else in it is kept."""
    section = "\n".join([_BEGIN, *_lines(review, digest), _END])
    before, begun, rest = body.partition(_BEGIN)
    if begun and _END in rest:
        return before + section + rest.partition(_END)[2]
    return f"{body.rstrip()}\n\n{section}".lstrip()


def _lines(review: Review, digest: str | None) -> list[str]:
    lines = [
        f"### Rollproof{' rehearsal' if review.rehearsal else ''}: {review.verdict}",
        "",
        f"Head `{review.head}`. Evidence digest `{digest}`.",
        "",
        "| | Verdict | Evidence |",
        "|---|---|---|",
        *(_row(finding) for finding in (*review.required, *review.criteria)),
    ]
    if review.left_out:
        lines += ["", "Left out or relaxed: " + _text("; ".join(review.left_out))]
    return lines


def _row(finding: Finding) -> str:
    return f"| {_text(finding.text)} | {finding.verdict} | {_text(finding.reason)} |"


def _text(text: str) -> str:
    """Character references are text to Markdown, to HTML and to a table's cell splitting."""
    return re.sub(r"[^\w ,.]|_", lambda match: f"&#{ord(match[0])};", " ".join(text.split()))
