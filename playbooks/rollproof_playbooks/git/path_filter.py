"""Apply the playbook's `include` and `exclude` to commits, and refuse a filter that cannot be what the user meant."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.git.commits import list_changes, to_lines
from rollproof_playbooks.playbook.model import ChangeSettings
from rollproof_runtime.git import Git, escape_undecodable

_BAD_FILTER = "BAD_PATH_FILTER"


def find_forbidden_paths(git: Git, commits: Sequence[str], change: ChangeSettings) -> dict[str, set[str]]:
    """Return, for each commit, the paths that it changes and that the playbook keeps out."""
    if not (change.include or change.exclude):
        return {commit: set() for commit in commits}
    # The ":()" keeps a leading colon from being read as magic.
    pathspecs = [*(f":(){path}" for path in change.include), *(f":(exclude){path}" for path in change.exclude)]
    changed = list_changes(git, commits)
    allowed = list_changes(git, commits, *pathspecs)
    return {commit: changed[commit].keys() - allowed[commit].keys() for commit in commits}


def refuse_missed_exclusions(git: Git, commits: Sequence[str], ported: set[str], change: ChangeSettings) -> None:
    """Refuse an exclusion that matches nothing in the change, while a path with a like name would be ported."""
    for pattern in change.exclude:
        if pattern.startswith("./") or list_changes(git, commits, f":(){pattern}"):
            continue
        name = pattern.strip("/").removeprefix("**/").lower()
        for path in sorted(ported):
            if fnmatchcase(f"/{path.lower()}/", f"*/{name}/*"):
                raise RollproofError(
                    _BAD_FILTER,
                    f"change.exclude: {pattern} matches nothing in the change, but {escape_undecodable(path)} would "
                    f"be ported. Paths start at the top of the repository. Give the whole path to exclude that file, "
                    f"or write ./{pattern} to port it.",
                )


def refuse_split_renames(git: Git, commits: Sequence[str], deleted: set[str], forbidden: set[str]) -> None:
    """Refuse a filter that keeps out a file's new name, so that the port would only delete the file.

    `deleted` holds the files that the filtered change removes from upstream.
    """
    if not deleted or not forbidden:
        return
    options = ("--stdin", "--no-commit-id", "-r", "-z", "--find-renames", "-l0", "--diff-filter=R", "--name-status")
    fields = git.read_fields("diff-tree", *options, stdin=to_lines(commits))
    original_names: dict[str, str] = {}
    for old, new in zip(fields[1::3], fields[2::3], strict=True):
        original = original_names[new] = original_names.get(old, old)
        if original in deleted and new in forbidden:
            raise RollproofError(
                _BAD_FILTER,
                escape_undecodable(
                    f"change: {original} was renamed to {new}, which the playbook keeps out, so the port would delete "
                    f"the file. Exclude {original} too, or let {new} in."
                ),
            )
