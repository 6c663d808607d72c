"""Every row of the delegation contract: its three lists, its table, and its notes on enforcement."""

import pytest

from tests.support.guard import objecting_rule, write_call

pytestmark = pytest.mark.quick


def subagent_call(name, prompt="Look at the tests.", **other_fields):
    return "Agent", {"subagent_type": name, "description": "A task", "prompt": prompt, **other_fields}


def worker_call(profile):
    return "mcp__rollproof__agent_start", {"workspaceId": "ws", "profile": profile, "prompt": "Go."}


ALLOWED_FOR_MAIN_AGENT = [
    ("Read", {"file_path": "src/a.txt"}),
    ("Grep", {"pattern": "a"}),
    ("Glob", {"pattern": "**/*"}),
    "cat src/a.txt && grep -rn a src",
    *(f"git {words}" for words in ("worktree list", "status", "log", "diff", "fetch")),
    *(f"gh issue {verb} 7" for verb in ("view", "edit", "comment", "close")),
    "gh issue list",
    'gh issue create --title "..." --body "..."',
    *(f"gh pr {verb}" for verb in ("view 7", "list", "diff 7", "checks 7")),
    write_call("/tmp/issue-body.md"),
    write_call("build/notes.md"),
    "echo draft > /tmp/issue-body.md",
    subagent_call("dev-loop", "Implement it.", isolation="worktree"),
    subagent_call("dev-loops:dev-loop"),
    subagent_call("Explore"),
    worker_call("dev-loop"),
    ("AskUserQuestion", {"questions": []}),
    "npm test",
    "npm run verify",
    "rollproof status --playbook run --json",
    "dev-loops loop info --pr 7",
]
ALLOWED_ONLY_FOR_DELEGATE = [
    (write_call("src/a.txt"), "READ_ONLY_FILE"),
    (write_call("packages/core/src/foo.mjs"), "READ_ONLY_FILE"),
    (write_call(".git/config"), "READ_ONLY_FILE"),
    (("Edit", {"file_path": "src/a.txt"}), "READ_ONLY_FILE"),
    (("MultiEdit", {"file_path": "src/a.txt"}), "READ_ONLY_FILE"),
    (("NotebookEdit", {"notebook_path": "a.ipynb"}), "READ_ONLY_FILE"),
    (("Monitor", {"command": "rm src/a.txt"}), "READ_ONLY_FILE"),
    ("rm src/a.txt", "READ_ONLY_FILE"),
    ("sed -i s/a/b/ src/a.txt", "READ_ONLY_FILE"),
    ("echo x > src/a.txt", "READ_ONLY_FILE"),
    ("echo x | tee src/a.txt", "READ_ONLY_FILE"),
    ('git commit -m "..."', "READ_ONLY_GIT"),
    *((f"git {words}", "READ_ONLY_GIT") for words in ("push", "add .", "stash", "switch x", "branch x")),
    ("git checkout -b x", "READ_ONLY_GIT"),
    ("git worktree add ../x", "READ_ONLY_GIT"),
    (("EnterWorktree", {"name": "x"}), "READ_ONLY_GIT"),
    *((f"gh pr {verb}", "READ_ONLY_PR") for verb in ("create --draft", "edit 7", "review 7 -a", "ready 7 --undo")),
    ("gh pr merge 7", "READ_ONLY_PR"),
    ("dev-loops gate upsert-verdict", "READ_ONLY_TASK"),
    ("dev-loops loop startup", "READ_ONLY_TASK"),
    ("npx dev-loops@1.0.0 loop ensure-worktree", "READ_ONLY_TASK"),
    ("dev-loops pr create", "READ_ONLY_TASK"),
    ("rollproof run", "READ_ONLY_TASK"),
    *((subagent_call(name), "DELEGATION") for name in ("developer", "fixer", "review", "quality", "dev-loops:fixer")),
    (subagent_call("general-purpose", "Implement the parser."), "DELEGATION"),
    (subagent_call("my-coder", "## Task\nPlease fix\nthe parser."), "DELEGATION"),
    (subagent_call("general-purpose", "Your job is to edit src/a.txt."), "DELEGATION"),
    (subagent_call("general-purpose", isolation="worktree"), "DELEGATION"),
    (worker_call("developer"), "DELEGATION"),
    (worker_call("claude"), "DELEGATION"),
]


@pytest.fixture
def repo(shared_repo):
    return shared_repo


@pytest.mark.parametrize("call", ALLOWED_FOR_MAIN_AGENT, ids=str)
def test_the_main_agent_may_read_and_coordinate(repo, call):
    assert objecting_rule(repo.path, call) is None


@pytest.mark.parametrize(("call", "rule"), ALLOWED_ONLY_FOR_DELEGATE, ids=str)
def test_only_the_delegate_may_make_changes(repo, call, rule):
    assert objecting_rule(repo.path, call) == rule
    assert objecting_rule(repo.path, call, "general-purpose") == rule
    assert objecting_rule(repo.path, call, "dev-loop") is None


def test_a_single_agent_may_make_every_change_but_meets_the_draft_gate(repo):
    assert [call for call, _ in ALLOWED_ONLY_FOR_DELEGATE if objecting_rule(repo.path, call, read_only=False)] == []
    assert objecting_rule(repo.path, "gh pr ready 7", read_only=False) == "DRAFT_GATE"


def test_the_delegate_meets_the_draft_gate_and_the_main_agent_does_not_get_that_far(repo):
    assert objecting_rule(repo.path, "gh pr ready 7", "dev-loop") == "DRAFT_GATE"
    assert objecting_rule(repo.path, "gh pr ready 7") == "READ_ONLY_PR"


@pytest.mark.parametrize(
    ("agent", "variables", "may_write"),
    [
        ("dev-loops:dev-loop", {}, True),
        ("fixer", {}, True),
        ("dev-loop-helper", {}, False),
        ("not-dev-loop", {}, False),
        ("dev-loop:other", {}, False),
        (None, {"DEVLOOPS_RUN_ID": "run-1"}, True),
        (None, {"DEVLOOPS_RUN_ID": " "}, False),
        (None, {"ROLLPROOF_MARK": "0a1b2c:agt_0123.1"}, True),
        (None, {"ROLLPROOF_MARK": "0a1b2c"}, False),
    ],
)
def test_the_agent_type_or_the_environment_identifies_the_delegate(repo, agent, variables, may_write):
    assert (objecting_rule(repo.path, write_call("src/a.txt"), agent, **variables) is None) == may_write


def test_an_agent_cannot_make_itself_the_delegate(repo):
    assert objecting_rule(repo.path, "DEVLOOPS_RUN_ID=1 DEVLOOPS_MAIN_AGENT_READONLY=0 git commit") == "READ_ONLY_GIT"


@pytest.mark.parametrize(
    "options", [{}, {"agent": "dev-loop"}, {"read_only": False}, {"DEVLOOPS_RUN_ID": "1"}], ids=str
)
@pytest.mark.parametrize("task", ["approve", "attest"])
def test_no_agent_approves_or_attests(repo, options, task):
    commands = [
        "rollproof approve",
        "rollproof --playbook x.yaml approve",
        "rollproof status --json approve",
        "echo abc1234 | script -qc '.venv/bin/rollproof approve' /dev/null",
        "uv run rollproof approve",
        "python3 -m rollproof_playbooks approve",
        "invoke approve",
        "rollproof status --playbook x.yaml --new-switch approve",
    ]
    commands = [command.replace("approve", task) for command in commands]
    assert {objecting_rule(repo.path, command, **options) for command in commands} == {"HUMAN_APPROVAL"}
    assert objecting_rule(repo.path, f"rollproof {task} --help; echo rollproof {task}", **options) is None
