"""The guard's rules as tables, with no git and no processes."""

import pytest

from rollproof_runtime.guard import policy
from rollproof_runtime.guard.acts import (
    Gated,
    GitChange,
    Handoff,
    HumanOnlyTask,
    PullRequestChange,
    TaskChange,
    Undecided,
    Write,
)
from rollproof_runtime.guard.policy import DELEGATE, HELPER, MAIN, SUBAGENT, ProtectedWrite
from rollproof_runtime.guard.settings import GuardSettings

pytestmark = pytest.mark.quick


READ_ONLY = GuardSettings(read_only=True)
SINGLE_AGENT = GuardSettings()
ROLES = [MAIN, SUBAGENT, DELEGATE, HELPER]

WRITE = Write("/repo/a.txt")
PROTECTED = ProtectedWrite(WRITE, policy.IN_WORKTREE)
PUSH = GitChange("git push")
APPROVE = HumanOnlyTask("rollproof approve")
UNDECIDED = Undecided("its target is computed")
MAY_BE_GATED = Undecided("gh's command is computed", may_be_gated=True)
CHANGES = [
    (WRITE, "READ_ONLY_FILE"),
    (PUSH, "READ_ONLY_GIT"),
    (PullRequestChange("gh pr edit"), "READ_ONLY_PR"),
    (TaskChange("rollproof run"), "READ_ONLY_TASK"),
    (Handoff("fixer"), "DELEGATION"),
]


def judge(*acts, settings=READ_ONLY, role=MAIN, protected=PROTECTED):
    return policy.judge_acts(list(acts), settings, role, protected)


@pytest.mark.parametrize(
    ("subagent", "environment", "role"),
    [
        (None, {}, MAIN),
        ("", {}, SUBAGENT),
        ("Explore", {}, SUBAGENT),
        ("dev-loop", {}, DELEGATE),
        ("plugin:dev-loop", {}, DELEGATE),
        ("dev-loop:other", {}, SUBAGENT),
        ("not-dev-loop", {}, SUBAGENT),
        ("fixer", {}, HELPER),
        ("plugin:fixer", {}, HELPER),
        (None, {"DEVLOOPS_RUN_ID": "run-1"}, DELEGATE),
        ("Explore", {"DEVLOOPS_RUN_ID": "run-1"}, DELEGATE),
        (None, {"DEVLOOPS_RUN_ID": " "}, MAIN),
        (None, {"ROLLPROOF_MARK": "agt_1"}, DELEGATE),
        (None, {"ROLLPROOF_MARK": "0a1b:agt_1:2c3d"}, DELEGATE),
        (None, {"ROLLPROOF_MARK": "0a1b"}, MAIN),
        (None, {"ROLLPROOF_MARK": "not_agt_1"}, MAIN),
    ],
)
def test_the_role_comes_from_the_agent_type_and_the_environment(subagent, environment, role):
    assert policy.determine_role(READ_ONLY, subagent, environment) == role


@pytest.mark.parametrize(
    ("subagent", "role"),
    [
        ("ours:maker", DELEGATE),
        ("maker", SUBAGENT),
        ("both", DELEGATE),
        ("tester", HELPER),
        ("dev-loop", SUBAGENT),
        ("fixer", SUBAGENT),
    ],
)
def test_custom_names_replace_the_default_names(subagent, role):
    settings = GuardSettings(delegates=("ours:maker", "both"), helpers=("tester", "both"))

    assert policy.determine_role(settings, subagent, {}) == role


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("settings", [READ_ONLY, SINGLE_AGENT], ids=["read-only", "single-agent"])
def test_no_agent_may_approve_or_attest(settings, role):
    objection = judge(APPROVE, settings=settings, role=role)

    assert objection.rule == "HUMAN_APPROVAL"
    assert not objection.asks_user


@pytest.mark.parametrize("role", [MAIN, SUBAGENT])
@pytest.mark.parametrize(("act", "rule"), CHANGES, ids=str)
def test_a_read_only_agent_is_denied_each_kind_of_change(act, rule, role):
    objection = judge(act, role=role)

    assert objection.rule == rule
    assert not objection.asks_user
    assert str(act) in objection.reason


@pytest.mark.parametrize("role", [DELEGATE, HELPER])
@pytest.mark.parametrize("act", [act for act, _ in CHANGES], ids=str)
def test_the_delegate_and_its_helpers_may_make_each_kind_of_change(act, role):
    assert judge(act, role=role) is None


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("act", [act for act, _ in CHANGES], ids=str)
def test_outside_the_read_only_mode_any_agent_may_make_each_kind_of_change(act, role):
    assert judge(act, settings=SINGLE_AGENT, role=role) is None


@pytest.mark.parametrize(
    ("reason", "rule"),
    [
        (policy.IN_WORKTREE, "READ_ONLY_FILE"),
        (policy.IN_GIT_FOLDER, "READ_ONLY_FILE"),
        (policy.CONTAINS_REPOSITORY, "READ_ONLY_FILE"),
        (policy.IN_HOOK_SETTINGS, "GUARD_SETTINGS"),
    ],
)
def test_a_protected_write_is_denied_with_the_reason(reason, rule):
    objection = judge(WRITE, protected=ProtectedWrite(WRITE, reason))

    assert objection.rule == rule
    assert reason in objection.reason


@pytest.mark.parametrize("protected", [None, PROTECTED], ids=["no protected write", "another protected write"])
def test_an_unprotected_write_is_allowed(protected):
    assert judge(Write("/tmp/draft.md"), protected=protected) is None


@pytest.mark.parametrize(
    ("handoff", "problem"),
    [
        (Handoff("claude", is_worker=True), "not named as a delegate"),
        (Handoff("fixer", is_worker=True), "not named as a delegate"),
        (Handoff("fixer"), "only the delegate may start"),
        (Handoff("plugin:fixer"), "only the delegate may start"),
        (Handoff("Explore", in_worktree=True), "in a new worktree"),
    ],
    ids=str,
)
def test_a_handoff_that_would_escape_the_read_only_rules_is_denied(handoff, problem):
    objection = judge(handoff)

    assert objection.rule == "DELEGATION"
    assert problem in objection.reason


@pytest.mark.parametrize(
    "handoff",
    [
        Handoff("dev-loop", "Implement it.", in_worktree=True),
        Handoff("plugin:dev-loop", "Implement it."),
        Handoff("dev-loop", is_worker=True),
    ],
    ids=str,
)
def test_any_handoff_to_the_delegate_is_allowed(handoff):
    assert judge(handoff) is None


@pytest.mark.parametrize(
    "prompt",
    [
        *("Implement it", "Fix it", "Refactor it", "Rewrite it", "Commit it", "Edit it", "Modify it", "Rename it"),
        "## Task\nPlease **FIX**: the parser",
        "Your job is to edit a.txt",
        pytest.param(" " * 197 + "fix", id="the verb ends at character 200"),
    ],
)
def test_a_generic_subagent_may_not_be_told_to_implement(prompt):
    objection = judge(Handoff("Explore", prompt))

    assert objection.rule == "DELEGATION"
    assert "may read but not implement" in objection.reason


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        "Please",
        "Find out how to fix it",
        "Fixtures: list them",
        pytest.param(" " * 198 + "fix", id="the verb ends at character 201"),
    ],
)
def test_a_generic_subagent_may_be_told_to_research(prompt):
    assert judge(Handoff("Explore", prompt)) is None


@pytest.mark.parametrize(
    ("act", "settings", "role"),
    [
        (UNDECIDED, READ_ONLY, MAIN),
        (UNDECIDED, READ_ONLY, SUBAGENT),
        (MAY_BE_GATED, READ_ONLY, DELEGATE),
        (MAY_BE_GATED, SINGLE_AGENT, MAIN),
    ],
)
def test_an_undecided_act_goes_to_the_user_if_a_rule_could_apply(act, settings, role):
    objection = judge(act, settings=settings, role=role)

    assert objection.rule == "UNDECIDED"
    assert objection.asks_user
    assert act.reason in objection.reason


@pytest.mark.parametrize(("settings", "role"), [(READ_ONLY, DELEGATE), (READ_ONLY, HELPER), (SINGLE_AGENT, MAIN)])
def test_an_undecided_act_is_allowed_if_no_rule_could_apply(settings, role):
    assert judge(UNDECIDED, settings=settings, role=role) is None


def test_a_question_suggests_the_delegate_unless_the_act_may_be_gated():
    assert "`dev-loop`" in judge(UNDECIDED).reason
    assert "`dev-loop`" not in judge(MAY_BE_GATED).reason


@pytest.mark.parametrize(
    ("acts", "decisive"),
    [
        ([UNDECIDED, PUSH], PUSH),
        ([PUSH, UNDECIDED], PUSH),
        ([UNDECIDED, APPROVE], APPROVE),
        ([WRITE, PUSH], WRITE),
        ([PUSH, WRITE], PUSH),
        ([UNDECIDED, MAY_BE_GATED], UNDECIDED),
    ],
)
def test_the_first_denial_wins_and_then_the_first_question(acts, decisive):
    assert str(judge(*acts)) == str(judge(decisive))


@pytest.mark.parametrize(
    ("role", "advice"),
    [(MAIN, "Hand the change to the `maker` subagent."), (SUBAGENT, "the main agent hands the change to `maker`.")],
)
def test_a_denial_tells_the_caller_how_to_reach_the_first_delegate(role, advice):
    settings = GuardSettings(read_only=True, delegates=("maker", "builder"))

    assert advice in judge(PUSH, settings=settings, role=role).reason


def test_a_call_with_no_effect_is_allowed():
    assert judge() is None


def test_a_gated_act_is_left_to_the_gate():
    assert judge(Gated("merge", "/repo", uncertainty="")) is None


@pytest.mark.parametrize(
    ("step", "rule", "requirement"),
    [
        ("ready", "DRAFT_GATE", "needs a passing review of"),
        ("merge", "MERGE_GATE", "needs a passing review and a person's approval of"),
    ],
)
def test_a_closed_gate_denies_and_says_what_is_needed(step, rule, requirement):
    objection = policy.deny_at_gate(Gated(step, "/repo", selector="7", uncertainty=""), "No review is recorded.")

    assert objection.rule == rule
    assert not objection.asks_user
    assert "pull request 7" in objection.reason
    assert requirement in objection.reason
    assert objection.reason.endswith("No review is recorded.")
