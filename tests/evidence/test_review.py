from dataclasses import replace

import pytest

from rollproof_evidence import markdown, review
from rollproof_evidence.record import Basis
from rollproof_evidence.review import ExpectedRecord, ItemStatus, Proof
from rollproof_evidence.review_summary import ReviewSummary
from tests.support.records import DIGEST, HEAD, as_records, claim

pytestmark = pytest.mark.quick


def status_of(*claims, builds_on=()):
    return review.step_status(ExpectedRecord("check", HEAD, DIGEST, builds_on), as_records(*claims), rehearsal=False)


def judge(found, *criteria):
    return review.judge(
        HEAD.commit, {"check": found}, required=["check"], to_come=[], criteria=criteria, left_out=[], rehearsal=False
    )


@pytest.mark.parametrize(
    ("claims", "state"),
    [
        ([], "NOT_RUN"),
        ([claim()], "PASS"),
        ([claim(), claim(verdict="FAIL")], "FAIL"),
        ([claim(subject=HEAD.model_copy(update={"commit": "e" * 40}))], "STALE"),
        ([claim(subject=HEAD.model_copy(update={"base": "e" * 40}))], "STALE"),
        ([claim(definition_digest="e" * 64)], "STALE"),
        ([claim(), claim("port")], "STALE"),
        ([claim(basis=Basis.REHEARSAL)], "UNKNOWN"),
        ([claim(basis=Basis.IMPORTED)], "UNKNOWN"),
        ([claim(), claim(verdict="UNKNOWN", code="INTENT")], "UNKNOWN"),
    ],
)
def test_only_the_newest_record_of_this_very_head_counts(claims, state):
    found = status_of(*claims, builds_on=("port",))
    assert found.state == state
    assert (judge(found).verdict == "PASS") == (state == "PASS")


def test_an_earlier_failure_on_the_same_head_stays_visible():
    assert judge(status_of(claim(verdict="FAIL"), claim())).required[0].earlier_failures == ("000001-check.json",)


@pytest.mark.parametrize(
    ("proofs", "state"),
    [
        ([], "UNKNOWN"),
        ([Proof("check", "checks", "unit")], "PASS"),
        ([Proof("check", "checks", "other")], "UNKNOWN"),
        ([Proof("check"), Proof("witness")], "UNKNOWN"),
    ],
)
def test_a_criterion_needs_all_its_evidence(proofs, state):
    passed = replace(status_of(claim()), items={"unit": ItemStatus("PASS", "Fine.")})
    found = judge(passed, ("It works.", proofs))
    assert found.criteria[0].verdict == state
    assert found.verdict == state


def summary(found, digest):
    known = {"subject": HEAD, "merged": None, "signer": "5", "trusted": True, "digest": digest, "missing": ()}
    said = {"verdict": found.verdict, "state": found.state, "headline": "", "steps": found.required, "review": found}
    return ReviewSummary(name="feature", **known, **said)


def test_the_body_keeps_one_section():
    found = judge(status_of(claim(summary="<!-- rollproof:end -->")))
    once = markdown.update_section("My own words.", summary(found, "1" * 64))
    twice = markdown.update_section(once + "\nMore of them.", summary(found, "2" * 64))
    assert twice == once.replace("1" * 64, "2" * 64) + "\nMore of them."


def test_the_section_fits_a_pull_requests_body():
    found = judge(status_of(claim()), *[("<>" * 500, [])] * 500)
    assert len(markdown.render(summary(found, None))) < 40_000
