"""The rules that turn records into a rollout's status. Each row is a history, and the states that must follow."""

import pytest

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Basis, Subject
from rollproof_playbooks.details import (
    ApproveDetails,
    AttestDetails,
    BaselineMarker,
    CheckDetails,
    MergeDetails,
    PortDetails,
    PrDetails,
)
from rollproof_playbooks.forges.interface import ApprovingReview, Reviews
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.rollout import forge_reviews, history, requirements
from rollproof_playbooks.rollout.status_rules import compute_status
from tests.support.records import DIGEST, HEAD, as_records, claim

pytestmark = pytest.mark.quick


SOURCE = "5" * 40
OTHER_HEAD = Subject(commit="e" * 40, tree="f" * 40, base=HEAD.base)
MERGED = Subject(commit="1" * 40, tree=HEAD.tree, base=HEAD.base)
MERGED_WITH_OTHER_TREE = Subject(commit="1" * 40, tree="2" * 40, base=HEAD.base)
RUNTIME = {"start": "serve {port}", "url": "http://127.0.0.1:8765/mcp"}
ATTESTED_TEXT = "It reads well."


def playbook(**keys):
    usual = {
        "version": 1,
        "name": "feature",
        "upstream": {"remote": "upstream"},
        "change": {"source": "change"},
        "checks": {"unit": "true"},
        "forge": {"kind": "local"},
        "runtime": RUNTIME,
    }
    return Playbook.model_validate(usual | keys)


def ran(step, verdict="PASS", details=None, **fields):
    """Describe a record. Its definition digest is filled in from the playbook that it is judged with."""
    return {"step": step, "verdict": verdict, "details": details.model_dump(mode="json") if details else {}, **fields}


def merged(subject=MERGED, approved=True):
    definitions = {step: requirements.definition_digest(playbook(), step) for step in history.NEVER_WAIVED}
    details = MergeDetails(
        merged_commit=subject.commit,
        merged_head=HEAD.commit,
        same_tree=subject.tree == HEAD.tree,
        approved=approved,
        source_moved=False,
        definitions=definitions,
    )
    return ran("merge", details=details, subject=subject)


def attested(verdict):
    details = AttestDetails(criterion=ATTESTED_TEXT, attester="Tester", note=None)
    return ran("attest", verdict, details, definition_digest=requirements.digest(ATTESTED_TEXT))


def status_of(steps, *, recorded_with=None, judged_with=None, source=SOURCE, rehearsal=False):
    recorded_with = recorded_with or playbook()
    claims = [
        claim(**{"definition_digest": requirements.definition_digest(recorded_with, step["step"])} | step)
        for step in steps
    ]
    required = requirements.from_playbook(judged_with or recorded_with, source, rehearsal=rehearsal)
    return compute_status(required, as_records(*claims))


def states(status, names):
    return {name: status.steps[name].state if name in status.steps else None for name in names}


PORT = ran("port", details=PortDetails(base=HEAD.base, source=SOURCE, worktree="port"))
PROVED = [PORT, ran("check"), ran("pr"), ran("ci")]
READY = [*PROVED, ran("review"), ran("ready")]
APPROVED = [*READY, ran("approve")]
RELOADED = [*APPROVED, merged(), ran("reload", subject=MERGED)]
BASELINE = ran("schema", details=BaselineMarker(before_reload=True), subject=MERGED)

HISTORIES = {
    "nothing has run": ([], "port", {"port": "NOT_RUN", "approve": "NOT_RUN"}),
    "a failed port has no head": ([ran("port", "FAIL"), ran("check")], "port", {"port": "FAIL", "check": "STALE"}),
    "a new head voids what was proved": (
        [*APPROVED, PORT | {"subject": OTHER_HEAD}],
        "check",
        {"port": "PASS", "check": "STALE", "ci": "STALE", "approve": "STALE"},
    ),
    "a moved upstream voids the port": (
        [*APPROVED, ran("merge", "FAIL", code="UPSTREAM_MOVED")],
        "port",
        {"port": "STALE", "check": "STALE", "approve": "STALE"},
    ),
    "a conflicted pull request voids the port": (
        [*PROVED, ran("ci", "FAIL", code="PR_CONFLICTED")],
        "port",
        {"port": "STALE"},
    ),
    "a port after upstream moved counts": (
        [*APPROVED, ran("merge", "FAIL", code="UPSTREAM_MOVED"), PORT],
        "review",
        {"port": "PASS", "check": "PASS"},
    ),
    "an intent alone is unknown": ([PORT, ran("check"), ran("pr", "UNKNOWN", code="INTENT")], "pr", {"pr": "UNKNOWN"}),
    "a rehearsal's record proves nothing": ([PORT, ran("check", basis=Basis.REHEARSAL)], "check", {"check": "UNKNOWN"}),
    "a rerun check makes the review stale": ([*READY, ran("check")], "review", {"review": "STALE"}),
    "approval waits once all before it has passed": (READY, "approve", {"approve": "WAITING"}),
    "approval does not wait before that": (PROVED, "review", {"approve": "NOT_RUN"}),
    "an approval lets the merge run": (APPROVED, "merge", {"approve": "PASS", "merge": "NOT_RUN"}),
    "a failure voids the approval even if it passes again": (
        [*APPROVED, ran("check", "FAIL"), ran("check"), ran("review")],
        "approve",
        {"check": "PASS", "approve": "WAITING"},
    ),
    "an unknown result does not void the approval": (
        [*APPROVED, ran("ci", "UNKNOWN"), ran("ci"), ran("review")],
        "merge",
        {"approve": "PASS"},
    ),
    "a failure on another head does not void the approval": (
        [*APPROVED, ran("check", "FAIL", subject=OTHER_HEAD), ran("check"), ran("review")],
        "merge",
        {"approve": "PASS"},
    ),
    "a failed merge merges nothing": ([*APPROVED, ran("merge", "FAIL")], "merge", {"reload": "NOT_RUN"}),
    "a merge of the checked tree needs no recheck": ([*APPROVED, merged()], "reload", {"recheck": None}),
    "a merge of another tree needs a recheck": (
        [*APPROVED, merged(MERGED_WITH_OTHER_TREE)],
        "recheck",
        {"recheck": "NOT_RUN"},
    ),
    "a maintainer's merge replaces the review and the approval": (
        [*PROVED, merged(approved=False)],
        "reload",
        {"review": "NOT_RUN", "approve": "NOT_RUN"},
    ),
    "a maintainer's merge does not replace CI": (
        [PORT, ran("check"), ran("pr"), merged(approved=False)],
        "ci",
        {"ci": "NOT_RUN"},
    ),
    "after a merge the head is the one that was pushed": (
        [*APPROVED, PORT | {"subject": OTHER_HEAD}, ran("check", "FAIL", subject=OTHER_HEAD), merged()],
        "reload",
        {"port": "PASS", "check": "PASS"},
    ),
    "a reload of another commit is stale": ([*APPROVED, merged(), ran("reload")], "reload", {"reload": "STALE"}),
    "a baseline is not the schema's result": ([*RELOADED, BASELINE], "schema", {"schema": "NOT_RUN"}),
    "a second reload makes the schema stale": (
        [*RELOADED, ran("schema", subject=MERGED), ran("reload", subject=MERGED)],
        "schema",
        {"schema": "STALE"},
    ),
    "everything has passed": ([*RELOADED, ran("schema", subject=MERGED)], None, {"schema": "PASS"}),
}


@pytest.mark.parametrize(("steps", "next_step", "expected"), HISTORIES.values(), ids=HISTORIES)
def test_the_status_follows_from_the_records(steps, next_step, expected):
    status = status_of(steps)

    assert states(status, expected) == expected
    assert status.next_step() == next_step
    assert (status.verdict == "PASS") == (next_step is None)


@pytest.mark.parametrize(
    ("edit", "stale"),
    [
        ({"change": {"source": "change", "exclude": ["docs"]}}, ["port", "check", "pr", "ci", "review", "ready"]),
        ({"checks": {"unit": "make test"}}, ["check", "ci", "review", "ready"]),
        ({"forge": {"kind": "local", "requiredChecks": ["unit"]}}, ["pr", "ci", "review", "ready"]),
        ({"runtime": RUNTIME | {"probe": "cat revision"}}, ["review", "ready"]),
        ({"forge": {"kind": "local", "timeout": "1h"}}, []),
    ],
)
def test_an_edit_to_the_playbook_makes_only_the_steps_that_it_defines_stale(edit, stale):
    status = status_of(READY, judged_with=playbook(**edit))

    assert [step for step in status.steps if status.steps[step].state == "STALE"] == stale


@pytest.mark.parametrize(("source", "state"), [(SOURCE, "PASS"), ("6" * 40, "STALE"), (None, "STALE")])
def test_the_port_counts_only_for_the_source_that_was_ported(source, state):
    assert status_of(PROVED, source=source).steps["port"].state == state


def test_after_the_merge_neither_the_source_nor_the_playbook_reopens_a_step():
    status = status_of([*APPROVED, merged()], judged_with=playbook(checks={"unit": "make test"}), source=None)

    assert status.next_step() == "reload"


def test_a_check_that_was_out_of_date_at_the_merge_is_still_required():
    outdated_check = ran("check", definition_digest=DIGEST)

    status = status_of([PORT, outdated_check, ran("pr"), ran("ci"), merged(approved=False)])

    assert status.next_step() == "check"
    assert status.steps["check"].state == "STALE"


@pytest.mark.parametrize(
    ("keys", "rehearsal", "steps"),
    [
        ({"forge": None, "runtime": None}, False, "port check review"),
        ({"forge": None, "runtime": None}, True, "port check pr ci review ready approve merge"),
        ({}, False, "port check pr ci review ready approve merge reload schema"),
        ({"runtime": None, "schema": {"require": "a"}}, False, "port check pr ci review ready approve merge schema"),
        ({"runtime": RUNTIME | {"start": "serve"}}, True, "port check pr ci review ready approve merge"),
        (
            {"forge": {"kind": "local", "ciAfterReady": True}, "runtime": None},
            False,
            "port check pr ready ci review approve merge",
        ),
        (
            {"witnesses": {"new": {"run": "x", "failsWith": "x"}}, "e2e": {"calls": [{"tool": "a"}]}},
            False,
            "port check witness pr ci review ready approve merge reload schema e2e",
        ),
    ],
)
def test_the_playbook_decides_which_steps_there_are(keys, rehearsal, steps):
    status = status_of([], recorded_with=playbook(**keys), rehearsal=rehearsal)

    assert list(status.steps) == steps.split()


@pytest.mark.parametrize(
    ("steps", "step", "need"),
    [
        ([], "check", "port"),
        ([], "review", None),
        ([], "attest", "port"),
        ([PORT], "pr", "check"),
        (READY, "merge", "approve"),
        (APPROVED, "merge", None),
        ([*APPROVED, merged()], "schema", "reload"),
    ],
)
def test_a_step_needs_the_first_earlier_step_that_has_not_passed(steps, step, need):
    unmet = status_of(steps).first_unmet_need(step)

    assert (unmet.step if unmet else None) == need


@pytest.mark.parametrize(
    ("attestations", "state"),
    [
        ([], "UNKNOWN"),
        ([attested("PASS")], "PASS"),
        ([attested("PASS"), attested("FAIL")], "FAIL"),
        ([attested("PASS") | {"subject": OTHER_HEAD}], "STALE"),
    ],
)
def test_an_attested_criterion_needs_a_statement_about_this_head(attestations, state):
    with_criterion = playbook(criteria=[{"text": ATTESTED_TEXT, "attest": True}])

    review = status_of([*PROVED, *attestations], recorded_with=with_criterion).review()

    assert review.criteria[0].verdict == state


@pytest.mark.parametrize(("name", "state"), [("unit", "PASS"), ("lint", "FAIL"), ("types", "UNKNOWN")])
def test_a_criterion_takes_the_verdict_of_the_check_that_it_names(name, state):
    checks = dict.fromkeys(("unit", "lint", "types"), "true")
    results = (
        Item(name="unit", verdict="PASS", code="PASSED", summary=""),
        Item(name="lint", verdict="FAIL", code="CHECK_FAILED", summary=""),
    )
    steps = [PORT, ran("check", "FAIL", CheckDetails(setup=(), checks=results))]

    review = status_of(steps, recorded_with=playbook(checks=checks, criteria=[{"text": "x", "checks": name}])).review()

    assert review.criteria[0].verdict == state


@pytest.mark.parametrize(
    ("steps", "caveat"),
    [
        ([PORT, ran("witness", "FAIL")], "witness: it failed on this head"),
        ([PORT, attested("FAIL")], f"denied was removed: {ATTESTED_TEXT}"),
        ([ran("port", details=PortDetails(base="b", source=SOURCE, worktree="w", lfs_pointers=True))], "Git LFS"),
        ([*PROVED, merged(approved=False)], "no recorded approval"),
    ],
)
def test_the_review_lists_what_the_steps_do_not_show(steps, caveat):
    (listed,) = status_of(steps).caveats

    assert caveat in listed


def test_a_record_of_an_unknown_step_is_a_newer_format():
    records = as_records(claim("port"), claim("canary", "FAIL"))

    with pytest.raises(RollproofError, match="canary") as refusal:
        compute_status(requirements.from_playbook(playbook(), SOURCE, rehearsal=False), records)

    assert refusal.value.code == "NEWER_FORMAT"


def test_details_in_another_format_are_refused_and_not_ignored():
    with pytest.raises(RollproofError, match="source") as refusal:
        status_of([ran("port") | {"details": {"base": HEAD.base, "worktree": "port"}}])

    assert refusal.value.code == "BAD_EVIDENCE"


def approval_by_review(review_id, **fields):
    details = ApproveDetails(approver="reviewer", evidence_digest=None, self_approval=False, review_id=review_id)
    return claim("approve", details=details.model_dump(mode="json"), **fields)


def push(*earlier_reviews):
    details = PrDetails(number=1, url="", branch="b", draft=True, earlier_reviews=earlier_reviews)
    return claim("pr", details=details.model_dump(mode="json"))


@pytest.mark.parametrize(
    ("claims", "changes_requested_by", "counts"),
    [
        ([push()], (), True),
        ([push(7)], (), False),
        ([push()], ("objector",), False),
        ([approval_by_review(7)], (), True),
        ([approval_by_review(7, subject=OTHER_HEAD)], (), False),
        ([approval_by_review(7, definition_digest="0" * 64)], (), False),
    ],
)
def test_a_review_approves_only_the_head_and_playbook_that_it_was_given_for(claims, changes_requested_by, counts):
    reviews = Reviews((7,), (ApprovingReview(7, "reviewer"),), changes_requested_by)

    approval = forge_reviews.find_approval(reviews, as_records(*claims), HEAD, DIGEST)

    assert (approval is not None) == counts


@pytest.mark.parametrize(
    ("review_id", "reviews", "code"),
    [
        (7, Reviews(approvals=(ApprovingReview(7, "reviewer"),)), None),
        (7, Reviews(approvals=(ApprovingReview(8, "other"),)), "APPROVAL_WITHDRAWN"),
        (7, Reviews(), "APPROVAL_WITHDRAWN"),
        (None, Reviews(), None),
        (None, Reviews(changes_requested_by=("objector",)), "CHANGES_REQUESTED"),
    ],
)
def test_a_withdrawn_review_or_a_request_for_changes_blocks_the_merge(review_id, reviews, code):
    (approval,) = as_records(approval_by_review(review_id))

    blocker = forge_reviews.find_merge_blocker(reviews, approval)

    assert (blocker.code if blocker else None) == code
