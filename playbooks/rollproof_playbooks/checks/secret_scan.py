"""Look for secrets in the commits of a port. A later commit that removes a secret does not help: all are pushed."""

import codecs
import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from rollproof_evidence import secret_rules
from rollproof_evidence.redaction import Redactor
from rollproof_evidence.text import list_some
from rollproof_playbooks.git.commits import to_lines
from rollproof_playbooks.outcome import StepFailedError
from rollproof_runtime.git import Git, escape_undecodable

_CONTEXT = "--unified=120"
"""A private key is known by its first line, which stays the same when the key is replaced."""
_MESSAGE = "(message)"


class _AddedText(NamedTuple):
    commit: str
    path: str
    text: bytes


def refuse_secrets(git: Git, base: str, head: str, redactor: Redactor, allowed: Collection[str]) -> None:
    """Raise SECRET_IN_CHANGE if `base..head` adds a secret. `allowed` names false alarms, each as PATH:KIND."""
    commits_by_name: dict[str, str] = {}
    log_options = ("--reverse", "--format=%ncommit %H%n%w(0,4,4)%B", "--patch", "--text", _CONTEXT, "--no-prefix")
    log = git.run("log", *log_options, "--find-renames", "--stdin", stdin=to_lines([f"{base}..{head}"]))
    log = re.sub(rb"\n-[^\n]*", b"", log)  # Removed lines reveal nothing new.
    if not any(_find_secrets(log, redactor)):  # One pass over everything is much faster than one for each file.
        return
    for added in _split_added_text(log):
        for kind, secret in _find_secrets(added.text, redactor):
            name = f"{added.path}:{kind}"
            if name not in allowed and name not in commits_by_name and not _is_upstream(git, base, secret):
                commits_by_name[name] = added.commit
    if commits_by_name:
        findings = list_some((f"{name} in commit {commit[:12]}" for name, commit in commits_by_name.items()), 20)
        raise StepFailedError(
            "SECRET_IN_CHANGE",
            f"The change has a secret, so nothing is pushed: {findings}. Remove it from every commit, with "
            "`git commit --amend` or `git rebase -i`. For a false alarm, list its PATH:KIND in change.allowSecrets.",
        )


def _find_secrets(text: bytes, redactor: Redactor) -> Iterator[tuple[str, bytes]]:
    """Yield the kind and the text of each secret. The kind of a known secret is its variable's name."""
    known = list(redactor.find_known(text))
    yield from known
    for found in secret_rules.find_by_shape(text):
        secret = text[found.start : found.end]
        if found.is_certain and not any(form in secret for _, form in known):
            yield found.kind, secret


def _split_added_text(log: bytes) -> Iterator[_AddedText]:
    """Yield each commit's message, and the lines that it adds to each file, with their context."""
    for entry in log.split(b"\ncommit ")[1:]:
        commit, _, rest = entry.partition(b"\n")
        message, *diffs = (b"\n" + rest).split(b"\ndiff --git ")
        yield _AddedText(commit.decode(), _MESSAGE, message)
        for diff in diffs:
            _, has_content, body = diff.partition(b"\n+++ ")
            path, *lines = body.split(b"\n")
            if has_content:
                added = b"\n".join(line[1:] for line in lines if line.startswith((b"+", b" ")))
                yield _AddedText(commit.decode(), _unquote_path(path.removesuffix(b"\t")), added)


def _unquote_path(path: bytes) -> str:
    if path.startswith(b'"'):
        path = codecs.decode(path[1:-1], "unicode_escape").encode("latin-1")
    return escape_undecodable(os.fsdecode(path))


def _is_upstream(git: Git, base: str, secret: bytes) -> bool:
    """Return whether upstream has this text already, so that pushing it reveals nothing."""
    return git.succeeds("grep", "--quiet", "--fixed-strings", "-f", "-", base, stdin=secret)
