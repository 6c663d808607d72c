"""Read commits and the paths that they change."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rollproof_runtime.git import Git

_FORMAT = "--format=%H%n%P%n%T%n%ae%n%at%n%s"


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    tree: str
    author: str
    """The author's email address, in lower case."""
    authored_at: str
    subject: str

    @property
    def first_parent(self) -> str | None:
        return self.parents[0] if self.parents else None

    @property
    def identity(self) -> tuple[str, str, str]:
        """What stays the same when the commit is replayed."""
        return self.author, self.authored_at, self.subject


def list_commits(git: Git, *revisions: str, options: tuple[str, ...] = ()) -> list[Commit]:
    """Return the commits that revisions such as A..B select, with parents before their children."""
    return _log(git, revisions, "--reverse", "--topo-order", *options)


def read_commits(git: Git, ids: Iterable[str]) -> list[Commit]:
    """Return these commits, in the same order."""
    return _log(git, tuple(ids), "--no-walk=unsorted")


def list_changes(git: Git, commits: Iterable[str], *pathspecs: str) -> defaultdict[str, dict[str, str]]:
    """Return each commit's changed paths, each with its new mode and object id."""
    changes: defaultdict[str, dict[str, str]] = defaultdict(dict)
    stdin = to_lines(commits)
    if not stdin:
        return changes
    command = ("diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames", "--", *pathspecs)
    fields = iter(git.read_fields(*command, stdin=stdin))
    # git prints a commit's id, and then two fields for each of its changes: ":MODE MODE ID ID STATUS" and the path.
    for field in fields:
        if not field.startswith(":"):
            entries = changes[field]
        else:
            _old_mode, new_mode, _old_id, new_id, _status = field.split()
            entries[next(fields)] = f"{new_mode} {new_id}"
    return changes


def to_lines(revisions: Iterable[str]) -> bytes:
    """Encode revisions for git's --stdin."""
    return "".join(f"{revision}\n" for revision in revisions).encode(errors="surrogateescape")


def _log(git: Git, revisions: tuple[str, ...], *options: str) -> list[Commit]:
    if not revisions:
        return []
    commits = []
    for entry in git.read_fields("log", "-z", "--stdin", _FORMAT, *options, stdin=to_lines(revisions)):
        commit_id, parents, tree, author, authored_at, subject = _decode_latin1(entry).split("\n", 5)
        commits.append(Commit(commit_id, tuple(parents.split()), tree, author.lower(), authored_at, subject))
    return commits


def _decode_latin1(text: str) -> str:
    """Read each byte that is not UTF-8 as Latin-1, as git does when it replays a commit."""
    return re.sub("[\udc80-\udcff]", lambda match: chr(ord(match[0]) - 0xDC00), text)
