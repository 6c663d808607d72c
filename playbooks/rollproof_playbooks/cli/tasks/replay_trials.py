"""Tasks that run worker profiles on pinned fixes, and compare them."""

import shlex

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, required, seconds
from rollproof_playbooks.cli.screen import Screen

MANIFEST = "The manifest, a JSON file that replay.pin writes."
MANY: list[str] = []
"""With a list for its default, a flag may be repeated."""
_PLAN = "The plan's file."


@command(
    manifest=MANIFEST,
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
    arms: list[str] = MANY,
    tasks: list[str] = MANY,
    config: str | None = None,
    repetitions: str = "1",
    time_budget: str = "1h",
    token_budget: str | None = None,
    follow_up: list[str] = MANY,
    windows: list[str] = MANY,
    five_hour_limit: str = "80",
    seven_day_limit: str = "50",
    poll: str = "30s",
    max_age: str = "5m",
    price: list[str] = MANY,
    scripted: list[str] = MANY,
    real: list[str] = MANY,
    out: str | None = None,
) -> Answer:
    """Lay out tasks by arms by repetitions. It starts nothing, and asks no account."""
    from rollproof_playbooks.cli import replay_flags, replay_render
    from rollproof_playbooks.replay.files import absolute
    from rollproof_playbooks.replay.trials import planning
    from rollproof_playbooks.replay.trials.plan import Budget
    from rollproof_runtime import config as configuration

    loaded = replay_flags.manifest(manifest)
    required("arms", "".join(replay_flags.names(arms)))
    tokens = None if token_budget is None else replay_flags.count("token-budget", token_budget)
    request = planning.Request(
        arms=replay_flags.names(arms),
        tasks=replay_flags.names(tasks),
        repetitions=replay_flags.count("repetitions", repetitions),
        budget=Budget(seconds=seconds("time-budget", time_budget), tokens=tokens),
        guard=replay_flags.guard(five_hour_limit, seven_day_limit, seconds("poll", poll), seconds("max-age", max_age)),
        follow_ups=tuple(required("follow-up", text.strip()) for text in follow_up),
        windows=replay_flags.by_arm("windows", windows),
        prices={arm: replay_flags.price(text) for arm, text in replay_flags.by_arm("price", price).items()},
        scripted=replay_flags.names(scripted),
        real=replay_flags.names(real),
    )
    settings = configuration.load(absolute(config) if config else None)
    made, path = planning.make(loaded, settings, request, absolute(out) if out else None)
    replay_render.show_plan(screen, made)
    screen.row(Verdict.PASS, "plan", f"Wrote {path}")
    following = f"rollproof replay.run --plan {shlex.quote(str(path))} --authorize {made.digest}"
    screen.say(f"Next: {following}" if made.trials else "There is nothing in it to run.")
    about = {"plan": str(path), "scripted": made.scripted, "next": following if made.trials else None}
    return {"verdict": Verdict.PASS, "code": "PLANNED", **about, **made.model_dump(mode="json")}


@command(
    plan=_PLAN,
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
    from rollproof_playbooks.replay.files import absolute
    from rollproof_playbooks.replay.report import rows
    from rollproof_playbooks.replay.trials import plan as plans
    from rollproof_playbooks.replay.trials import running
    from rollproof_playbooks.replay.trials.results import TrialStatus

    path = absolute(required("plan", plan))
    loaded, part = plans.authorized(path, authorize), plans.Shard.parse(shard)
    folder = absolute(results) if results else loaded.folder

    def notify(standing: TrialStatus, ended: bool) -> None:
        row = rows.of_standing(loaded, standing)
        if ended:
            replay_render.show_trial(screen, row)
        else:
            screen.say(f"Trial {standing.trial.number} of {len(loaded.trials)}: {rows.titled(row.name, row.labels)}")

    ran = running.run(loaded, path.parent, part, folder, notify)
    for arm, stop in ran.halted.items():
        screen.row(Verdict.UNKNOWN, arm, f"No more of its trials were started. {stop.summary} [{stop.code}]")
    verdict, code, text = ran.outcome()
    screen.row(verdict, "run", text + f" From a {rows.SCRIPTED}." * loaded.scripted)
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
        "trials": [rows.of_standing(loaded, standing).model_dump(mode="json") for standing in ran.standings],
    }


@command(
    plan=_PLAN,
    results="A folder of results, or of several shards' results. Repeatable. Default: those run here.",
    imported="A JSON Lines file of results from elsewhere, to show as imported-unverified. Repeatable.",
    out="Also write one self-contained HTML page.",
)
def report(
    screen: Screen,
    plan: str | None = None,
    results: list[str] = MANY,
    imported: list[str] = MANY,
    out: str | None = None,
) -> Answer:
    """Compare a plan's arms: passes, time, tokens and cost."""
    from rollproof_playbooks.cli import replay_render
    from rollproof_playbooks.replay.files import absolute
    from rollproof_playbooks.replay.report import loading
    from rollproof_playbooks.replay.trials import plan as plans

    loaded = plans.load(absolute(required("plan", plan)))
    found = loading.gather(loaded, list(map(absolute, results)), list(map(absolute, imported)))
    replay_render.show_report(screen, found)
    if out:
        from rollproof_playbooks.replay.report import page

        page.write(found, absolute(out))
        screen.say(f"Wrote {out}")
    return found.model_dump(mode="json") | {"report": out}
