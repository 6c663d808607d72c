"""Tasks that run worker profiles on pinned fixes, and compare them."""

import shlex

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, required, seconds
from rollproof_playbooks.cli.screen import Screen

MANIFEST_HELP = "The manifest, a JSON file that replay.pin writes."
REPEATABLE: list[str] = []
"""With a list for its default, a flag may be repeated."""
_PLAN_HELP = "The plan's file."


@command(
    manifest=MANIFEST_HELP,
    arms="The profiles to compare, with commas between them.",
    tasks="The tasks, with commas between them. Default: all.",
    config="The runtime configuration that has the profiles.",
    repetitions="How often each arm tries each task.",
    time_budget="For each trial.",
    token_budget="For each trial. An arm whose account has no windows needs one.",
    follow_up="A further prompt, sent to the same session when the worker has finished. Repeatable.",
    windows="ARM=COMMAND prints readings of that arm's windows. ARM=none says that it has none. Repeatable.",
    five_hour_limit="The percentage at which to stop, or none if the account has no such window.",
    seven_day_limit="Likewise.",
    poll="Between readings.",
    max_age="After this long, a reading is stale.",
    price="ARM=INPUT,OUTPUT[,CACHED] in US dollars for a million tokens. Repeatable.",
    scripted="Arms whose model is scripted. One on loopback is taken to be.",
    real="Arms whose model is real, though it is on loopback.",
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
    """Lay out tasks by arms by repetitions. It starts nothing, and asks no account."""
    from rollproof_playbooks.cli import replay_flags, replay_render
    from rollproof_playbooks.replay.files import resolve_path
    from rollproof_playbooks.replay.trials import planning
    from rollproof_playbooks.replay.trials.plan import TrialBudget
    from rollproof_runtime import config as configuration

    loaded = replay_flags.load_manifest(manifest)
    required("arms", "".join(replay_flags.parse_names(arms)))
    tokens = None if token_budget is None else replay_flags.parse_count("token-budget", token_budget)
    request = planning.PlanRequest(
        arms=replay_flags.parse_names(arms),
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
    made, path = planning.make_plan(loaded, settings, request, resolve_path(out) if out else None)
    replay_render.show_plan(screen, made)
    screen.row(Verdict.PASS, "plan", f"Wrote {path}")
    following = f"rollproof replay.run --plan {shlex.quote(str(path))} --authorize {made.digest}"
    screen.say(f"Next: {following}" if made.trials else "There is nothing in it to run.")
    about = {"plan": str(path), "scripted": made.scripted, "next": following if made.trials else None}
    return {"verdict": Verdict.PASS, "code": "PLANNED", **about, **made.model_dump(mode="json")}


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
    loaded, part = plans.load_authorized_plan(path, authorize), plans.PlanShard.parse(shard)
    folder = resolve_path(results) if results else loaded.folder

    def notify(status: TrialStatus, ended: bool) -> None:
        row = rows.row_for_trial(loaded, status)
        if ended:
            replay_render.show_trial(screen, row)
        else:
            screen.say(f"Trial {status.trial.number} of {len(loaded.trials)}: {rows.with_labels(row.name, row.labels)}")

    ran = running.run_shard(loaded, path.parent, part, folder, notify)
    for arm, stop in ran.halted.items():
        screen.row(Verdict.UNKNOWN, arm, f"No more of its trials were started. {stop.summary} [{stop.code}]")
    verdict, code, text = ran.outcome()
    screen.row(verdict, "run", text + f" From a {rows.SCRIPTED_LABEL}." * loaded.scripted)
    report = ["rollproof", "replay.report", "--plan", str(path), *(("--results", str(folder)) if results else ())]
    screen.say(f"Next: {shlex.join(report)}" if verdict is Verdict.PASS else "Run it again to go on.")
    return {
        "verdict": verdict,
        "code": code,
        "summary": text,
        "scripted": loaded.scripted,
        "started": ran.started,
        "halted": {arm: vars(stop) for arm, stop in ran.halted.items()},
        "results": str(folder),
        "evidenceDir": str(ran.evidence),
        "trials": [rows.row_for_trial(loaded, status).model_dump(mode="json") for status in ran.statuses],
    }


@command(
    plan=_PLAN_HELP,
    results="A folder of results, or of several shards' results. Repeatable. Default: those run here.",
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
    found = loading.load_report(loaded, list(map(resolve_path, results)), list(map(resolve_path, imported)))
    replay_render.show_report(screen, found)
    if out:
        from rollproof_playbooks.replay.report import page

        page.write_page(found, resolve_path(out))
        screen.say(f"Wrote {out}")
    return found.model_dump(mode="json") | {"report": out}
