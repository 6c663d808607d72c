"""Paths are judged after resolving links, by the repository that holds the target."""

import pytest

from rollproof_runtime.guard import paths
from tests.support.guard import objecting_rule, write_call
from tests.support.repositories import Repo

pytestmark = pytest.mark.quick


FILE = "READ_ONLY_FILE"
SETTINGS = "GUARD_SETTINGS"


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layout")
    repo = Repo.seeded(folder / "work/repo")
    repo.commit("Track what is ignored", {"build/kept.txt": "", ".gitignore": "build/\r\n\r\n*.log\r\n.claude/\r\n"})
    repo.git("remote", "add", "origin", "https://example.invalid/some/other.git")
    repo.git("worktree", "add", "--quiet", folder / "linked")
    Repo.seeded(repo.path / "build/nested")
    Repo.empty(folder / "bare.git", "--bare")
    repo.write(".claude/settings.local.json", "{}")
    for name in ("out", "work/repo-two", "stray/.git"):
        (folder / name).mkdir(parents=True)
    links = {"out/in": "../work/repo/src", "out/dangling": "../work/repo/new", "work/repo/away": "../../out"}
    for name, target in (links | {"work/repo/build/back": "../src", "out/s": "../work/repo/.claude"}).items():
        (folder / name).symlink_to(target)
    return folder


@pytest.mark.parametrize("start", ["work/repo", "work/repo/src", "out"])
@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("work/repo/src/a.txt", FILE),
        ("work/repo/new/deep/file", FILE),
        ("work/repo/:(top)odd [name]*\n", FILE),
        ("work/repo/build/kept.txt", FILE),
        ("work/repo/build/../README.md", FILE),
        ("work/repo/build/back/a.txt", FILE),
        ("work/repo/build/nested/README.md", FILE),
        ("work/repo/.git/x.log", FILE),
        ("work/repo/away/../README.md", FILE),
        ("out/in/a.txt", FILE),
        ("out/in/../README.md", FILE),
        ("out/dangling", FILE),
        ("linked/README.md", FILE),
        ("linked/.git", FILE),
        ("bare.git/config", FILE),
        ("work/repo/.claude/settings.local.json", SETTINGS),
        ("out/s/settings.json", SETTINGS),
        ("out/.codex/config.toml", SETTINGS),
        ("work/repo/.claude/plan.md", None),
        ("work/repo/build/new/file", None),
        ("work/repo/src/ü ber.log", None),
        ("work/repo/away/file", None),
        ("work/repo-two/file", None),
        ("linked/x.log", None),
        ("stray/file", None),
    ],
)
def test_a_write_is_judged_by_its_real_target(layout, start, path, expected):
    assert objecting_rule(layout / start, write_call(layout / path)) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("rm -rf work", FILE),
        ("mv work elsewhere", FILE),
        ("rm -rf work/repo/build", FILE),
        ("mkdir work/repo/new", FILE),
        ("rm -rf work/repo/.claude", SETTINGS),
        ("rm -rf out work/repo-two", None),
        ("touch work/repo/{1..99}{1..20}.log", None),
        ("touch work/repo/{1..99}{1..20}.log work/repo/last", FILE),
    ],
)
def test_a_command_from_outside_a_repository_is_judged_by_its_targets(layout, command, expected):
    assert objecting_rule(layout, command) == expected


def test_variables_that_point_git_elsewhere_change_nothing(layout):
    elsewhere = {"GIT_DIR": str(layout / "bare.git"), "GIT_INDEX_FILE": "/nonexistent"}
    assert objecting_rule(layout, write_call("work/repo/build/kept.txt"), **elsewhere) == FILE


@pytest.mark.parametrize("form", ["--index-version=2", "--index-version=4", "--split-index"])
def test_the_shortcut_for_a_large_index_gives_the_same_answers(repo, monkeypatch, form):
    monkeypatch.setattr(paths, "LARGE_INDEX_BYTES", 0)
    repo.commit("Track what is ignored", {"build/kept-1.txt": "", "build/kept-2.txt": ""})
    repo.git("update-index", form)
    answers = [
        objecting_rule(repo.path, write_call(name)) for name in ("src/a.txt", "new", "build/kept-2.txt", "build/kept")
    ]
    assert answers == [FILE, FILE, FILE, None]
    assert objecting_rule(repo.path, write_call("build/new")) is None
