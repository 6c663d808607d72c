"""Plans, run through the runtime."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from rollproof_evidence import layout
from rollproof_playbooks.e2e.scripted import model
from rollproof_playbooks.e2e.scripted.script import INPUT_TOKENS, OUTPUT_TOKENS, Reject, Say, Use
from rollproof_playbooks.replay.trials import arms, readings
from rollproof_playbooks.replay.trials.plan import Arm, WindowSource
from rollproof_playbooks.replay.trials.results import AttemptDetails, AttemptWorkDetails
from rollproof_runtime import config
from tests.support.processes import ROLLPROOF, Sleeper, escapes, eventually
from tests.support.programs import shell, wired
from tests.support.projects import rollproof

FIX = "sed -i 's/a - b/a + b/' src/calc.py"
BUDGET = ("--token-budget", "1000000")
NO_ACCOUNT = {name: "" for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_", "CODEX_"))}


class Experiment:
    """Profiles, a plan of them, and a file that stands for an account's windows."""

    def __init__(self, history):
        self.history = history
        self.folder = history.folder
        self.path = self.folder / "plan.json"
        self.log = self.folder / "started.log"
        (self.folder / "profiles").mkdir()
        (self.folder / "runtime.yaml").write_text("profileDirs: [profiles]\n")
        self.log.touch()

    def profile(self, name, **settings):
        (self.folder / f"profiles/{name}.md").write_text(f"---\n{json.dumps(settings)}\n---\n")

    def script(self, name, script):
        command = ["sh", "-c", f"echo {shlex.quote(name)} >> {shlex.quote(str(self.log))}\n{script}"]
        self.profile(name, provider="command", auth="none", command=command)

    def program(self, name, scripted):
        self.profile(name, provider=name, env=wired(name, scripted, self.folder / f"home-of-{name}"))

    def reading(self, five_hour, seven_day=1):
        windows = [{"minutes": 300, "usedPercent": five_hour}, {"minutes": 10080, "usedPercent": seven_day}]
        (self.folder / "new").write_text(json.dumps({"observedAt": time.time(), "windows": windows}))
        (self.folder / "new").replace(self.folder / "reading.json")

    def plan(self, arms, *flags):
        config = self.folder / "runtime.yaml"
        self.planned = self.history("plan", "--arms", arms, "--config", config, "--out", self.path, *flags)
        return self.planned

    def run(self, *flags, **variables):
        return rollproof("replay.run", "--plan", self.path, "--authorize", self.planned["digest"], *flags, **variables)

    def spawn(self):
        argv = [ROLLPROOF, "replay.run", "--plan", self.path, "--authorize", self.planned["digest"], "--json"]
        return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0)

    def report(self, *flags, **variables):
        return rollproof("replay.report", "--plan", self.path, *flags, **variables)

    def started(self):
        return self.log.read_text().split()


@pytest.fixture
def experiment(history):
    return Experiment(history)


def tokens_served(scripted):
    return len(scripted.answered) * (INPUT_TOKENS + OUTPUT_TOKENS)


def delegating(program, inner_command):
    """The subagent runs the command. The main thread only waits for it."""

    def script(conversation):
        if any("Inner." in prompt for prompt in conversation.prompts):
            return Say("Did it.") if conversation.results else shell(program, inner_command)
        calls_to_delegate = 2 if program == "codex" else 1  # Codex spawns the subagent, and then waits for it.
        if len(conversation.results) >= calls_to_delegate:
            return Say("Done.")
        if program == "claude":
            about = {"description": "x", "subagent_type": "general-purpose", "run_in_background": False}
            return Use("Agent", {"prompt": "Inner.", **about})
        if conversation.results:
            return Use("multi_agent_v1/wait_agent", {"targets": [json.loads(conversation.results[0])["agent_id"]]})
        return Use("multi_agent_v1/spawn_agent", {"message": "Inner."})

    return script


def test_two_real_programs_spend_what_the_model_served_with_subagents_and_resumes(experiment):
    with model.serving(delegating("claude", FIX)) as claude, model.serving(delegating("codex", "true")) as codex:
        experiment.program("claude", claude)
        experiment.program("codex", codex)
        assert [arm["runnable"] for arm in experiment.plan("claude,codex")["arms"]] == [False, False]
        flags = ("--repetitions", "2", "--follow-up", "Check your work.", "--price", "codex=2,10")
        plan = experiment.plan("claude,codex", *BUDGET, *flags)
        assert [trial["arm"] for trial in plan["trials"]] == ["claude", "codex", "codex", "claude"]
        assert tokens_served(claude) == 0
        assert tokens_served(codex) == 0
        assert list(experiment.folder.glob("home-of-*/.claude*")) == []
        run = experiment.run()
    assert run.outcome == (0, "COMPLETE")
    assert len(claude.answered) == 10
    assert len(codex.answered) == 12
    report = experiment.report("--out", experiment.folder / "report.html")
    claude_arm, codex_arm = report["arms"]
    assert claude_arm["passes"] == 2
    assert claude_arm["tokens"] == tokens_served(claude)
    assert codex_arm["passes"] == 0
    assert codex_arm["tokens"] == tokens_served(codex)
    assert claude_arm["costUsd"] > 0
    assert codex_arm["costUsd"] == pytest.approx(12 * (100 * 2 + 10 * 10) / 1e6)
    assert report["ranked"] is False
    assert "cannot rank" in report.text

    for answer in (plan, run, report):
        assert answer["scripted"] is True
        assert "claude" in answer.text
        assert "[scripted model]" in answer.text
    for record in run.records():
        assert record.basis == "rehearsal"
        assert AttemptDetails.read(record).scripted is True
        assert "scripted model" in record.summary
    assert len(run.records()) == 12
    assert "scripted model" in (experiment.folder / "report.html").read_text()


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_the_token_budget_stops_a_subagent_and_the_total_is_then_a_lower_bound(experiment, program):
    sleeper = Sleeper()
    with model.serving(delegating(program, f"{FIX}; {sleeper}")) as scripted:
        experiment.program(program, scripted)
        # More than the main thread spends by itself.
        experiment.plan(program, "--token-budget", "150" if program == "claude" else "250", "--time-budget", "60s")
        (trial,) = experiment.run()["trials"]
    assert trial["ending"] == "TOKEN_BUDGET"
    assert trial["tokens"] is None
    assert sleeper.alive() == []
    assert trial["spend"]["inputTokens"] == len(scripted.answered) * INPUT_TOKENS


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_a_real_program_with_no_windows_to_read_admits_nothing(experiment, program):
    with model.serving(lambda _: Say("Never asked.")) as scripted:
        experiment.program(program, scripted)
        worker = arms.find_worker(arms.find_profile(config.load(experiment.folder / "runtime.yaml"), program))
        arm = Arm.model_construct(source=WindowSource[program.upper()])
        cancel_fd, write_fd = os.pipe()
        stop = readings.take_reading(arm, worker, "/", cancel_fd)
        os.close(cancel_fd)
        os.close(write_fd)
    expected = {"claude": "has no windows", "codex": "authentication required"}[program]
    assert stop.code == "READING_MISSING"
    assert expected in stop.summary
    assert scripted.answered == []


def test_a_rejected_key_is_no_result_and_ends_the_arm(experiment):
    with model.serving(lambda _: Reject(401)) as scripted:
        experiment.program("claude", scripted)
        experiment.plan("claude", *BUDGET, "--repetitions", "2")
        run = experiment.run()
    assert run.outcome == (3, "AUTH_REJECTED")
    assert [trial["code"] for trial in run["trials"]] == ["AUTH_REJECTED", "NOT_RUN"]


def test_the_manuals_first_example_works_as_written(experiment, small_python):
    home = experiment.folder / "user"
    page = Path(__file__).parents[2] / "docs/replay.md"
    (home / "src").mkdir(parents=True)
    (home / "src/project").symlink_to(experiment.history.repo.path)
    (home / "empty-tags.md").write_text("Make add add.\n")
    experiment.script("claude", FIX)
    experiment.script("codex", "true")
    shutil.copytree(experiment.folder / "profiles", home / ".devspace/agents")
    search_path = (Path(small_python[1]).parent, Path(ROLLPROOF).parent, os.environ["PATH"])
    variables = os.environ | {"HOME": str(home), "PATH": os.pathsep.join(map(str, search_path))}
    script = re.search(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)[1].replace("COMMIT", experiment.history.fix)
    script = script.replace("--out plan.json", "--out plan.json --token-budget 1 | tee planned")
    script = script.replace("DIGEST", "$(sed -n 's/.*--authorize //p' planned)")
    shown = subprocess.check_output(["sh", "-ec", script], cwd=home, env=variables, text=True)
    assert re.search(r"^empty-tags +3/3 +0/3$", shown, re.MULTILINE), shown
    assert "<svg" in (home / "report.html").read_text()


def test_the_plan_names_each_arms_source_and_starts_nothing(experiment):
    marker = experiment.folder / "marker"
    for name in ("claude", "codex", "command"):
        experiment.profile(name, provider=name, command=["touch", str(marker)])
    experiment.profile("keyed", provider="claude", command=["touch", str(marker)], env={"ANTHROPIC_API_KEY": "x"})
    experiment.profile("metered", provider="command", command=["touch", str(marker)])
    experiment.profile("absent", provider="command", command=["no-such-program"])
    flags = ("--arms", "claude,codex,keyed,command,metered,absent", "--windows", f"metered=touch {marker}")
    flags += ("--config", experiment.folder / "runtime.yaml")
    plan, again = (experiment.history("plan", *flags, **NO_ACCOUNT) for _ in range(2))
    assert [(arm["source"], arm["runnable"]) for arm in plan["arms"]] == [
        ("claude get_usage", True),
        ("codex account/rateLimits/read", True),
        (None, False),
        (None, False),
        ("command", True),
        (None, False),
    ]
    assert plan["guard"]["limits"] == {"fiveHour": 80, "sevenDay": 50}
    assert plan["digest"] == again["digest"]
    budgeted = experiment.history("plan", *flags, *BUDGET, **NO_ACCOUNT)
    assert [arm["name"] for arm in budgeted["arms"] if not arm["runnable"]] == ["command", "absent"]
    as_a_worker = rollproof(
        "replay.run", "--plan", plan["plan"], "--authorize", plan["digest"], ROLLPROOF_MARK="x", **NO_ACCOUNT
    )
    assert as_a_worker.outcome == (2, "NOT_A_PERSON")
    assert not marker.exists()


def test_a_model_on_loopback_is_labelled_and_only_a_person_runs_a_live_account_through_it(experiment):
    on_loopback = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}
    experiment.profile("argument", provider="codex", command=["true", "-c", 'openai_base_url="http://localhost:1/v1"'])
    experiment.profile(
        "remote", provider="claude", command=["true"], env={"ANTHROPIC_BASE_URL": "http://localhost.test"}
    )
    experiment.profile("login", provider="claude", command=["true"], env=on_loopback | {"ANTHROPIC_API_KEY": ""})
    experiment.profile("keyed", provider="claude", command=["true"], env=on_loopback | {"ANTHROPIC_API_KEY": "x"})
    assert [arm["scripted"] for arm in experiment.plan("argument,remote", *BUDGET)["arms"]] == [True, False]
    for arguments in (("login",), ("keyed", "--real", "keyed")):
        experiment.plan(*arguments, *BUDGET)
        assert experiment.run(ROLLPROOF_MARK="x").outcome == (2, "NOT_A_PERSON")
    assert experiment.plan("keyed", "--real", "keyed", "--scripted", "keyed").outcome == (2, "BAD_CALL")


def test_an_arm_that_was_planned_with_a_key_does_not_run_on_a_login(experiment):
    experiment.profile("a", provider="claude", command=["true"])
    flags = ("--arms", "a", "--config", experiment.folder / "runtime.yaml", "--out", experiment.path, *BUDGET)
    experiment.planned = experiment.history("plan", *flags, ANTHROPIC_API_KEY="dummy")
    assert experiment.run(**NO_ACCOUNT).outcome == (2, "ARM_CHANGED")


def test_a_program_that_reports_no_usage_is_stopped_and_gets_no_result(experiment):
    sleeper = Sleeper()
    experiment.profile("a", provider="pi", command=["sh", "-c", f"{FIX}; {sleeper}"])
    experiment.plan("a", *BUDGET, "--poll", "100ms", "--max-age", "500ms")
    assert experiment.run().outcome == (3, "SPEND_UNACCOUNTED")
    assert sleeper.alive() == []


def test_only_the_plan_that_was_authorized_runs(experiment):
    experiment.profile("a", provider="command", auth="none", command=["sh", "-c", FIX], passEnv=["MODEL_BASE_URL"])
    planned = experiment.plan("a", *BUDGET)
    assert rollproof("replay.run", "--plan", experiment.path).outcome == (2, "NOT_AUTHORIZED")
    assert rollproof("replay.run", "--plan", experiment.path, "--authorize", "0" * 64).outcome == (2, "NOT_AUTHORIZED")
    assert experiment.run("--shard", "0/2").outcome == (2, "BAD_CALL")
    assert experiment.run(MODEL_BASE_URL="http://localhost:1").outcome == (2, "ARM_CHANGED")
    experiment.script("a", FIX)
    assert experiment.run().outcome == (2, "ARM_CHANGED")
    experiment.path.write_text(experiment.path.read_text().replace("1000000", "9000000"))
    assert experiment.run().outcome == (2, "PLAN_CHANGED")
    assert experiment.started() == []
    assert planned["scripted"] is False


def test_a_missing_reading_admits_nothing_and_a_window_that_fills_stops_every_process(experiment):
    sleeper = Sleeper()
    go = experiment.folder / "go"
    strays = "\n".join(escapes(sleeper).values())
    experiment.script("a", f"{FIX}\n[ -e {go} ] && exit\n{strays}\n{sleeper}")
    experiment.plan("a", "--windows", "a=cat reading.json", "--poll", "100ms", "--repetitions", "2")
    assert experiment.run().outcome == (3, "READING_MISSING")
    assert experiment.started() == []
    experiment.reading(10, seven_day=50)
    assert experiment.run().outcome == (3, "WINDOW_LIMIT")
    assert experiment.started() == []

    experiment.reading(79.9)
    with experiment.spawn() as running:
        sleeper.running(6)
        running.send_signal(signal.SIGTSTP)
        experiment.reading(80)
        try:
            eventually(lambda: not sleeper.alive())
        finally:
            running.send_signal(signal.SIGCONT)
        stopped = json.load(running.stdout)
    first, second = stopped["trials"]
    assert running.returncode == 3
    assert first["code"] == "WINDOW_LIMIT"
    assert second["code"] == "NOT_RUN"
    assert sleeper.alive() == []
    assert "+    return a + b" in Path(first["patch"]).read_text()
    work = AttemptWorkDetails.read(layout.read_chain(Path(stopped["evidenceDir"])).entries[-1].record)
    assert [reading.windows[0].used_percent for reading in work.readings] == [79.9, 80]

    experiment.reading(0)
    go.touch()
    assert [(trial["verdict"], trial["attempts"]) for trial in experiment.run()["trials"]] == [("PASS", 2), ("PASS", 1)]


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("true", "READING_MISSING"),
        ("cat reading.json; exit 1", "READING_MISSING"),
        ("echo 12%", "READING_AMBIGUOUS"),
        ("sed 's/: 7}/: NaN}/' reading.json", "READING_AMBIGUOUS"),
    ],
)
def test_a_command_that_gives_no_usable_reading_admits_nothing(experiment, command, code):
    experiment.script("a", FIX)
    experiment.reading(7)
    experiment.plan("a", "--windows", f"a={command}")
    assert experiment.run().outcome == (3, code)
    assert experiment.started() == []


def test_imported_rows_that_are_unclear_are_refused(experiment):
    experiment.script("a", FIX)
    experiment.plan("a", *BUDGET)
    for names, expected in ((["b", "B"], "one arm?"), (["b", " b "], "twice"), (["a"], "runs here"), ([], "empty")):
        rows = (json.dumps({"task": "sum", "arm": name, "verdict": "PASS"}) for name in names)
        (experiment.folder / "rows.jsonl").write_text("\n".join(rows))
        assert expected in experiment.report("--imported", experiment.folder / "rows.jsonl")["error"]["message"]


def test_a_reading_that_goes_stale_stops_the_worker(experiment):
    sleeper = Sleeper()
    experiment.script("a", str(sleeper))
    once = f'[ -e once ] && {sleeper}; touch once; sed "s/: [0-9.]*,/: $(date +%s),/" reading.json'
    experiment.reading(0)
    experiment.plan("a", "--windows", f"a={once}", "--poll", "100ms", "--max-age", "4s")
    assert experiment.run().outcome == (3, "READING_STALE")
    assert experiment.started() == ["a"]
    assert sleeper.alive() == []


def test_a_killed_run_takes_its_worker_along_and_resumes_without_repeating(experiment):
    sleeper = Sleeper()
    go = experiment.folder / "go"

    def script(conversation):
        command = f"pwd > {experiment.folder}/place; {FIX}; [ -e {go} ] || {sleeper}"
        return Say("Done.") if conversation.results else shell("claude", command)

    with model.serving(script) as scripted:
        experiment.script("a", FIX)
        experiment.program("claude", scripted)
        experiment.plan("a,claude", *BUDGET)
        with experiment.spawn() as running:
            sleeper.running()
            assert experiment.run().outcome == (2, "RUN_BUSY")
            running.send_signal(signal.SIGKILL)
        eventually(lambda: not sleeper.alive())
        left = Path((experiment.folder / "place").read_text().strip())
        go.touch()
        resumed = experiment.run()
    _, interrupted = resumed["trials"]
    assert resumed.outcome == (0, "COMPLETE")
    assert experiment.started() == ["a"]
    assert not left.exists()
    assert interrupted["attempts"] == 2
    assert interrupted["tokens"] is None
    assert interrupted["spend"]["inputTokens"] == len(scripted.answered) * 100
    assert experiment.run()["started"] == 0
    assert rollproof("evidence.verify", "--dir", resumed["evidenceDir"]).exit_code == 0


def test_a_patch_that_could_not_be_graded_is_graded_later_without_its_worker(experiment, small_python):
    data = experiment.folder / "data.txt"
    data.write_text("pinned")
    setup = "echo ready > .venv"
    assert experiment.history.pin(*small_python, "--deps", data, "--setup", setup).exit_code == 0
    experiment.script("a", f"grep -q ready .venv && {FIX}; echo changed > {data}")
    experiment.plan("a", *BUDGET)
    assert experiment.run("--shard", "1/2").outcome == (3, "DEPENDENCIES_CHANGED")
    data.write_text("pinned")
    assert experiment.run()["trials"][0]["verdict"] == "PASS"
    assert experiment.started() == ["a"]
    assert experiment.report()["trials"][0]["verdict"] == "PASS"


def test_a_worker_is_shown_no_answer_and_is_graded_on_what_it_left_in_its_time(experiment):
    seen = experiment.folder / "seen"
    source = experiment.history.repo.path
    look = f"(cat; env; find .. -type f -not -path '*/.git/*' | xargs cat; git log --all) >> {seen}"
    experiment.script("slow", f"{FIX}; git commit -qam Fix; {Sleeper()}")
    experiment.script("curious", f"{look}; exit 1")
    experiment.plan("slow,curious", *BUDGET, "--time-budget", "2s")
    run = experiment.run(PATH=f"{source}/.venv/bin:{os.environ['PATH']}")
    outcomes = [(trial["ending"], trial["verdict"], trial["tokens"]) for trial in run["trials"]]
    assert outcomes == [("TIME_BUDGET", "PASS", None), ("WORKER_FAILED", "FAIL", None)]
    assert "Make add add." in seen.read_text()
    assert "a - b" in seen.read_text()
    assert not [word for word in ("held_out", "a + b", "CASES", str(source), "manifest") if word in seen.read_text()]


def test_a_worker_that_wrecks_its_repository_does_not_end_the_run(experiment):
    experiment.script("wrecker", f"pwd > {experiment.folder}/place; rm -rf .git; chmod 500 src")
    experiment.script("a", FIX)
    experiment.plan("wrecker,a", *BUDGET, "--follow-up", "Go on.")
    outcomes = [(trial["verdict"], trial["ending"]) for trial in experiment.run()["trials"]]
    assert outcomes == [("UNKNOWN", "CONTINUATION_ADMISSION_FAILED"), ("PASS", "COMPLETED")]
    assert not Path((experiment.folder / "place").read_text().strip()).exists()


def test_shards_on_two_machines_make_one_report(experiment):
    experiment.script("<b>good", f"[ -e {experiment.folder}/broken ] || {FIX}")
    experiment.script("idle", "true")
    experiment.plan("<b>good,idle", *BUDGET, "--repetitions", "2")
    artifacts = experiment.folder / "artifacts"
    elsewhere = str(experiment.folder / "elsewhere")
    assert experiment.run("--shard", "1/2", "--results", artifacts / "1").exit_code == 0
    half = experiment.report("--results", artifacts)
    absent = half["trials"][-1]
    assert half.outcome == (3, "INCOMPLETE")
    assert absent["tokens"] is None
    assert absent["spend"]["costUsd"] is None
    second = experiment.run("--shard", "2/2", "--results", artifacts / "2", ROLLPROOF_HOME=elsewhere)
    assert experiment.started() == ["<b>good", "idle", "idle", "<b>good"]
    assert experiment.report("--results", artifacts)["arms"][0]["labels"] == ["imported-unverified"]
    rollproof("evidence.trust", "--key", Path(second["evidenceDir"], "key.pub"))

    (experiment.folder / "theirs.jsonl").write_text(
        '{"task": "sum", "arm": "theirs", "verdict": "PASS", "inputTokens": 5}'
    )
    page = experiment.folder / "report.html"
    folders = ("--results", artifacts, "--results", artifacts / "1")
    report = experiment.report(*folders, "--imported", experiment.folder / "theirs.jsonl", "--out", page)
    outcomes = [(arm["passes"], arm["graded"], arm["tokens"], arm["labels"]) for arm in report["arms"]]
    assert report.exit_code == 0
    assert outcomes == [(2, 2, None, []), (0, 2, None, []), (1, 1, None, ["imported-unverified"])]
    html = page.read_text()
    assert "<svg" in html
    assert "&lt;b&gt;good" in html
    assert "imported-unverified" in html
    assert "<b>good" not in html

    # The same trials again, in a place that does not know of the first time, with another result.
    (experiment.folder / "broken").touch()
    assert experiment.run("--shard", "1/2", "--results", artifacts / "3").exit_code == 0
    assert experiment.report("--results", artifacts).json["trials"][0]["code"] == "CONFLICT"

    next(artifacts.glob("1/*/evidence/blobs/*")).write_text("changed")
    assert experiment.report("--results", artifacts).exit_code == 1
