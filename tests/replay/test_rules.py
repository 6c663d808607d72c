"""The rules that have no I/O: the window guard, the ledger, a plan's order, and what a report may claim."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollproof_playbooks.replay.report import statistics, summary
from rollproof_playbooks.replay.report.rows import TrialRow
from rollproof_playbooks.replay.trials import ledger, plan, readings, windows
from rollproof_playbooks.replay.trials.ledger import Spend, TokenPrice
from rollproof_playbooks.replay.trials.plan import PlanShard, ReplayPlan, TrialBudget
from rollproof_playbooks.replay.trials.windows import UsageWindow, WindowGuard, WindowReading
from rollproof_runtime.providers import registry
from rollproof_runtime.providers.interface import TurnRequest, Usage
from rollproof_runtime.providers.model_calls import ModelCalls

pytestmark = pytest.mark.quick


NOW = datetime(2027, 1, 1, tzinfo=UTC)
GUARD = WindowGuard(limits={"fiveHour": 80, "sevenDay": 50}, poll_seconds=30, max_age_seconds=300)


def make_reading(five_hour=0, seven_day=0, *more, age=0, **fields):
    pairs = [(300, five_hour), (10_080, seven_day)]
    standard = [UsageWindow(minutes=minutes, used_percent=used) for minutes, used in pairs if used is not None]
    return WindowReading(observed_at=NOW - timedelta(seconds=age), windows=(*standard, *more), **fields)


@pytest.mark.parametrize(
    ("reading", "code"),
    [
        (make_reading(79.9, 49.9, UsageWindow(minutes=60, used_percent=99), age=300), None),
        (make_reading(80, 0), "WINDOW_LIMIT"),
        (make_reading(0, 50), "WINDOW_LIMIT"),
        (make_reading(0, 0, UsageWindow(minutes=10_080, used_percent=50, name="opus")), "WINDOW_LIMIT"),
        (make_reading(0, 0, UsageWindow(minutes=60, used_percent=100)), "WINDOW_EXHAUSTED"),
        (make_reading(exhausted=True), "WINDOW_EXHAUSTED"),
        (make_reading(None, 0), "READING_MISSING"),
        (make_reading(age=301), "READING_STALE"),
        (
            make_reading(None, 0, UsageWindow(minutes=300, used_percent=0, resets_at=NOW - timedelta(hours=1))),
            "READING_STALE",
        ),
        (make_reading(age=-3600), "READING_AMBIGUOUS"),
        (make_reading(account="another"), "READING_AMBIGUOUS"),
        (make_reading(0, 0, UsageWindow(minutes=300, used_percent=1)), "READING_AMBIGUOUS"),
        (make_reading(-1), "READING_AMBIGUOUS"),
    ],
)
def test_the_window_guard_stops_work_for_the_right_reason(reading, code):
    stop = windows.judge_reading(GUARD, reading, make_reading(), NOW)
    assert (stop and stop.code) == code


def test_the_programs_answers_are_read_as_windows():
    limits = {
        "five_hour": {"utilization": 12, "resets_at": None},
        "seven_day": {"utilization": 34.5, "resets_at": "2027-01-05T00:00:00+00:00"},
        "seven_day_opus": {"utilization": 7},
        "seven_day_sonnet": None,
        "extra_usage": {"utilization": 99},
    }
    claude = readings.parse_claude_reply(
        {"type": "control_response", "response": {"response": {"rate_limits": limits}}}
    )
    bucket = {
        "limitId": "codex",
        "primary": {"usedPercent": 12, "windowDurationMins": 300, "resetsAt": 1_800_000_000},
        "secondary": {"usedPercent": 34, "windowDurationMins": 10_080},
    }
    result = {"rateLimits": bucket, "rateLimitsByLimitId": {"codex": bucket}, "ordinaryUsageAllowed": False}
    codex = readings.parse_codex_reply({"id": "limits", "result": result})
    claude_windows = [(window.minutes, window.used_percent, window.name) for window in claude.windows]
    codex_windows = [(window.minutes, window.used_percent, window.name) for window in codex.windows]
    assert claude_windows == [(300, 12, ""), (10_080, 34.5, ""), (10_080, 7, "opus")]
    assert codex_windows == [(300, 12, "codex"), (10_080, 34, "codex")]
    assert claude.exhausted is False
    assert codex.exhausted is True


@given(st.lists(st.tuples(st.integers(1, 999), st.integers(1, 999)), min_size=1), st.randoms())
def test_a_call_counts_once_however_often_and_in_whatever_order_it_is_mentioned(token_counts, random):
    mentions = [
        (str(number), input_tokens, reported_output, 0)
        for number, (input_tokens, output_tokens) in enumerate(token_counts)
        for reported_output in (1, output_tokens, output_tokens)
    ]
    random.shuffle(mentions)
    calls = ModelCalls()
    for mention in mentions:
        calls.record(*mention)
    total = Usage(*map(sum, zip(*token_counts, strict=True)))
    assert calls.reconcile(total) == total
    # A total that is less than the calls conflicts with them.
    assert (
        calls.reconcile(total.plus(-1, 0, 0))
        == calls.reconcile(None)
        == Usage(total.input_tokens, total.output_tokens, 0, False)
    )


def test_a_codex_subagent_with_no_transcript_is_a_gap():
    adapter = registry.create_adapter(TurnRequest("codex", ("codex",), "", ""))
    for event in (
        {"type": "item.completed", "item": {"tool": "spawn_agent", "receiver_thread_ids": ["child"]}},
        {"type": "turn.completed", "usage": {"input_tokens": 100, "output_tokens": 10, "cached_input_tokens": 0}},
    ):
        adapter.feed_stdout(json.dumps(event).encode() + b"\n")
    assert adapter.report(0).usage == Usage(100, 10, 0, complete=False)


@given(st.lists(st.none() | st.builds(Usage, st.integers(5, 99), st.integers(0, 99), st.just(5), st.booleans())))
def test_one_gap_makes_a_total_unknown(usages):
    total = ledger.sum_spend(
        Spend.from_usage(usage, None, TokenPrice(input=1e6, output=2e6, cached_input=0)) for usage in usages
    )
    known = list(filter(None, usages))
    assert total.known_tokens == sum(usage.input_tokens + usage.output_tokens for usage in known)
    if all(usage and usage.complete for usage in usages):
        cost = sum(usage.input_tokens - 5 + 2 * usage.output_tokens for usage in known)
        assert total.tokens == total.known_tokens
        assert total.cost_usd == cost
    else:
        assert total.tokens is None
        assert total.cost_usd is None
        assert str(total)[:7] == "unknown"


@given(tasks=st.integers(1, 6), arms=st.integers(1, 4), rounds=st.integers(1, 2), count=st.integers(1, 9))
def test_each_arm_goes_first_equally_often_and_shards_split_no_pair(tasks, arms, rounds, count):
    trials = plan.order_trials("abcdef"[:tasks], "wxyz"[:arms], rounds * arms)
    assert len({(trial.task, trial.arm, trial.repetition) for trial in trials}) == tasks * arms * rounds * arms
    assert set(Counter((trial.task, trial.arm) for trial in trials[::arms]).values()) == {rounds}
    shards = [PlanShard(index + 1, count).select(trials) for index in range(count)]
    assert tuple(trial for shard in shards for trial in shard) == trials
    assert {len(shard) % arms for shard in shards} == {0}
    assert max(map(len, shards)) - min(map(len, shards)) <= arms


def test_the_statistics_give_the_published_values():
    # Newcombe (1998), "Two-sided confidence intervals for the single proportion", method 3.
    assert statistics.wilson_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert statistics.wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert statistics.sign_test(6, 0) == 2 / 64
    assert statistics.sign_test(1, 9) == 22 / 1024
    assert statistics.sign_test(0, 0) == 1


def make_report(tasks, repetitions=1, last="FAIL", arms="ab", **fields):
    """Return a report in which arm a passes every trial, and the other arms pass none."""
    defaults = {"code": "", "summary": "", "basis": "observed", "scripted": False, "attempts": 1, "spend": Spend()}
    rows = [
        TrialRow(task=str(task), arm=arm, repetition=n, verdict="PASS" if arm == "a" else "FAIL", **defaults | fields)
        for task in range(tasks)
        for n in range(repetitions)
        for arm in arms
    ]
    rows[-1] = rows[-1].model_copy(update={"verdict": summary.Verdict(last)})
    return summary.summarize(ReplayPlan.model_construct(tasks=(), arms=(), budget=TrialBudget(seconds=1)), rows)


def test_arms_are_ranked_only_on_enough_tasks_that_were_all_observed():
    assert make_report(6).ranking.startswith("a ranks above b")
    for report in (
        make_report(5),
        make_report(2, repetitions=50),
        make_report(6, arms="abc"),
        make_report(20, last="UNKNOWN"),
        make_report(20, scripted=True),
        make_report(20, basis="imported-unverified"),
    ):
        assert report.ranked is False
        assert report.ranking.startswith("The data cannot rank the arms: ")
    assert make_report(2, repetitions=50).arms[0].interval == make_report(2).arms[0].interval
