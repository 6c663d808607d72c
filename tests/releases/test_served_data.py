"""What a managed server writes in its checkout, and what a rehearsal's server can reach."""

import os
import sys
from pathlib import Path

import pytest

from rollproof_playbooks.deploy import served_data


def test_data_follows_the_server_through_deployments_a_crash_a_rollback_and_a_clean(releases):
    releases.begin()
    releases("deploy")
    releases.add_note("first")
    releases.merge_by_hand("two")
    releases("deploy")
    releases.add_note("second")
    releases.merge_by_hand("bad", {"crash": "x"})
    assert releases("deploy").outcome == (1, "START_FAILED")
    releases.add_note("after-the-crash")
    releases("rollback")
    releases.add_note("after-the-rollback")
    releases("runtime.stop")
    releases("clean", "--all")

    releases("deploy", "--ref", releases.merge_by_hand("fix", {"crash": None}))

    assert releases.add_note("last") == ["first", "second", "after-the-crash", "after-the-rollback", "last"]


def test_data_beside_the_build_is_copied_and_the_build_is_not(releases):
    settings = releases.environment(
        "staging", build="mkdir dist; echo seed > dist/notes.db", env={"NOTES": "dist/notes.db"}
    )
    releases.begin(environments={"staging": settings})
    old = Path(releases("deploy").step("reload")["folder"])
    releases.add_note("kept")
    (old / "dist/made-at-start.js").write_text("old code")
    releases.merge_by_hand("two")

    new = Path(releases("deploy").step("reload")["folder"])

    assert releases.add_note("new") == ["seed", "kept", "new"]
    assert not (new / "dist/made-at-start.js").exists()


def test_a_file_that_the_newer_server_removed_does_not_come_back_with_a_rollback(releases):
    releases.begin()
    old = Path(releases("deploy").step("reload")["folder"])
    (old / "notes.db-wal").write_text("stale journal")
    releases.merge_by_hand("two")
    new = Path(releases("deploy").step("reload")["folder"])
    (new / "notes.db-wal").unlink()

    back = Path(releases("rollback").step("reload")["folder"])

    assert back == old
    assert not (back / "notes.db-wal").exists()


@pytest.mark.parametrize("tracked_from_the_start", [False, True])
def test_a_collision_with_a_tracked_path_is_refused_before_anything_stops(releases, tracked_from_the_start):
    releases.begin({"notes.db": ""} if tracked_from_the_start else {})
    pid = releases("deploy").step("reload")["pid"]
    releases.add_note("precious")
    releases.merge_by_hand("seed", {"notes.db": "seed\n"})

    refused = releases("deploy")
    assert refused.outcome == (1, "DATA_COLLISION")
    assert [server.pid for server in releases.servers()] == [pid]
    releases.merge_by_hand("untrack", {"notes.db": None})

    assert releases("deploy").outcome == (0, "DONE")
    assert releases.add_note("new") == ["precious", "new"]


def test_a_rehearsals_server_has_a_home_of_its_own(releases):
    settings = releases.environment("staging", env={"NOTES": "~/rehearsed-notes"})
    call = {"tool": "hello", "arguments": {"note": "rehearsed"}, "expectText": "rehearsed"}
    releases.begin(
        environments={"staging": settings, "production": releases.environment("production")}, e2e={"calls": [call]}
    )
    releases.branch("one")

    rehearsed = releases("rehearse")

    assert rehearsed.states["e2e"] == "PASS"
    assert not Path(os.environ["HOME"], "rehearsed-notes").exists()
    assert releases.servers() == []
    assert releases("list")["environments"][0]["commit"] is None


@pytest.mark.quick
def test_what_counts_as_a_servers_data(repo):
    repo.commit("Sources", {"index.ts": "x", "package-lock.json": "{}", "seed.json": "{}", "rewritten.txt": "same"})
    repo.write("dist/index.js", "built")
    built = served_data.CheckoutFiles(repo.path).stamp()
    data = [
        "data/script.js",
        "dist/memory.jsonl",
        "node_modules/pkg/state.db",
        "seed.json",
        "uploads/.git/HEAD",
        "x.log",
    ]
    others = ["__pycache__/a.pyc", ".cache/a", "dist/chunk.js", "index.js", "node_modules/pkg/index.js"]
    others += [".venv/pyvenv.cfg", ".venv/lib/a.txt", "target/CACHEDIR.TAG", "target/debug/a", "package-lock.json"]
    data += ["data/lib/user.py", "data/out/report.js", "uploads/yarn.lock", "data/.cache/a", "data/node_modules/a.js"]
    (repo.path / "empty").mkdir()
    for path in (*data, *others):
        repo.write(path, "written")
    repo.write("rewritten.txt", "same")
    os.mkfifo(repo.path / "pipe")

    assert served_data.CheckoutFiles(repo.path).find_written(built).data == sorted([*data, "empty"])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("path", "collides"), [("a/b", True), ("a", True), ("a/b/c", True), ("a/c", False), ("ab", False)]
)
def test_what_collides_with_a_tracked_file(path, collides):
    assert bool(served_data.find_collisions([path], ["a/b"])) == collides


def test_what_a_start_command_copies_or_builds_is_not_data(releases):
    build = "mkdir -p dist; cp -r server.py tools dist; date > dist/built-at"
    start = f"{build}; exec {sys.executable} dist/server.py {{port}}"
    settings = releases.environment("staging", start=start, env={"NOTES": "dist/notes.json"})
    releases.begin({"tools/old": "x"}, environments={"staging": settings}, schema={"allowBreaking": "old"})
    releases("deploy")
    releases.add_note("first")
    releases.merge_by_hand("drop", {"tools/old": None})
    releases("deploy")
    releases.merge_by_hand("new")

    assert releases("deploy").outcome == (0, "DONE")
    assert releases.tools() == ["hello", "new"]
    assert releases.add_note("last") == ["first", "last"]


def test_data_is_never_written_through_a_link_that_the_build_makes(releases, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/notes.db").write_text("shared\n")
    build = f"if [ -e linked ]; then ln -s {tmp_path}/shared data; else mkdir data; fi"
    releases.begin(
        environments={"staging": releases.environment("staging", build=build, env={"NOTES": "data/notes.db"})}
    )
    releases("deploy")
    releases.add_note("local")
    releases.merge_by_hand("link", {"linked": "x"})

    assert releases("deploy").outcome == (1, "DATA_COLLISION")
    assert (tmp_path / "shared/notes.db").read_text() == "shared\n"
    assert releases.add_note("still") == ["local", "still"]


def test_a_server_that_writes_to_a_tracked_file_can_be_restarted_and_rolled_back_to(releases):
    releases.begin({"notes.db": ""})
    releases("deploy")
    releases.add_note("first")
    releases.stop_servers()
    assert releases.follow(releases("verify")).outcome == (0, "DONE")
    releases.merge_by_hand("untrack", {"notes.db": None})
    releases("deploy")
    releases.add_note("second")

    assert releases("rollback").outcome == (0, "DONE")
    assert releases.add_note("last") == ["first", "second", "last"]


def test_an_automatic_rollback_builds_the_previous_commit_again_after_a_clean(releases):
    releases.begin(environments={"staging": releases.environment("staging", rollback="previous")})
    releases("deploy")
    releases.add_note("first")
    releases.branch("bad", {"tools/hello": None, "tools/other": "x"})
    releases.follow(releases("run"))
    releases("merge")
    releases("reload")
    releases("clean", "--all")

    assert releases("run").outcome == (1, "ROLLED_BACK")
    assert releases.add_note("last") == ["first", "last"]
