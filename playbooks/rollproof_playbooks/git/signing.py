"""Sign the ported commits if the user's git signs commits."""

import hashlib
import os
import re

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.git.clone import Clone, as_committer_of
from rollproof_playbooks.git.commits import Commit, list_commits, to_lines
from rollproof_runtime.git import Git

_SIGNING_KEYS = r"^(gpg|user|committer)\."
_SIGNATURE_HEADER = re.compile(rb"^gpgsig(-sha256)? ", re.MULTILINE)
_AUTHOR_HEADER = re.compile(r"^author (?P<name>.*?) ?<(?P<email>.*)> (?P<date>.*)$", re.MULTILINE)


def sign_if_configured(clone: Clone, base: str, head: str) -> str:
    """Return the head of signed copies of `base..head`, or `head` itself if the user does not sign commits.

    A signature differs each time, so the result is kept in a ref, and the same port keeps the same head.
    """
    user_git = clone.repository.git
    if user_git.try_run("config", "--type=bool", "commit.gpgSign").output != b"true\n":
        return head
    settings = user_repo.read_settings(user_git, _SIGNING_KEYS)
    ref = f"refs/rollproof/signed/{head}-{hashlib.sha256(ascii(settings).encode()).hexdigest()[:12]}"
    if signed := clone.git.resolve_commit(ref):
        return signed
    # The committer is the user, because a forge accepts a signature only from the committer's own key.
    signer = as_committer_of(Git(clone.repository.top, variables={"GIT_DIR": str(clone.path)}), head)
    signer = signer.with_settings(*settings)
    parent = base
    for commit in list_commits(clone.git, f"{base}..{head}"):
        if commit.parents == (parent,) and count_signed(clone.git, [commit.id]):
            parent = commit.id
        else:
            parent = _write_signed_copy(signer, commit, parent)
    clone.git.run("update-ref", ref, parent)
    return parent


def count_signed(git: Git, commits: list[str]) -> int:
    """Return how many of these commits have a signature, valid or not."""
    if not commits:
        return 0
    # In this format a message is indented, so none of its lines looks like a header.
    return len(
        _SIGNATURE_HEADER.findall(git.run("log", "--no-walk", "--format=raw", "--stdin", stdin=to_lines(commits)))
    )


def _write_signed_copy(signer: Git, commit: Commit, parent: str) -> str:
    raw_headers, _, message = signer.run("cat-file", "commit", commit.id).partition(b"\n\n")
    headers = os.fsdecode(raw_headers)
    author = _AUTHOR_HEADER.search(headers)
    assert author
    encoding = re.search(r"^encoding (.*)$", headers, re.MULTILINE)
    git = signer.with_settings(("i18n.commitEncoding", encoding[1] if encoding else "UTF-8")).with_variables(
        GIT_AUTHOR_NAME=author["name"],
        GIT_AUTHOR_EMAIL=author["email"],
        GIT_AUTHOR_DATE=f"@{author['date']}",
        GIT_COMMITTER_DATE=f"@{author['date']}",
    )
    result = git.try_run("commit-tree", "--gpg-sign", "-p", parent, commit.tree, stdin=message)
    if result.code:
        raise UnobservableError(
            "SIGNING_FAILED", f"Your git signs commits, but it could not sign the port: {result.stderr}"
        )
    return result.output.decode().strip()
