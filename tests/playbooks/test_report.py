"""The page, in a real browser, and the same model as Markdown, JSON and terminal text."""

import json
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from rollproof_evidence.store import Store
from rollproof_playbooks.details import E2eDetails
from tests.support import browser as browsers
from tests.support.processes import ROLLPROOF
from tests.support.projects import rollproof
from tests.support.records import claim

MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>[a](b)|`**c**`{{7*7}}"
HOSTILE = f"{MARKUP} \033[2J\u202e"
UNFOLD = "document.querySelectorAll('details').forEach(each => each.open = true) || true"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with browsers.started(tmp_path_factory.mktemp("profile")) as started:
        yield started


def text_of(browser, selector):
    return browser(f"document.querySelector('{selector}').textContent")


def test_the_first_screen_decides_a_passing_a_stale_and_a_failing_rollout(project, browser, tmp_path):
    criteria = [{"text": "It is tested.", "checks": ["unit"]}, {"text": "It is merged.", "steps": ["merge"]}]
    project.playbook(
        forge={"kind": "local"}, checks={"unit": f"! cat poison && echo {'long' * 200}"}, criteria=criteria
    )
    page, colours = tmp_path / "report.html", set()

    def expect(state, exit_code, missing):
        answer = project("evidence.report", "--out", page)
        assert answer.exit_code == exit_code
        assert answer["state"] == state
        for width, height, scheme in ((1280, 720, "light"), (390, 844, "dark")):
            browser.open(page, width, height, scheme)
            assert text_of(browser, "#verdict") == state
            assert text_of(browser, "#head") == project("status")["head"]
            assert missing in text_of(browser, "#missing")
            assert "no witnesses" in text_of(browser, "#relaxed")
            for part in ("verdict", "head", "signer", "missing", "relaxed h3"):
                assert browser(f"document.querySelector('#{part}').getBoundingClientRect().bottom") <= height
            assert browser(f"{UNFOLD}; document.documentElement.scrollWidth") <= width
            assert browser("[...document.links].filter(a => !document.getElementById(a.hash.slice(1))).length") == 0
            colours.add(browser("getComputedStyle(document.body).backgroundColor"))

    project("run")
    expect("PASS", 0, "yet to approve")
    project.checkout.commit("Break it", {"poison": "found in the log\n"})
    expect("STALE", 3, "has changed since the port")
    project("run")
    expect("FAIL", 1, "unit: Exited with code 1")
    assert len(colours) == 2
    assert "found in the log" in text_of(browser, "main")


def test_markup_stays_text_in_the_page_the_pull_request_and_the_terminal(github, project, browser, tmp_path):
    branch = "<b>x</b>&`y`"
    project.checkout.git("checkout", "-b", branch)
    project.checkout.commit(HOSTILE, {"<i>file": HOSTILE + "\n"})
    project.checkout.commit(HOSTILE, {"reply": json.dumps(HOSTILE) + "\n"})
    github.hub.on_head = lambda head: github.hub.workflow(head, "CI", {HOSTILE: "failure"})
    checks, criteria = (
        {MARKUP: ["cat", "<i>file"]},
        [{"text": f"{MARKUP} @everyone #1 www.a.example", "checks": [MARKUP]}],
    )
    project.playbook(name=MARKUP, change={"source": branch}, forge=github.forge, checks=checks, criteria=criteria)
    project("run")
    github.hub.check_runs[0]["html_url"] = "javascript:alert(3)"
    project("ci")
    project.checkout.commit("Make it stale", {"more": "x"})
    project("review")

    argv = [ROLLPROOF, "evidence.report", "--playbook", project.playbook_path, "--out", tmp_path / "report.html"]
    shown = subprocess.run(argv, cwd=project.checkout.path, capture_output=True, text=True, check=False).stdout
    assert MARKUP in shown
    assert "\033" not in shown
    assert "\u202e" not in shown

    browser.open(tmp_path / "report.html")
    assert browser("document.querySelectorAll('img, script, b, i, a[href^=java]').length") == 0
    page = text_of(browser, "main")
    assert page.count(MARKUP) > 8
    assert branch in page
    assert "\u202e" not in page
    assert f"+{MARKUP} \\x1b[2J\\u202e" in page
    assert sum(event.get("method") == "Network.requestWillBeSent" for event in browser.events) == 1

    (tmp_path / "body.html").write_text(
        "<meta charset=utf-8>" + MarkdownIt().enable("table").render(github.hub.pulls[0].body)
    )
    browser.open(tmp_path / "body.html")
    assert browser("document.querySelectorAll('img, script, b, i, a, strong, td code').length") == 0
    body = text_of(browser, "body")
    assert MARKUP in body
    assert branch in body
    assert not any(live in body for live in ("@everyone", "#1", "www.a"))


def test_a_workers_reply_stays_text(browser, tmp_path):
    store = Store(tmp_path / "evidence")
    store.append(claim("port"))
    store.append(claim("merge"))
    store.append(claim("reload"))
    traffic = json.dumps({"tool": "agent_status", "arguments": {}, "result": {}, "text": HOSTILE})
    details = E2eDetails(
        host="sdk",
        host_version=None,
        real_host=False,
        model=None,
        server_version=None,
        advertised=(),
        shown_to_model=None,
        expectations=(),
    )
    store.append(
        claim("e2e", details=details.model_dump(mode="json"), blobs=(store.put("traffic.jsonl", traffic.encode()),))
    )
    rollproof("evidence.report", "--dir", store.folder, "--out", tmp_path / "report.html")
    browser.open(tmp_path / "report.html")
    assert MARKUP in text_of(browser, "main")
    assert browser("document.querySelectorAll('img, script').length") == 0


def test_large_logs_and_diffs_make_a_small_page(project, tmp_path):
    project.checkout.commit("Grow", {f"file{n}": "a line\n" * 3000 for n in range(300)})
    project.checked(checks={"loud": "yes | head -c 30000000; echo the end"})
    project("evidence.report", "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert len(page) < 1_000_000
    assert "the end" in page
    assert "The patch is" in page


def test_markdown_and_json_say_what_the_page_does(project, tmp_path):
    project.checked(checks={"unit": "false"})
    answer = project("evidence.report", "--out", tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text()).items() <= answer.json.items()
    project("evidence.report", "--out", tmp_path / "report.md")
    assert answer["state"] == "FAIL"
    assert (tmp_path / "report.md").read_text().splitlines()[0] == "### Rollproof: FAIL"


def test_evidence_that_does_not_verify_replaces_the_page_with_a_refusal(project, tmp_path):
    evidence, page = Path(project.checked()["evidenceDir"]), tmp_path / "report.html"
    assert project("evidence.report", "--out", page).exit_code == 0
    assert project("evidence.report", "--out", evidence / "head.json").outcome == (2, "BAD_CALL")
    assert rollproof("evidence.report", "--dir", project.playbook_path, "--out", page).outcome == (2, "BAD_ARCHIVE")
    assert "does not verify" in page.read_text()
    assert project("evidence.report", "--out", page).exit_code == 0
    (evidence / "records/000002-check.json").unlink()
    assert project("evidence.report", "--out", page).outcome == (1, "EVIDENCE_MISSING")
    assert "does not verify" in page.read_text()
    assert ">PASS<" not in page.read_text()
