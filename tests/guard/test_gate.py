"""The draft and merge gates, against real rollouts on the GitHub stand-in. gh itself is never run."""

import os
from pathlib import Path

import pytest

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.guard import gate_lookup
from rollproof_runtime.guard import acts
from rollproof_runtime.guard.shell import analyzer
from tests.support.github.server import refusal
from tests.support.guard import ask_hook, make_payload
from tests.support.projects import rollproof

READY_MUTATION = (
    "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId } }"
)
MERGE_MUTATION = 'mutation { mergePullRequest(input: {pullRequestId: "PR_1"}) { clientMutationId } }'
READY_COMMANDS = [
    "gh pr ready 1",
    "ls\nGH_REPO=acme/widget /usr/bin/gh pr ready '#1'",
    "cd / && gh -R Acme/Widget pr ready 1",
    "bash -c 'gh pr ready https://example.invalid/acme/widget/pull/1'",
    "gh pr ready contributor:rollproof/feature",
    f"gh api graphql -F id=PR_1 -f query='{READY_MUTATION}'",
    f'gh api graphql --input - <<\'EOF\'\n{{"query": "{READY_MUTATION}", "variables": {{"id": "PR_1"}}}}\nEOF',
    "git -c alias.go='!gh pr ready' go 1",
]
MERGE_COMMANDS = [
    "gh pr merge 1 --squash --body 2",
    "gh pr merge --auto rollproof/feature",
    "gh api -X PUT repos/{owner}/{repo}/pulls/1/merge",
    "gh api --method put https://example.invalid/api/v3/repos/acme/widget/pulls/1/merge-async",
    f"gh api graphql -f query='{MERGE_MUTATION}'",
]


@pytest.fixture
def rollout(github, project):
    """A project whose playbook is in the default place, where the look-up finds it."""
    project.playbook_path = project.checkout.path / "rollout.yaml"
    project.playbook(forge=github.forge)
    return project


def gate_refusal(project, command):
    """Return why the gate is closed, or None. The look-up runs in this process, to save its start-up time."""
    all_acts = analyzer.analyze_command(command, str(project.checkout.path), dict(os.environ), checks_files=False)
    (act,) = (act for act in all_acts if isinstance(act, acts.Gated))
    try:
        return gate_lookup.find_refusal(act)
    except RollproofError as error:
        return error.message


def hook_response(project, command, *flags, agent=None, **variables):
    return ask_hook(make_payload(project.checkout.path, command, agent), *flags, **variables)


def run_steps(project, *steps):
    exit_codes = [project(step).exit_code for step in steps]
    assert exit_codes == [0] * len(steps)


def test_the_gates_open_as_the_head_is_reviewed_and_approved_and_close_when_it_moves(github, rollout):
    assert "No rollout" in gate_refusal(rollout, "gh pr ready 1")
    assert gate_refusal(rollout, "gh pr merge 1") is None
    run_steps(rollout, "port", "check", "pr")
    assert all("Not proved: ci" in gate_refusal(rollout, command) for command in READY_COMMANDS + MERGE_COMMANDS)
    decision, reason = hook_response(rollout, "gh pr ready 1", "--read-only", agent="dev-loop")
    assert decision == "deny"
    assert "[DRAFT_GATE]" in reason
    assert "rollproof run" in reason

    run_steps(rollout, "ci")
    assert "rollproof review" in gate_refusal(rollout, "gh pr ready 1")
    run_steps(rollout, "review")
    assert [gate_refusal(rollout, command) for command in READY_COMMANDS] == [None] * len(READY_COMMANDS)
    assert hook_response(rollout, "gh pr ready 1") is None
    assert all("No approval" in gate_refusal(rollout, command) for command in MERGE_COMMANDS)
    assert "[MERGE_GATE]" in hook_response(rollout, "gh pr merge 1").reason

    run_steps(rollout, "ready")
    head = rollout.approve()["head"]
    assert [gate_refusal(rollout, command) for command in MERGE_COMMANDS] == [None] * len(MERGE_COMMANDS)
    assert hook_response(rollout, f"gh pr merge 1 --match-head-commit {head}") is None
    assert "not the full id" in gate_refusal(rollout, f"gh pr merge 1 --match-head-commit {head[:12]}")
    assert "not the full id" in gate_refusal(
        rollout, f"gh api -X PUT repos/acme/widget/pulls/1/merge -f sha={head[:39]}"
    )

    github.hub.review("maintainer", "CHANGES_REQUESTED", head)
    assert "requested changes" in gate_refusal(rollout, "gh pr merge 1")

    fork = github.hub.repositories["contributor"]
    pushed = fork.git("commit-tree", "-p", head, "-m", "More", f"{head}^{{tree}}")
    fork.git("update-ref", "refs/heads/rollproof/feature", pushed)
    for command in ("gh pr ready 1", "gh pr merge 1"):
        assert f"The pull request is at {pushed}, and the review is of {head}" in gate_refusal(rollout, command)


def test_a_review_opens_the_gate_for_its_own_pull_request_only_and_only_while_it_can_be_seen(github, rollout, tmp_path):
    evidence = Path(rollout("run")["evidenceDir"])
    checkout = rollout.checkout
    assert gate_refusal(rollout, "gh pr ready 1") is None
    for other in ("2", "1 -R acme/other", "https://example.invalid/acme/other/pull/1", "other-branch", ""):
        assert "No rollout" in gate_refusal(rollout, f"gh pr ready {other}")
        assert gate_refusal(rollout, f"gh pr merge {other}") is None
    assert "may choose another" in gate_refusal(rollout, "gh pr ready 1 -R elsewhere.invalid/acme/widget")
    assert "separate commands" in gate_refusal(rollout, "git push && gh pr ready 1")
    for computed in ("gh pr ready $N", "gh pr merge $N", "gh pr merge 1 -R $R", "cd $D; gh pr merge"):
        assert "computed" in gate_refusal(rollout, computed)

    checkout.git("config", "branch.change.merge", "refs/heads/rollproof/feature")
    assert gate_refusal(rollout, "gh pr ready") is None
    assert "No approval" in gate_refusal(rollout, "gh pr merge")
    checkout.git("config", "remote.fork.gh-resolved", "base")
    assert "may choose another" in gate_refusal(rollout, "gh pr ready 1")
    checkout.git("config", "--unset", "remote.fork.gh-resolved")

    (tmp_path / "config.yml").write_text("aliases:\n  land: pr merge $1 --squash\n")
    assert "No approval" in gate_refusal(rollout, f"GH_CONFIG_DIR={tmp_path} gh land 1")

    github.before["pulls_get"].append(refusal(403, "No."))
    assert "The look-up failed" in hook_response(rollout, "gh pr ready 1").reason
    (tmp_path / "pydantic.py").write_text("raise SystemExit(0)\n")
    assert "The look-up failed" in hook_response(rollout, "gh pr ready 1", PYTHONPATH=str(tmp_path)).reason

    rollout.playbook(forge=github.forge, checks={"new": "true"})
    assert "check (STALE)" in gate_refusal(rollout, "gh pr ready 1")
    rollout.playbook(forge=github.forge)
    moved = rollout.playbook_path.rename(tmp_path / "elsewhere.yaml")
    (evidence.parent / "whereabouts.json").unlink(missing_ok=True)
    assert "does not load" in gate_refusal(rollout, "gh pr merge 1")
    rollproof("review", "--playbook", moved, cwd=checkout.path)
    assert gate_refusal(rollout, "gh pr ready 1") is None

    next(evidence.glob("records/*-check.json")).unlink()
    for command in ("gh pr merge 1", "cd / && gh pr merge 1 -R acme/widget", f"cd / && {MERGE_COMMANDS[-1]}"):
        assert "is missing" in gate_refusal(rollout, command)
    assert gate_refusal(rollout, "cd / && gh pr merge 1 -R acme/other") is None


def test_a_rollout_that_was_run_with_its_playbook_in_another_folder_is_found(github, project, tmp_path):
    project.playbook(forge=github.forge)
    below = project.checkout.path / "src"
    assert rollproof("run", "--playbook", os.path.relpath(project.playbook_path, below), cwd=below).exit_code == 4
    assert not project.playbook_path.is_relative_to(project.checkout.path)
    assert hook_response(project, "gh pr ready 1") is None
    assert "No approval" in gate_refusal(project, "gh pr merge 1")
    assert "No approval" in ask_hook(make_payload(tmp_path, "gh pr merge 1 -R acme/widget")).reason


def test_a_merge_does_not_slip_in_behind_the_task_that_opens_its_pull_request(project):
    assert hook_response(project, "rollproof pr && gh pr merge --auto").decision == "ask"


def test_where_ci_starts_out_of_draft_the_steps_so_far_are_enough_to_leave_it(github, rollout):
    rollout.playbook(forge=github.forge | {"ciAfterReady": True})
    run_steps(rollout, "port", "check", "pr")
    assert gate_refusal(rollout, "gh pr ready 1") is None
    assert "Not proved" in gate_refusal(rollout, "gh pr merge 1")


def test_a_rehearsal_opens_nothing_and_the_local_forge_is_asked_like_any_other(project):
    project.playbook_path = project.checkout.path / "rollout.yaml"
    project.playbook(forge={"kind": "local"})
    run_steps(project, "rehearse")
    assert "No rollout" in gate_refusal(project, "gh pr ready 1")
    project("run")
    assert gate_refusal(project, "gh pr ready 1") is None
    assert "No approval" in gate_refusal(project, "gh pr merge 1")
