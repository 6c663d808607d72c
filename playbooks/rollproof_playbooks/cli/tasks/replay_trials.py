"""The commands that run worker profiles on pinned fixes, and compare the profiles."""

import shlex

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, required, seconds
from rollproof_playbooks.cli.screen import Screen

MANIFEST_HELP = "The manifest, a JSON file that replay.pin writes."
REPEATABLE: list[str] = []
"""The default for a flag that may be repeated. invoke allows repeats when a flag's default is a list."""
_PLAN_HELP = "The plan's file."


@command(
    manifest=MANIFEST_HELP,
    arms="The profiles to compare, with commas between them.",
    tasks="The tasks, with commas between them. Default: all.",
    config="The runtime configuration that has the profiles.",
    repetitions="How often each arm tries each task.",
    time_budget="The time limit for each trial.",
    token_budget="The token limit for each trial. An arm whose account has no windows needs one.",
    follow_up="A further prompt, sent to the same session when the worker has finished. Repeatable.",
    windows="ARM=COMMAND sets a command that prints the arm's windows. ARM=none says that it has none. Repeatable.",
    five_hour_limit="Stop at this percentage of the five-hour window. Use none if the account has no such window.",
    seven_day_limit="Stop at this percentage of the seven-day window. Use none if the account has no such window.",
    poll="The time between readings of the windows.",
    max_age="The age at which a reading is stale.",
    price="ARM=INPUT,OUTPUT[,CACHED] in US dollars for a million tokens. Repeatable.",
    scripted="Arms whose model is scripted. A model on loopback is assumed to be scripted.",
    real="Arms whose model is real, even though it is on loopback.",
    out="Where to write the plan. Default: in Rollproof's data folder.",
)
def plan(
    screen: Screen,
    manifest: str | None = None,
    arms: list[str] = REPEATABLE,
    tasks: list[str] = REPEATABLE,
    config: str | None = None,
    repetitions: str = "1",
    time_budget: str = "1h",
    token_budget: str | None = None,
    follow_up: list[str] = REPEATABLE,
    windows: list[str] = REPEATABLE,
    five_hour_limit: str = "80",
    seven_day_limit: str = "50",
    poll: str = "30s",
    max_age: str = "5m",
    price: list[str] = REPEATABLE,
    scripted: list[str] = REPEATABLE,
    real: list[str] = REPEATABLE,
    out: str | None = None,
) -> Answer:
    """Plan a trial for each task, arm and repetition. This starts nothing and contacts no account."""
    from rollproof_playbooks.cli import replay_flags, replay_render
    from rollproof_playbooks.replay.files import resolve_path
    from rollproof_playbooks.replay.trials import planning
    from rollproof_playbooks.replay.trials.plan import TrialBudget
    from rollproof_runtime import config as configuration

    loaded = replay_flags.load_manifest(manifest)
    arm_names = replay_flags.parse_names(arms)
    required("arms", ",".join(arm_names))
    tokens = None if token_budget is None else replay_flags.parse_count("token-budget", token_budget)
    request = planning.PlanRequest(
        arms=arm_names,
        tasks=replay_flags.parse_names(tasks),
        repetitions=replay_flags.parse_count("repetitions", repetitions),
        budget=TrialBudget(seconds=seconds("time-budget", time_budget), tokens=tokens),
        guard=replay_flags.parse_guard(
            five_hour_limit, seven_day_limit, seconds("poll", poll), seconds("max-age", max_age)
        ),
        follow_ups=tuple(required("follow-up", text.strip()) for text in follow_up),
        windows=replay_flags.parse_by_arm("windows", windows),
        prices={arm: replay_flags.parse_price(text) for arm, text in replay_flags.parse_by_arm("price", price).items()},
        scripted=replay_flags.parse_names(scripted),
        real=replay_flags.parse_names(real),
    )
    settings = configuration.load(resolve_path(config) if config else None)
    new_plan, path = planning.make_plan(loaded, settings, request, resolve_path(out) if out else None)
    replay_render.show_plan(screen, new_plan)
    screen.row(Verdict.PASS, "plan", f"Wrote {path}")
    next_command = None
    if new_plan.trials:
        next_command = f"rollproof replay.run --plan {shlex.quote(str(path))} --authorize {new_plan.digest}"
        screen.say(f"Next: {next_command}")
    else:
        screen.say("The plan has no trials to run.")
    return {
        "verdict": Verdict.PASS,
        "code": "PLANNED",
        "plan": str(path),
        "scripted": new_plan.scripted,
        "next": next_command,
        **new_plan.model_dump(mode="json"),
    }


@command(
    plan=_PLAN_HELP,
    authorize="The plan's digest, as replay.plan printed it.",
    shard="I/N runs the Ith of N parts of the plan.",
    results="The folder for the results. Default: in Rollproof's data folder.",
)
def run(
    screen: Screen,
    plan: str | None = None,
    authorize: str | None = None,
    shard: str = "1/1",
    results: str | None = None,
) -> Answer:
    """Run a plan's unfinished trials. This spends from the arms' accounts."""
    from rollproof_playbooks.cli import replay_render
    from rollproof_playbooks.replay.files import resolve_path
    from rollproof_playbooks.replay.report import rows
    from rollproof_playbooks.replay.trials import plan as plans
    from rollproof_playbooks.replay.trials import running
    from rollproof_playbooks.replay.trials.results import TrialStatus

    path = resolve_path(required("plan", plan))
    loaded = plans.load_authorized_plan(path, authorize)
    plan_shard = plans.PlanShard.parse(shard)
    folder = resolve_path(results) if results else loaded.folder

    def show_start(status: TrialStatus) -> None:
        row = rows.row_for_trial(loaded, status)
        screen.say(f"Trial {status.trial.number} of {len(loaded.trials)}: {rows.with_labels(row.name, row.labels)}")

    def show_end(status: TrialStatus) -> None:
        replay_render.show_trial(screen, rows.row_for_trial(loaded, status))

    result = running.run_shard(loaded, path.parent, plan_shard, folder, on_start=show_start, on_end=show_end)
    for arm, stop in result.halted.items():
        screen.row(Verdict.UNKNOWN, arm, f"No more of its trials were started. {stop.summary} [{stop.code}]")
    outcome = result.outcome()
    caveat = f" The results include a {rows.SCRIPTED_LABEL}." if loaded.scripted else ""
    screen.row(outcome.verdict, "run", outcome.summary + caveat)
    if outcome.verdict is Verdict.PASS:
        next_command = ["rollproof", "replay.report", "--plan", str(path)]
        if results:
            next_command += ["--results", str(folder)]
        screen.say(f"Next: {shlex.join(next_command)}")
    else:
        screen.say("Run the same command again to continue.")
    return {
        "verdict": outcome.verdict,
        "code": outcome.code,
        "summary": outcome.summary,
        "scripted": loaded.scripted,
        "started": result.started,
        "halted": {arm: vars(stop) for arm, stop in result.halted.items()},
        "results": str(folder),
        "evidenceDir": str(result.evidence),
        "trials": [rows.row_for_trial(loaded, status).model_dump(mode="json") for status in result.statuses],
    }


@command(
    plan=_PLAN_HELP,
    results="A folder of results, or of several shards' results. Repeatable. Default: the results on this machine.",
    imported="A JSON Lines file of results from elsewhere, to show as imported-unverified. Repeatable.",
    out="Also write one self-contained HTML page.",
)
def report(
    screen: Screen,
    plan: str | None = None,
    results: list[str] = REPEATABLE,
    imported: list[str] = REPEATABLE,
    out: str | None = None,
) -> Answer:
    """Compare a plan's arms: passes, time, tokens and cost."""
    from rollproof_playbooks.cli import replay_render
    from rollproof_playbooks.replay.files import resolve_path
    from rollproof_playbooks.replay.report import loading
    from rollproof_playbooks.replay.trials import plan as plans

    loaded = plans.load_plan(resolve_path(required("plan", plan)))
    replay_report = loading.load_report(loaded, list(map(resolve_path, results)), list(map(resolve_path, imported)))
    replay_render.show_report(screen, replay_report)
    if out:
        from rollproof_playbooks.replay.report import page

        page.write_page(replay_report, resolve_path(out))
        screen.say(f"Wrote {out}")
    return replay_report.model_dump(mode="json") | {"report": out}
