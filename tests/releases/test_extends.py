"""Loading a project's playbook: `extends`, `cwd` and `environments`."""

import pytest

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.playbook import file
from rollproof_playbooks.playbook.definitions import server_definitions
from rollproof_playbooks.playbook.environments import list_environments, list_serving_target

pytestmark = pytest.mark.quick

BASE = "version: 1\nupstream: {remote: origin}\n"
SERVER = "{start: serve, url: 'http://127.0.0.1:%d/mcp'%s}"
PROJECT = f"{BASE}setup: [a, b]\nchecks: {{unit: {{run: x, timeout: 5}}, lint: y}}\n"
PROJECT += f"environments: {{live: {SERVER % (1, '')}}}\n"


def load(repo, files):
    for name, text in files.items():
        repo.write(name, text)
    return file.load(str(repo.path / next(iter(files))), repo.path).playbook


@pytest.mark.parametrize("saved_as", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n")])
def test_mappings_merge_by_key_and_lists_are_replaced(repo, saved_as):
    change = "extends: ../rollout.yaml\nsetup: [c]\nchecks:\n  unit: {run: z}\n  lint:\n  new: w\n"

    playbook = load(repo, {"changes/größe.yaml": saved_as(change), "rollout.yaml": saved_as(PROJECT)})

    assert [command.text for command in playbook.setup] == ["c"]
    assert {name: check.text for name, check in playbook.checks.items()} == {"unit": "z", "lint": "y", "new": "w"}
    assert playbook.checks["unit"].timeout == 5
    assert playbook.cwd == ""


def test_a_change_onto_another_branch_does_not_take_the_environments_along(repo):
    playbook = load(
        repo, {"fix.yaml": "extends: rollout.yaml\nupstream: {branch: release-1}\n", "rollout.yaml": PROJECT}
    )

    assert playbook.upstream.branch == "release-1"
    assert list_serving_target(playbook) == []


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a.yaml": "extends: b.yaml\n", "b.yaml": "extends: ./a.yaml\n"},
            "b.yaml:1: extends: these playbooks extend each other",
        ),
        ({"a.yaml": "extends: missing.yaml\n"}, "missing.yaml: no such file"),
        ({"a.yaml": "extends: [b.yaml]\n"}, "expected the path of one playbook"),
        ({"a.yaml": "extends: b.yaml\nenvironments: {}\n", "b.yaml": PROJECT}, "a.yaml:2: environments: a file with"),
        ({"a.yaml": "extends: b.yaml\ncheks: {}\n", "b.yaml": PROJECT}, "a.yaml:2: cheks: unknown key"),
        ({"a.yaml": "extends: b.yaml\n", "b.yaml": PROJECT + "cheks: {}\n"}, "b.yaml:6: cheks: unknown key"),
        ({"a.yaml": f"{BASE}environments: {{a: {SERVER % (1, ', after: b')}}}"}, "no environment is named b"),
        (
            {"a.yaml": f"{BASE}environments: {{a: {SERVER % (1, ', after: b')}, b: {SERVER % (2, ', after: a')}}}"},
            "these environments come after each other",
        ),
        ({"a.yaml": f"{BASE}environments: {{a: {SERVER % (1, '')}, b: {SERVER % (1, '')}}}"}, "a has the same port"),
        ({"a.yaml": f"{PROJECT}runtime: {SERVER % (2, '')}"}, "either runtime or environments"),
        ({"a.yaml": f"{BASE}cwd: ../outside"}, "stays inside the repository"),
    ],
)
def test_a_broken_playbook_says_what_and_where(repo, files, message):
    with pytest.raises(RollproofError) as raised:
        load(repo, files)

    assert message in raised.value.message


@pytest.mark.parametrize(
    ("keys", "cwd"),
    [("", "packages/a"), ("cwd: .", ""), ("cwd: packages/b/", "packages/b"), ("name: x\nchange: {source: x}", "")],
)
def test_where_the_commands_run(repo, keys, cwd):
    assert load(repo, {"packages/a/rollout.yaml": BASE + keys}).cwd == cwd


def test_runtime_is_one_environment_with_the_same_definitions(repo):
    (old,) = list_environments(load(repo, {"a.yaml": f"{BASE}runtime: {SERVER % (1, ', build: make')}"}))
    (new,) = list_environments(
        load(repo, {"a.yaml": f"{BASE}environments: {{x: {SERVER % (1, ', build: make, approval: true')}}}"})
    )

    assert old.name == "default"
    assert old.key == new.key
    assert server_definitions(old) == server_definitions(new)
