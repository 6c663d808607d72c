"""Table tests for the rules behind `port` and `check`."""

import json
from pathlib import Path

import pytest

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.checks import load_failures, setup_inputs, test_reports
from rollproof_playbooks.checks.setup_inputs import ObservedReads, PathChange
from rollproof_playbooks.git import ownership
from rollproof_playbooks.git.commits import Commit
from rollproof_playbooks.git.ownership import UpstreamBranch, UpstreamHistory
from rollproof_playbooks.playbook.model import Playbook, Witness
from rollproof_playbooks.rollout.requirements import definition_digest
from rollproof_playbooks.step_specs import Step
from rollproof_runtime import documents

pytestmark = pytest.mark.quick

UNCLEAR = "unclear"
FILE, PROGRAM, LINK, FOLDER, NONE = "100644", "100755", "120000", "040000", "000000"


def on_branch(name, ids, *, target_is_main=True):
    return UpstreamHistory(target_is_main, [UpstreamBranch(name, frozenset(ids), is_main=name == "main")])


@pytest.mark.parametrize(
    ("authors", "history", "source", "expected"),
    [
        ("them me", UpstreamHistory(True), "fix", ""),
        ("them me", UpstreamHistory(True, purged=frozenset("0")), "fix", "0"),
        ("me me", UpstreamHistory(True, purged=frozenset("0")), "fix", UNCLEAR),
        ("me me", UpstreamHistory(True, purged=frozenset("0"), rewritten=frozenset("0")), "fix", "0"),
        ("them them", UpstreamHistory(True, purged=frozenset("01")), "fix", UNCLEAR),
        ("me me", on_branch("main", "0", target_is_main=False), "fix", "0"),
        ("me me", on_branch("main", "01", target_is_main=False), "fix", UNCLEAR),
        ("me me", on_branch("main", "0", target_is_main=False), "release/2.0", UNCLEAR),
        ("me me", on_branch("develop", "0"), "fix", UNCLEAR),
        ("me me", on_branch("v1.x", "0"), "fix", UNCLEAR),
        ("me me", on_branch("staging", "01"), "fix", ""),
        ("them me", on_branch("staging", "01"), "fix", UNCLEAR),
        ("me me", on_branch("release-notes", "0"), "fix", ""),
        ("them me", on_branch("their-feature", "0"), "fix", UNCLEAR),
        ("them me me", on_branch("part-one", "01"), "fix", ""),
        ("them me", on_branch("our-feature", "01"), "fix", ""),
    ],
)
def test_which_commits_belong_to_upstream(authors, history, source, expected):
    commits = [
        Commit(str(n), (str(n - 1),), "tree", author, "0", "Subject") for n, author in enumerate(authors.split())
    ]

    if expected == UNCLEAR:
        with pytest.raises(RollproofError, match=r"A\.\.B"):
            ownership.find_upstream_commits(commits, history, source)
    else:
        assert "".join(ownership.find_upstream_commits(commits, history, source)) == expected


@pytest.mark.parametrize(
    ("change", "runs_again"),
    [
        (PathChange("app/package.json", FILE, FILE), True),
        (PathChange("app/index.js", FILE, FILE), False),
        (PathChange("app/.npmrc", NONE, FILE), True),
        (PathChange("patches/new", NONE, FOLDER), True),
        (PathChange("patches/unread.patch", FILE, FILE), False),
        (PathChange(".nvmrc", NONE, FILE), True),
        (PathChange("src/new.js", NONE, FILE), False),
        (PathChange("src", FOLDER, FOLDER), False),
        (PathChange("src/old.js", FILE, NONE), True),
        (PathChange("src/run.sh", FILE, PROGRAM), True),
        (PathChange("src/link", LINK, LINK), True),
        (PathChange("src/.gitattributes", NONE, FILE), True),
        (PathChange("lib/conf.js", NONE, FILE), True),
        (PathChange("flags/fast", NONE, FILE), True),
    ],
)
def test_which_changes_make_a_setup_run_again(change, runs_again):
    reads = ObservedReads(files=("app/package.json", "lib/conf/index.js"), folders=("patches/",))

    assert bool(setup_inputs.find_cause(reads, "test -e ./flags/fast || npm ci", [change])) is runs_again


@pytest.mark.parametrize("reads", [None, ObservedReads(files=(".git",), folders=())])
def test_a_setup_that_may_depend_on_the_commit_runs_again_for_the_same_tree(reads):
    assert setup_inputs.find_cause(reads, "make", [])


@pytest.mark.parametrize(
    ("script", "is_reopened"),
    [
        ("npm test", False),
        ("npm ci && npm test || exit 1", False),
        ("npm test 2>&1 > log\n", False),
        ("python -c 'import a; a.b()' \"x | y\" \\\n  --flag", False),
        ("npm test | tail", True),
        ("npm run build\nnpm test", True),
        ("a; b", True),
        ("a & wait", True),
        ('echo "$(a | b)"', True),
    ],
)
def test_the_strict_shell_changes_a_definition_only_where_it_can_change_a_result(script, is_reopened):
    def digest(run, step):
        keys = {"version": 1, "name": "x", "upstream": {"remote": "x"}, "change": {"source": "x"}, "checks": {"a": run}}
        return definition_digest(documents.parse(Playbook, json.dumps(keys), Path("rollout.yaml"), "BAD"), step)

    as_before = ["sh", "-c", script]  # This is what a string meant in release 0.2.0.

    assert (digest(script, Step.CHECK) != digest(as_before, Step.CHECK)) is is_reopened
    assert digest(script, Step.RECHECK) == digest(as_before, Step.RECHECK)


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ('<testcase name="a"><skipped type="todo"/><failure/></testcase>', {"skipped": 1}),
        ('<testcase name="a"><skipped/><error/></testcase>', {"error": 1}),
        ('<testcase name="a" status="notrun"/><testcase name="b" status="disabled"/>', {"skipped": 2}),
        ('<testcase name="a" status="run" result="suppressed"/>', {"skipped": 1}),
        ('<testcase name="a" status="fail"/>', {"failed": 1}),
        ('<testsuite failures="1"><testcase name="a"><flakyFailure/></testcase></testsuite>', {"passed": 1}),
        ('<testcase name="a"><failure/><rerunFailure/></testcase>', {"failed": 1}),
        ('<testcase name="a\x01"><system-out>&#27;[1m &#x1B;[m \x1b[m &#10;</system-out></testcase>', {"passed": 1}),
        ('<testcase name="empty.test.mjs" classname="test"/>', {}),
        ('<testcase name="/my project/empty.js" classname="test"/>', {}),
        ('<testcase name="broken.test.mjs" classname="test"><failure/></testcase>', {"error": 1}),
        ('<testcase name="loads index.js" classname="test"/>', {"passed": 1}),
    ],
)
def test_a_junit_report_is_read_as_its_writer_means_it(cases, expected):
    assert test_reports.parse(f"<testsuites>{cases}</testsuites>".encode()).counts() == expected


@pytest.mark.parametrize(
    ("run", "output", "has_run"),
    [
        ("npm test", "AssertionError: expected 2", True),
        ("grep -q on src/feature.conf", "grep: src/feature.conf: No such file or directory", True),
        ("pytest", "E   ModuleNotFoundError: No module named 'feature'\n1 failed in 0.1s", True),
        ("make check", "sh: 0: cannot open tests/limit.sh: No such file", False),
        ("npx vitest run limit", "\x1b[31mNo test files found, exiting with code 1", False),
        ("npx vitest run", "⎯⎯⎯⎯⎯⎯ Failed Suites 1 ⎯⎯⎯⎯⎯⎯⎯", False),
        ("python3 -m tools.verify", "/usr/bin/python3: No module named tools.verify", False),
        ("bash -eo pipefail verify.sh", "bash: verify.sh: No such file or directory", False),
        ("cd app && node verify.js", "  code: 'MODULE_NOT_FOUND',\n  requireStack: []", False),
        ("wc < new.conf", "bash: line 1: new.conf: No such file or directory", True),
        pytest.param("npm test", "x" * 1_000_000, True, id="a long line"),
        ("npx jest", "  ● Test suite failed to run", False),
        ("npm run test:limit", 'npm error Missing script: "test:limit"', False),
        ("go test ./...", "FAIL\texample.test/limit [build failed]", False),
        ("node old.js", "Error: Cannot find module './feature'", False),
        ("python old.py", "Traceback\nImportError: cannot import name 'limit'\n", False),
    ],
)
def test_a_test_that_was_not_found_or_loaded_has_not_run(run, output, has_run):
    witness = Witness.model_validate({"run": run, "failsWith": ".", "files": ["old.js"]})

    reason = load_failures.explain(witness, output.encode(), None, {"src/feature.conf", "tests/limit.sh"})

    assert (reason is None) is has_run
