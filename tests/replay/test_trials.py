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
from rollproof_runtime import config
from tests.support.processes import ROLLPROOF, Sleeper, escapes, eventually
from tests.support.programs import shell, wired
from tests.support.projects import rollproof

FIX = "sed -i 's/a - b/a + b/' src/calc.py"
BUDGET = ("--token-budget", "1000000")
NO_ACCOUNT = {name: "" for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_", "CODEX_"))}


class Bench:
    """Profiles, a plan of them, and a file that stands for an account's windows."""

    def __init__(self, history):
        self.history, self.folder = history, history.folder
        self.path, self.log = self.folder / "plan.json", self.folder / "started.log"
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
def bench(history):
    return Bench(history)


def served(scripted):
    return len(scripted.answered) * (INPUT_TOKENS + OUTPUT_TOKENS)


def delegating(program, inner_command):
    """The subagent runs the command. The main thread only waits for it."""

    def script(conversation):
        if any("Inner." in prompt for prompt in conversation.prompts):
            return Say("Did it.") if conversation.results else shell(program, inner_command)
        if conversation.results[program == "codex" :]:
            return Say("Done.")
        if program == "claude":
            about = {"description": "x", "subagent_type": "general-purpose", "run_in_background": False}
            return Use("Agent", {"prompt": "Inner.", **about})
        if conversation.results:
            return Use("multi_agent_v1/wait_agent", {"targets": [json.loads(conversation.results[0])["agent_id"]]})
        return Use("multi_agent_v1/spawn_agent", {"message": "Inner."})

    return script


def test_two_real_programs_spend_what_the_model_served_with_subagents_and_resumes(bench):
    with model.serving(delegating("claude", FIX)) as claude, model.serving(delegating("codex", "true")) as codex:
        bench.program("claude", claude)
        bench.program("codex", codex)
        assert [arm["runnable"] for arm in bench.plan("claude,codex")["arms"]] == [False, False]
        flags = ("--repetitions", "2", "--follow-up", "Check your work.", "--price", "codex=2,10")
        plan = bench.plan("claude,codex", *BUDGET, *flags)
        assert [trial["arm"] for trial in plan["trials"]] == ["claude", "codex", "codex", "claude"]
        assert served(claude) == 0
        assert served(codex) == 0
        assert list(bench.folder.glob("home-of-*/.claude*")) == []
        ran = bench.run()
    assert ran.outcome == (0, "COMPLETE")
    assert len(claude.answered) == 10
    assert len(codex.answered) == 12
    report = bench.report("--out", bench.folder / "report.html")
    one, other = report["arms"]
    assert one["passes"] == 2
    assert one["tokens"] == served(claude)
    assert other["passes"] == 0
    assert other["tokens"] == served(codex)
    assert one["costUsd"] > 0
    assert other["costUsd"] == pytest.approx(12 * (100 * 2 + 10 * 10) / 1e6)
    assert report["ranked"] is False
    assert "cannot rank" in report.text

    for answer in (plan, ran, report):
        assert answer["scripted"] is True
        assert "claude" in answer.text
        assert "[scripted model]" in answer.text
    marks = {(record.basis, record.details["scripted"], "scripted model" in record.summary) for record in ran.records()}
    assert marks == {("rehearsal", True, True)}
    assert len(ran.records()) == 12
    assert "scripted model" in (bench.folder / "report.html").read_text()


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_the_token_budget_stops_a_subagent_and_the_total_is_then_a_floor(bench, program):
    sleeper = Sleeper()
    with model.serving(delegating(program, f"{FIX}; {sleeper}")) as scripted:
        bench.program(program, scripted)
        # More than the main thread spends by itself.
        bench.plan(program, "--token-budget", "150" if program == "claude" else "250", "--time-budget", "60s")
        (trial,) = bench.run()["trials"]
    assert trial["ending"] == "TOKEN_BUDGET"
    assert trial["tokens"] is None
    assert sleeper.alive() == []
    assert trial["spend"]["inputTokens"] == len(scripted.answered) * INPUT_TOKENS


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_a_real_program_with_no_windows_to_read_admits_nothing(bench, program):
    with model.serving(lambda _: Say("Never asked.")) as scripted:
        bench.program(program, scripted)
        worker = arms.find_worker(arms.find_profile(config.load(bench.folder / "runtime.yaml"), program))
        arm = Arm.model_construct(source=WindowSource[program.upper()])
        stop, trigger = os.pipe()
        found = readings.take_reading(arm, worker, "/", stop)
        os.close(stop)
        os.close(trigger)
    said = {"claude": "has no windows", "codex": "authentication required"}[program]
    assert found.code == "READING_MISSING"
    assert said in found.summary
    assert scripted.answered == []


def test_a_rejected_key_is_no_result_and_ends_the_arm(bench):
    with model.serving(lambda _: Reject(401)) as scripted:
        bench.program("claude", scripted)
        bench.plan("claude", *BUDGET, "--repetitions", "2")
        ran = bench.run()
    assert ran.outcome == (3, "AUTH_REJECTED")
    assert [trial["code"] for trial in ran["trials"]] == ["AUTH_REJECTED", "NOT_RUN"]


def test_the_manuals_first_example_works_as_written(bench, small_python):
    home, page = bench.folder / "user", Path(__file__).parents[2] / "docs/replay.md"
    (home / "src").mkdir(parents=True)
    (home / "src/project").symlink_to(bench.history.repo.path)
    (home / "empty-tags.md").write_text("Make add add.\n")
    bench.script("claude", FIX)
    bench.script("codex", "true")
    shutil.copytree(bench.folder / "profiles", home / ".devspace/agents")
    search_path = (Path(small_python[1]).parent, Path(ROLLPROOF).parent, os.environ["PATH"])
    variables = os.environ | {"HOME": str(home), "PATH": os.pathsep.join(map(str, search_path))}
    script = re.search(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)[1].replace("COMMIT", bench.history.fix)
    script = script.replace("--out plan.json", "--out plan.json --token-budget 1 | tee planned")
    script = script.replace("DIGEST", "$(sed -n 's/.*--authorize //p' planned)")
    shown = subprocess.check_output(["sh", "-ec", script], cwd=home, env=variables, text=True)
    assert re.search(r"^empty-tags +3/3 +0/3$", shown, re.MULTILINE), shown
    assert "<svg" in (home / "report.html").read_text()


def test_the_plan_names_each_arms_source_and_starts_nothing(bench):
    marker = bench.folder / "marker"
    for name in ("claude", "codex", "command"):
        bench.profile(name, provider=name, command=["touch", str(marker)])
    bench.profile("keyed", provider="claude", command=["touch", str(marker)], env={"ANTHROPIC_API_KEY": "x"})
    bench.profile("metered", provider="command", command=["touch", str(marker)])
    bench.profile("absent", provider="command", command=["no-such-program"])
    flags = ("--arms", "claude,codex,keyed,command,metered,absent", "--windows", f"metered=touch {marker}")
    flags += ("--config", bench.folder / "runtime.yaml")
    plan, again = (bench.history("plan", *flags, **NO_ACCOUNT) for _ in range(2))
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
    budgeted = bench.history("plan", *flags, *BUDGET, **NO_ACCOUNT)
    assert [arm["name"] for arm in budgeted["arms"] if not arm["runnable"]] == ["command", "absent"]
    as_a_worker = rollproof(
        "replay.run", "--plan", plan["plan"], "--authorize", plan["digest"], ROLLPROOF_MARK="x", **NO_ACCOUNT
    )
    assert as_a_worker.outcome == (2, "NOT_A_PERSON")
    assert not (marker.exists())


def test_a_model_on_loopback_is_labelled_and_only_a_person_runs_a_live_account_through_it(bench):
    on_loopback = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}
    bench.profile("argument", provider="codex", command=["true", "-c", 'openai_base_url="http://localhost:1/v1"'])
    bench.profile("remote", provider="claude", command=["true"], env={"ANTHROPIC_BASE_URL": "http://localhost.test"})
    bench.profile("login", provider="claude", command=["true"], env=on_loopback | {"ANTHROPIC_API_KEY": ""})
    bench.profile("keyed", provider="claude", command=["true"], env=on_loopback | {"ANTHROPIC_API_KEY": "x"})
    assert [arm["scripted"] for arm in bench.plan("argument,remote", *BUDGET)["arms"]] == [True, False]
    for arguments in (("login",), ("keyed", "--real", "keyed")):
        bench.plan(*arguments, *BUDGET)
        assert bench.run(ROLLPROOF_MARK="x").outcome == (2, "NOT_A_PERSON")
    assert bench.plan("keyed", "--real", "keyed", "--scripted", "keyed").outcome == (2, "BAD_CALL")


def test_an_arm_that_was_planned_with_a_key_does_not_run_on_a_login(bench):
    bench.profile("a", provider="claude", command=["true"])
    flags = ("--arms", "a", "--config", bench.folder / "runtime.yaml", "--out", bench.path, *BUDGET)
    bench.planned = bench.history("plan", *flags, ANTHROPIC_API_KEY="dummy")
    assert bench.run(**NO_ACCOUNT).outcome == (2, "ARM_CHANGED")


def test_a_program_that_reports_no_usage_is_stopped_and_gets_no_result(bench):
    sleeper = Sleeper()
    bench.profile("a", provider="pi", command=["sh", "-c", f"{FIX}; {sleeper}"])
    bench.plan("a", *BUDGET, "--poll", "100ms", "--max-age", "500ms")
    assert bench.run().outcome == (3, "SPEND_UNACCOUNTED")
    assert sleeper.alive() == []


def test_only_the_plan_that_was_authorized_runs(bench):
    bench.profile("a", provider="command", auth="none", command=["sh", "-c", FIX], passEnv=["MODEL_BASE_URL"])
    planned = bench.plan("a", *BUDGET)
    assert rollproof("replay.run", "--plan", bench.path).outcome == (2, "NOT_AUTHORIZED")
    assert rollproof("replay.run", "--plan", bench.path, "--authorize", "0" * 64).outcome == (2, "NOT_AUTHORIZED")
    assert bench.run("--shard", "0/2").outcome == (2, "BAD_CALL")
    assert bench.run(MODEL_BASE_URL="http://localhost:1").outcome == (2, "ARM_CHANGED")
    bench.script("a", FIX)
    assert bench.run().outcome == (2, "ARM_CHANGED")
    bench.path.write_text(bench.path.read_text().replace("1000000", "9000000"))
    assert bench.run().outcome == (2, "PLAN_CHANGED")
    assert bench.started() == []
    assert planned["scripted"] is False


def test_a_missing_reading_admits_nothing_and_a_window_that_fills_stops_every_process(bench):
    sleeper, go = Sleeper(), bench.folder / "go"
    strays = "\n".join(escapes(sleeper).values())
    bench.script("a", f"{FIX}\n[ -e {go} ] && exit\n{strays}\n{sleeper}")
    bench.plan("a", "--windows", "a=cat reading.json", "--poll", "100ms", "--repetitions", "2")
    assert bench.run().outcome == (3, "READING_MISSING")
    assert bench.started() == []
    bench.reading(10, seven_day=50)
    assert bench.run().outcome == (3, "WINDOW_LIMIT")
    assert bench.started() == []

    bench.reading(79.9)
    with bench.spawn() as running:
        sleeper.running(6)
        running.send_signal(signal.SIGTSTP)
        bench.reading(80)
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
    work = layout.read_chain(Path(stopped["evidenceDir"])).entries[-1].record
    assert [reading["windows"][0]["usedPercent"] for reading in work.details["readings"]] == [79.9, 80]

    bench.reading(0)
    go.touch()
    assert [(trial["verdict"], trial["attempts"]) for trial in bench.run()["trials"]] == [("PASS", 2), ("PASS", 1)]


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("true", "READING_MISSING"),
        ("cat reading.json; exit 1", "READING_MISSING"),
        ("echo 12%", "READING_AMBIGUOUS"),
        ("sed 's/: 7}/: NaN}/' reading.json", "READING_AMBIGUOUS"),
    ],
)
def test_a_command_that_gives_no_usable_reading_admits_nothing(bench, command, code):
    bench.script("a", FIX)
    bench.reading(7)
    bench.plan("a", "--windows", f"a={command}")
    assert bench.run().outcome == (3, code)
    assert bench.started() == []


def test_imported_rows_that_are_unclear_are_refused(bench):
    bench.script("a", FIX)
    bench.plan("a", *BUDGET)
    for names, said in ((["b", "B"], "one arm?"), (["b", " b "], "twice"), (["a"], "runs here"), ([], "empty")):
        rows = (json.dumps({"task": "sum", "arm": name, "verdict": "PASS"}) for name in names)
        (bench.folder / "rows.jsonl").write_text("\n".join(rows))
        assert said in bench.report("--imported", bench.folder / "rows.jsonl")["error"]["message"]


def test_a_reading_that_goes_stale_stops_the_worker(bench):
    sleeper = Sleeper()
    bench.script("a", str(sleeper))
    once = f'[ -e once ] && {sleeper}; touch once; sed "s/: [0-9.]*,/: $(date +%s),/" reading.json'
    bench.reading(0)
    bench.plan("a", "--windows", f"a={once}", "--poll", "100ms", "--max-age", "4s")
    assert bench.run().outcome == (3, "READING_STALE")
    assert bench.started() == ["a"]
    assert sleeper.alive() == []


def test_a_killed_run_takes_its_worker_along_and_resumes_without_repeating(bench):
    sleeper, go = Sleeper(), bench.folder / "go"

    def script(conversation):
        command = f"pwd > {bench.folder}/place; {FIX}; [ -e {go} ] || {sleeper}"
        return Say("Done.") if conversation.results else shell("claude", command)

    with model.serving(script) as scripted:
        bench.script("a", FIX)
        bench.program("claude", scripted)
        bench.plan("a,claude", *BUDGET)
        with bench.spawn() as running:
            sleeper.running()
            assert bench.run().outcome == (2, "RUN_BUSY")
            running.send_signal(signal.SIGKILL)
        eventually(lambda: not sleeper.alive())
        left = Path((bench.folder / "place").read_text().strip())
        go.touch()
        resumed = bench.run()
    _, cut = resumed["trials"]
    assert resumed.outcome == (0, "COMPLETE")
    assert bench.started() == ["a"]
    assert not (left.exists())
    assert cut["attempts"] == 2
    assert cut["tokens"] is None
    assert cut["spend"]["inputTokens"] == len(scripted.answered) * 100
    assert bench.run()["started"] == 0
    assert rollproof("evidence.verify", "--dir", resumed["evidenceDir"]).exit_code == 0


def test_a_patch_that_could_not_be_graded_is_graded_later_without_its_worker(bench, small_python):
    data = bench.folder / "data.txt"
    data.write_text("pinned")
    setup = "echo ready > .venv"
    assert bench.history.pin(*small_python, "--deps", data, "--setup", setup).exit_code == 0
    bench.script("a", f"grep -q ready .venv && {FIX}; echo changed > {data}")
    bench.plan("a", *BUDGET)
    assert bench.run("--shard", "1/2").outcome == (3, "DEPENDENCIES_CHANGED")
    data.write_text("pinned")
    assert bench.run()["trials"][0]["verdict"] == "PASS"
    assert bench.started() == ["a"]
    assert bench.report()["trials"][0]["verdict"] == "PASS"


def test_a_worker_is_shown_no_answer_and_is_graded_on_what_it_left_in_its_time(bench):
    seen, source = bench.folder / "seen", bench.history.repo.path
    look = f"(cat; env; find .. -type f -not -path '*/.git/*' | xargs cat; git log --all) >> {seen}"
    bench.script("slow", f"{FIX}; git commit -qam Fix; {Sleeper()}")
    bench.script("curious", f"{look}; exit 1")
    bench.plan("slow,curious", *BUDGET, "--time-budget", "2s")
    ran = bench.run(PATH=f"{source}/.venv/bin:{os.environ['PATH']}")
    found = [(trial["ending"], trial["verdict"], trial["tokens"]) for trial in ran["trials"]]
    assert found == [("TIME_BUDGET", "PASS", None), ("WORKER_FAILED", "FAIL", None)]
    assert [word in seen.read_text() for word in ("Make add add.", "a - b")] == [True, True]
    assert not [word for word in ("held_out", "a + b", "CASES", str(source), "manifest") if word in seen.read_text()]


def test_a_worker_that_wrecks_its_repository_does_not_end_the_run(bench):
    bench.script("wrecker", f"pwd > {bench.folder}/place; rm -rf .git; chmod 500 src")
    bench.script("a", FIX)
    bench.plan("wrecker,a", *BUDGET, "--follow-up", "Go on.")
    found = [(trial["verdict"], trial["ending"]) for trial in bench.run()["trials"]]
    assert found == [("UNKNOWN", "CONTINUATION_ADMISSION_FAILED"), ("PASS", "COMPLETED")]
    assert not Path((bench.folder / "place").read_text().strip()).exists()


def test_shards_on_two_machines_make_one_report(bench):
    bench.script("<b>good", f"[ -e {bench.folder}/broken ] || {FIX}")
    bench.script("idle", "true")
    bench.plan("<b>good,idle", *BUDGET, "--repetitions", "2")
    artifacts, elsewhere = bench.folder / "artifacts", str(bench.folder / "elsewhere")
    assert bench.run("--shard", "1/2", "--results", artifacts / "1").exit_code == 0
    half = bench.report("--results", artifacts)
    absent = half["trials"][-1]
    assert half.outcome == (3, "INCOMPLETE")
    assert absent["tokens"] is None
    assert absent["spend"]["costUsd"] is None
    second = bench.run("--shard", "2/2", "--results", artifacts / "2", ROLLPROOF_HOME=elsewhere)
    assert bench.started() == ["<b>good", "idle", "idle", "<b>good"]
    assert bench.report("--results", artifacts)["arms"][0]["labels"] == ["imported-unverified"]
    rollproof("evidence.trust", "--key", Path(second["evidenceDir"], "key.pub"))

    (bench.folder / "theirs.jsonl").write_text('{"task": "sum", "arm": "theirs", "verdict": "PASS", "inputTokens": 5}')
    page = bench.folder / "report.html"
    folders = ("--results", artifacts, "--results", artifacts / "1")
    report = bench.report(*folders, "--imported", bench.folder / "theirs.jsonl", "--out", page)
    found = [(arm["passes"], arm["graded"], arm["tokens"], arm["labels"]) for arm in report["arms"]]
    assert report.exit_code == 0
    assert found == [(2, 2, None, []), (0, 2, None, []), (1, 1, None, ["imported-unverified"])]
    html = page.read_text()
    assert [word in html for word in ("<svg", "&lt;b&gt;good", "imported-unverified", "<b>good")] == [1, 1, 1, 0]

    # The same trials again, in a place that does not know of the first time, with another result.
    (bench.folder / "broken").touch()
    assert bench.run("--shard", "1/2", "--results", artifacts / "3").exit_code == 0
    assert bench.report("--results", artifacts).json["trials"][0]["code"] == "CONFLICT"

    next(artifacts.glob("1/*/evidence/blobs/*")).write_text("changed")
    assert bench.report("--results", artifacts).exit_code == 1
