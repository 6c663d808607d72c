"""The five rules of workspace/scope.py, with one row for each rule and each of its boundaries."""

import pytest

from rollproof_runtime.workspace.observation import ChangeKind
from rollproof_runtime.workspace.scope import Bounds, Judgment, ScopeState, judge

pytestmark = pytest.mark.quick


FILE = ChangeKind.FILE
NEW = ChangeKind.NEW
PROTECTED = ChangeKind.PROTECTED
CONTROL = ChangeKind.CONTROL

WITHIN = Judgment(ScopeState.WITHIN_SCOPE)
UNKNOWN = Judgment(ScopeState.UNKNOWN)
TOO_MANY = Judgment(ScopeState.SCOPE_VIOLATION, too_many=True)


def outside(*paths, too_many=False):
    return Judgment(ScopeState.SCOPE_VIOLATION, paths, too_many)


@pytest.mark.parametrize("kind", ChangeKind)
def test_with_no_limits_nothing_is_out_of_scope(kind):
    judgment = judge({"outside/file": kind}, Bounds(), "app/", unknown=False)

    assert judgment == WITHIN


# The workspace's folder, the write paths, the changes, and the judgment.
WRITE_PATHS = {
    "the write path itself": ("", ("src/a",), {"src/a": FILE}, WITHIN),
    "a file in it": ("", ("src",), {"src/a": FILE}, WITHIN),
    "a new file deep in it": ("", ("src",), {"src/deep/er/a": NEW}, WITHIN),
    "a new file outside it": ("", ("src",), {"a": NEW}, outside("a")),
    "a folder with a longer name": ("", ("src",), {"src2/a": FILE}, outside("src2/a")),
    "a file with a longer name": ("", ("src/a",), {"src/a.txt": FILE}, outside("src/a.txt")),
    "the same name in another folder": ("", ("src",), {"lib/src/a": FILE}, outside("lib/src/a")),
    "the same name in another case": ("", ("src",), {"SRC/a": FILE}, outside("SRC/a")),
    "the folder above it": ("", ("src/deep",), {"src": FILE}, outside("src")),
    "a glob is a plain name": ("", ("*",), {"a": FILE}, outside("a")),
    "any of several write paths": ("", ("src", "docs"), {"src/a": FILE, "docs/b": FILE}, WITHIN),
    "only the paths outside, sorted": ("", ("src",), {"z": FILE, "src/a": FILE, "b": FILE}, outside("b", "z")),
    "an empty list and no change": ("", (), {}, WITHIN),
    "an empty list and a change": ("", (), {"a": FILE}, outside("a")),
    "the whole workspace": ("", (".",), {"a": FILE, "src/a": FILE}, WITHIN),
    "a protected file in it": ("", ("src",), {"src/.env": PROTECTED}, WITHIN),
    "a protected file in the whole workspace": ("", (".",), {".env": PROTECTED}, WITHIN),
    "a protected file outside it": ("", ("src",), {".env": PROTECTED}, outside(".env")),
    "relative to an inner workspace": ("app/", ("src",), {"app/src/a": FILE}, WITHIN),
    "not relative to the top": ("app/", ("src",), {"src/a": FILE}, outside("src/a")),
    "all of an inner workspace": ("app/", (".",), {"app/a": FILE}, WITHIN),
    "beside an inner workspace": ("app/", (".",), {"app2/a": FILE, "a": FILE}, outside("a", "app2/a")),
}


@pytest.mark.parametrize(("workspace", "write_paths", "changed", "expected"), WRITE_PATHS.values(), ids=WRITE_PATHS)
def test_a_write_path_covers_itself_and_what_is_under_it(workspace, write_paths, changed, expected):
    judgment = judge(changed, Bounds(write_paths), workspace, unknown=False)

    assert judgment == expected


# The workspace's folder, the bounds, the changes, and the judgment.
MAX_FILES = {
    "under the limit": ("", Bounds(max_files=2), {"a": FILE}, WITHIN),
    "at the limit": ("", Bounds(max_files=2), {"a": FILE, "src/b": NEW}, WITHIN),
    "over the limit": ("", Bounds(max_files=2), {"a": FILE, "b": NEW, "c": FILE}, TOO_MANY),
    "zero and no change": ("", Bounds(max_files=0), {}, WITHIN),
    "zero and a change": ("", Bounds(max_files=0), {"a": FILE}, TOO_MANY),
    "in an inner workspace": ("app/", Bounds(max_files=1), {"app/a": FILE}, WITHIN),
    "outside an inner workspace": ("app/", Bounds(max_files=1), {"a": FILE}, outside("a")),
    "zero and a change outside": ("app/", Bounds(max_files=0), {"a": FILE}, outside("a", too_many=True)),
    "a protected file": ("", Bounds(max_files=1), {".env": PROTECTED}, outside(".env")),
    "a protected file in a write path": ("", Bounds(("src",), 1), {"src/.env": PROTECTED}, WITHIN),
    "over the limit in a write path": ("", Bounds(("src",), 1), {"src/a": FILE, "src/b": FILE}, TOO_MANY),
    "both limits broken": ("", Bounds(("src",), 1), {"src/a": FILE, "b": FILE}, outside("b", too_many=True)),
}


@pytest.mark.parametrize(("workspace", "bounds", "changed", "expected"), MAX_FILES.values(), ids=MAX_FILES)
def test_max_files_limits_the_count_and_alone_allows_only_the_workspace(workspace, bounds, changed, expected):
    judgment = judge(changed, bounds, workspace, unknown=False)

    assert judgment == expected


@pytest.mark.parametrize(
    "bounds",
    [Bounds((".",)), Bounds((".git",)), Bounds((".git/config",)), Bounds(max_files=1)],
    ids=["the whole workspace", "its folder", "its own path", "maxFiles alone"],
)
def test_no_write_path_covers_hooks_or_config(bounds):
    judgment = judge({".git/config": CONTROL}, bounds, "", unknown=False)

    assert judgment == outside(".git/config")


# The bounds, the changes, and the judgment when some other path is unknown.
WITH_UNKNOWN_PATHS = {
    "a path outside": (Bounds(("src",)), {"a": FILE}, outside("a")),
    "too many paths": (Bounds(max_files=0), {"a": FILE}, TOO_MANY),
    "an allowed change": (Bounds(("src",)), {"src/a": FILE}, UNKNOWN),
    "no change": (Bounds(("src",)), {}, UNKNOWN),
    "no limits": (Bounds(), {"a": FILE}, UNKNOWN),
}


@pytest.mark.parametrize(("bounds", "changed", "expected"), WITH_UNKNOWN_PATHS.values(), ids=WITH_UNKNOWN_PATHS)
def test_with_unknown_paths_only_a_proven_violation_is_an_answer(bounds, changed, expected):
    judgment = judge(changed, bounds, "", unknown=True)

    assert judgment == expected
