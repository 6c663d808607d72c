"""The examples in the docs, run as a reader would type them. Those of hosts and replay are with those features."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rollproof_playbooks.playbook.model import Playbook
from rollproof_runtime import config, documents
from tests.support.processes import ROLLPROOF, eventually, free_port, is_listening
from tests.support.programs import search_path
from tests.support.projects import typing
from tests.support.servers import configure
from tests.support.surfaces import TEXT, tool

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", TOP / "CHANGELOG.md", *sorted((TOP / "docs").glob("*.md"))]


def blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", next(p for p in PAGES if p.name == page).read_text(), re.DOTALL)


def run(script, folder, replaced=(), stdin=subprocess.DEVNULL, **variables):
    """Every command in it must succeed."""
    for placeholder, value in dict(replaced).items():
        assert placeholder in script
        script = script.replace(placeholder, str(value))
    environment = os.environ | {"PATH": search_path()} | variables
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, stdin=stdin, capture_output=True, text=True, check=False
    )
    assert not done.returncode, script + done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    "page",
    [
        "playbook.md",
        "github.md",
        "reload.md",
        "environments.md",
        "lint.md",
        "preview.md",
        "flows.md",
        "authentication.md",
    ],
)
def test_playbook_fragments_load(page):
    around = yaml.safe_load(blocks("playbook.md", "yaml")[0])
    around["witnesses"] = {"search-exists": {"run": "x", "failsWith": "x"}}
    fragments = [fragment for block in blocks(page, "yaml") for fragment in yaml.safe_load_all(block)]
    for fragment in fragments:
        documents.parse(Playbook, yaml.safe_dump(around | fragment), Path(page), "BAD_PLAYBOOK")
    assert fragments


def test_the_readmes_path_and_the_guard(project):
    commands = "".join(line + "\n" for line in blocks("README.md")[1].splitlines() if line.startswith("rollproof"))
    run(commands, project.checkout.path)
    assert "Add the feature" in project.checkout.read("report.html")
    (guarding,) = blocks("guard.md")
    assert "READ_ONLY_FILE" in run(guarding, project.checkout.path, {"app.py'": "app.py' && exit 1"})


@pytest.mark.parametrize(("check", "exit_code", "output"), [("true", 0, "Proved"), ("false", 1, "check is FAIL")])
def test_a_tasks_file_with_the_users_own_task(project, check, exit_code, output):
    project.playbook_path = project.checkout.path / "rollout.yaml"
    project.playbook(checks={"unit": check})
    project.checkout.write("tasks.py", blocks("rollout.md", "python")[0])

    listed = run("invoke --list", project.checkout.path)
    proved = run("invoke prove 2>&1 || echo exit $?", project.checkout.path)
    dry = run("invoke --dry prove 2>&1 || echo exit $?", project.checkout.path)

    assert re.search(r"^ +prove +Port and check", listed, re.MULTILINE)
    assert re.search(r"^ +rehearse ", listed, re.MULTILINE)
    assert output in proved
    assert ("exit 1" in proved) == (exit_code == 1)
    assert "DRY_REFUSED" in dry


def test_completion(tmp_path):
    asking = "COMP_WORDS=(rollproof evidence.rep); _complete_rollproof rollproof evidence.rep; echo ${COMPREPLY[@]}"
    assert run(blocks("rollout.md")[0] + asking, tmp_path) == "evidence.report\n"


def test_an_engineer_and_a_reviewer(project, tmp_path):
    project.playbook_path = project.checkout.path / "rollout.yaml"
    project.playbook(forge={"kind": "local"}, criteria=[{"text": "The migration can be undone.", "attest": True}])
    exporting, reading, attesting, signing, importing = blocks("review.md")
    here, head, reviewer = project.checkout.path, project("run")["head"], {"ROLLPROOF_HOME": str(tmp_path / "other")}
    with typing(f"{head}\n{head}") as terminal:
        run(attesting, here, stdin=terminal)
        assert project("run").exit_code == 4
        digest = {"DIGEST": project("evidence.verify")["digest"]}
        run(exporting, here)
        run(reading + signing, here, digest, stdin=terminal, **reviewer)
    run(importing, here)
    assert project("run").step("approve")["selfApproval"] is False

    verifying, with_cosign = blocks("evidence.md")
    run(verifying, here, digest)
    unpacking = (
        f"mkdir unpacked; cp engineer.pub unpacked; cd unpacked; {sys.executable} -m zipfile -e ../evidence.zip .\n"
    )
    run(unpacking + with_cosign, here, COMMIT=head, TREE=project.checkout.git("rev-parse", "HEAD^{tree}"))


def test_a_week_in_two_environments_and_a_handover(releases, tmp_path):
    production = releases.environment("production", after="staging", approval=True)
    first = releases.begin(environments={"staging": releases.environment("staging"), "production": production})
    releases.follow(releases.follow(releases("deploy")))
    second = releases.merge_by_hand("two")
    tasks, exporting, importing = blocks("environments.md")
    here = releases.checkout.path

    with typing(second) as terminal:
        listed = run(tasks, here, {"# upstream's tip": "|| [ $? = 4 ] #"}, stdin=terminal)
    run(exporting, here)
    run(importing, here, ROLLPROOF_HOME=str(tmp_path / "teammate"))

    assert re.search(f"production +{first[:12]}.*Held", listed)


def test_ci_in_both_forms(github, project):
    project.playbook_path = project.checkout.path / "rollout.yaml"
    project.playbook(forge=github.forge)
    project("run")
    aimed = f"acme/widget --pr 1 --api-url {github.api_url} --settle 50ms"
    run(blocks("github.md")[0], project.checkout.path, {"owner/name --pr 123": aimed})


def test_serving_and_checking_a_server(tmp_path):
    (tmp_path / "runtime.yaml").write_text(blocks("runtime.md", "yaml")[0])
    assert config.load(tmp_path / "runtime.yaml").allowed_roots == ((Path.home() / "src").resolve(),)
    configure(tmp_path, tmp_path)
    (tmp_path / "profiles/shell.md").write_text(blocks("runtime.md", "markdown")[0])
    (serving, suite), port = blocks("runtime.md"), free_port()
    on_stdio, on_http = serving.replace("8765", str(port)).splitlines()
    run(on_stdio, tmp_path)
    run(suite, tmp_path, {"~/src": f"{tmp_path} --only preflight"})

    secret = {"ROLLPROOF_TOKEN": "runtime-secret", "PATH": str(Path(ROLLPROOF).parent) + os.pathsep + os.defpath}
    with subprocess.Popen(f"exec {on_http}", shell=True, cwd=tmp_path, env=os.environ | secret) as server:
        try:
            eventually(lambda: is_listening(port))
            ours = {"node dist/server.js": "rollproof serve", "search,search.query": "agent_start.prompt", "8765": port}
            run(blocks("checking.md")[1], tmp_path, ours, MY_TOKEN="runtime-secret")
        finally:
            server.terminate()


def test_the_first_check_of_a_server_prints_what_the_page_shows(configured, tmp_path):
    tools = [
        tool("add_note", {"text": TEXT | {"maxLength": 9}}),
        tool("list_notes", {"filter[tag]": TEXT}),
        tool("search"),
    ]
    configured.configure(tools=tools)
    _title, *expected = blocks("checking.md", "text")[0].splitlines()
    ours = {"'node dist/server.js'": f"'{configured.command}' || [ $? = 1 ]"}

    printed = run(blocks("checking.md")[0], tmp_path, ours)

    unwrapped = " ".join(printed.split())
    assert [line for line in expected if " ".join(line.split()) not in unwrapped] == []
