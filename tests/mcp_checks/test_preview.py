"""`preview` stops a change that would break the server's users, before anything is pushed."""

import json
import sys

import pytest

from tests.support.configured_server import SESSION_TOKEN
from tests.support.programs import search_path
from tests.support.surfaces import FOLLOWING_BROWSER, PROGRAM, TEXT, tool

STDIO = {"command": [sys.executable, "served.py", "surface.json"]}
HTTP = {"start": [*STDIO["command"], "{port}"], "url": "http://127.0.0.1:{port}/mcp"}
BASE = {"tools": [tool("echo"), tool("open")], "prompts": [{"name": "greet"}]}
BRACKETED = tool("old", {"a[b]": TEXT})


def begin(releases, surface=BASE, files=(), **keys):
    files = {"served.py": PROGRAM.read_text(), "surface.json": json.dumps(surface), **dict(files)}
    releases.begin(files, **{"environments": {}, "preview": STDIO, **keys})


def change(releases, name, files=(), **surface):
    releases.branch(name, {"surface.json": json.dumps(BASE | surface), "note": name, **dict(files)})


@pytest.mark.parametrize("preview", [STDIO, HTTP], ids=["stdio", "http"])
def test_a_breaking_change_stops_before_the_pull_request_and_a_fix_goes_on(releases, preview):
    begin(releases, preview=preview, e2e={"calls": [{"tool": "open", "save": {"key": "sessionToken"}}]})
    change(releases, "one", prompts=[])

    stopped = releases("run")

    assert stopped.outcome == (1, "SCHEMA_BREAKING")
    assert stopped.states["pr"] == "NOT_RUN"
    assert releases.project.local_pulls() == []
    releases.checkout.commit("Keep the prompt", {"surface.json": json.dumps(BASE | {"instructions": "New."})})
    finished = releases.ship()
    assert finished.outcome == (0, "DONE")
    assert [found["path"] for found in finished.step("preview")["changes"]] == ["instructions"]
    record = [record for record in finished.records() if record.step == "preview"][-1]
    traffic = finished.blob(next(blob.sha256 for blob in record.blobs if blob.name == "traffic.jsonl"))
    assert "sessionToken" in traffic
    assert SESSION_TOKEN not in traffic
    assert releases("evidence.report", "--out", releases.folder / "page.html").exit_code == 0
    assert "the instructions changed" in (releases.folder / "page.html").read_text()


def test_only_a_new_error_fails_and_a_waiver_is_listed_as_relaxed(releases):
    begin(releases, BASE | {"tools": [*BASE["tools"], BRACKETED]}, preview=STDIO | {"hosts": ["claude"]})
    change(releases, "one", tools=[*BASE["tools"], BRACKETED])
    old_error = releases("run", PATH=search_path())
    change(releases, "two", tools=[*BASE["tools"], BRACKETED, BRACKETED | {"name": "new"}])
    new_error = releases("run")
    releases.checkout.write("waiver.yaml", "extends: rollout.yaml\nschema: {allow: [property-name:new]}\n")
    waived = releases("run", "--playbook", "waiver.yaml", PATH=search_path())

    assert old_error.exit_code == 4
    assert old_error.step("preview")["hosts"]["claude"]["tools"]["old"]["status"] == "dropped"
    assert new_error.outcome == (1, "SCHEMA_LINT")
    assert "Fix: Rename it" in new_error.text
    assert waived.exit_code == 4
    assert "schema: waives property-name:new" in waived.step("review")["review"]["leftOut"]


def test_a_failing_flow_and_an_edit_to_the_flow(releases):
    begin(releases, e2e={"calls": [{"tool": "echo", "expectText": "absent"}]})
    change(releases, "one")
    assert releases("run").outcome == (1, "E2E_FAILED")

    releases.checkout.write("rollout.yaml", releases.playbook(preview=STDIO, e2e={"calls": [{"tool": "echo"}]}))

    assert releases("status").states["preview"] == "STALE"
    assert releases("run").exit_code == 4


@pytest.mark.parametrize("kind", [STDIO, HTTP], ids=["stdio", "http"])
def test_a_server_from_outside_the_checkout_proves_nothing(releases, kind):
    key = "command" if "command" in kind else "start"
    begin(releases, preview=kind | {key: [sys.executable, str(PROGRAM), *kind[key][2:]]})
    change(releases, "one")

    assert releases("run").outcome == (3, "REVISION_UNPROVED")


def test_each_copy_is_built_from_its_own_commit_and_has_its_own_home(releases, tmp_path):
    command = f'echo "$HOME" >> {tmp_path}/homes; exec {sys.executable} dist/served.py dist/surface.json'
    build = "test ! -e dist; mkdir dist; cp served.py surface.json dist"
    begin(releases, files={".gitignore": "dist\n"}, preview={"build": build, "command": command})
    change(releases, "one")
    assert releases("run").exit_code == 4
    change(releases, "two", tools=[tool("echo")])

    assert releases("run").outcome == (1, "SCHEMA_BREAKING")
    assert len(set((tmp_path / "homes").read_text().split())) == 4


def test_a_head_that_does_not_start_fails(releases):
    begin(releases, preview=HTTP)
    change(releases, "one", {"served.py": "raise SystemExit('no such module')\n"})

    answer = releases("run")

    assert answer.outcome == (1, "START_FAILED")
    assert "no such module" in answer.text


def test_a_base_that_does_not_start_is_unknown_until_that_is_waived(releases):
    begin(releases, files={"served.py": "raise SystemExit(1)\n"})
    change(releases, "one", {"served.py": PROGRAM.read_text()})
    assert releases("run").outcome == (3, "BASE_NOT_SERVED")

    releases.checkout.write("fix.yaml", "extends: rollout.yaml\nschema: {allow: [base-not-served]}\n")

    assert releases("run", "--playbook", "fix.yaml").exit_code == 4


def test_a_change_may_add_the_server(releases):
    releases.begin(environments={}, preview=STDIO)
    change(releases, "one", {"served.py": PROGRAM.read_text()})

    assert "no such server" in releases("run").step("preview")["summary"]


def test_a_change_that_moves_the_entry_point_is_still_compared(releases):
    begin(releases)
    moved = releases.playbook(preview={"command": [sys.executable, "main.py", "surface.json"]})
    change(releases, "one", {"main.py": PROGRAM.read_text(), "served.py": None, "rollout.yaml": moved}, prompts=[])

    assert releases("run").outcome == (1, "SCHEMA_BREAKING")


def test_a_preview_logs_in_and_never_gets_an_environments_key(releases, tmp_path):
    headers = {"X-API-Key": {"env": "SERVICE_KEY"}}
    start = f'echo "$SERVICE_KEY" >> {tmp_path}/keys; exec {sys.executable} served.py surface.json {{port}}'
    preview = HTTP | {"start": start, "headers": headers, "oauth": {"browser": FOLLOWING_BROWSER}}
    surface = BASE | {"oauth": True, "header": ["X-API-Key", "$SERVICE_KEY"]}
    environments = {"live": releases.environment("live", headers=headers)}
    begin(
        releases,
        surface,
        preview=preview,
        environments=environments,
        e2e={"host": "claude", "calls": [{"tool": "echo"}]},
    )
    releases.branch("one")
    releases("port")

    answer = releases("preview", PATH=search_path(), SERVICE_KEY="the-production-key")

    assert answer.outcome == (0, "PREVIEWED"), answer.text
    assert "the-production-key" not in (tmp_path / "keys").read_text()


@pytest.mark.parametrize(("preview", "not_run"), [(STDIO, ["reload"]), (None, ["reload", "schema", "e2e"])])
def test_a_rehearsal_says_which_steps_it_could_not_run(releases, preview, not_run):
    environments = {"live": releases.deployed_by_script("live")}
    begin(releases, preview=preview, environments=environments, e2e={"calls": [{"tool": "echo"}]})
    change(releases, "one")

    answer = releases("rehearse")

    assert answer.outcome == (0, "PARTIAL")
    assert answer["notRun"] == not_run


def test_after_a_reload_findings_are_listed_and_a_host_problem_rolls_nothing_back(releases):
    settings = releases.environment("staging", start=HTTP["start"], rollback="previous")
    begin(releases, preview=None, environments={"staging": settings})
    releases("deploy")
    commit = releases.merge_by_hand("two", {"surface.json": json.dumps(BASE | {"tools": [*BASE["tools"], BRACKETED]})})
    flow = {"host": "claude", "command": ["false"], "calls": [{"tool": "echo"}]}
    releases.checkout.write("rollout.yaml", releases.playbook(environments={"staging": settings}, e2e=flow))

    answer = releases("deploy")

    assert answer.exit_code == 3
    assert answer.states["schema"] == "PASS"
    assert [finding["rule"] for finding in answer.step("schema")["findings"]] == ["property-name"]
    assert releases("list")["environments"][0]["commit"] == commit


def test_verify_notices_a_lost_prompt_but_not_a_new_resource(releases, configured):
    notes = {"resources": [], "resourceTemplates": [{"name": "note", "uriTemplate": "note://{id}"}]}
    configured.configure(**BASE, **notes | {"resources": [{"name": "1", "uri": "note://1"}]})
    settings = releases.environment("staging", start=[sys.executable, "served.py", str(configured.path), "{port}"])
    begin(releases, preview=None, environments={"staging": settings})
    releases("deploy")

    configured.configure(**BASE, **notes | {"resources": [{"name": "2", "uri": "other://2"}]})
    assert releases("verify").outcome == (0, "VERIFIED")
    configured.configure(**BASE | {"prompts": []}, **notes)
    assert releases("verify").outcome == (1, "SURFACE_DRIFT")


def test_a_resource_that_is_only_data_may_go_with_a_reload_and_a_fixed_one_may_not(releases, configured):
    def serve(*uris):
        configured.configure(resources=[{"name": "n", "uri": uri} for uri in uris])

    serve("note://fixed")
    reset = f"[ ! -e {configured.path}.next ] || mv {configured.path}.next {configured.path}"
    start = f"{reset}; exec {sys.executable} served.py {configured.path} {{port}}"
    begin(releases, preview=None, environments={"staging": releases.environment("staging", start=start)})
    releases("deploy")
    outcomes = []
    for number, after_restart in enumerate((["note://fixed"], [])):
        serve(*after_restart)
        configured.path.rename(f"{configured.path}.next")
        serve("note://fixed", "note://7")
        releases.merge_by_hand(f"change{number}")
        outcomes.append(releases("deploy").outcome)

    assert outcomes == [(0, "DONE"), (1, "SCHEMA_BREAKING")]
