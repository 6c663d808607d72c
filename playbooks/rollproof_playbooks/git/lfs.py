"""Git LFS: fetch the objects that checks need, and upload those that a change adds. `git lfs` does the transfers."""

import os
import re
import shutil
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.text import list_some
from rollproof_playbooks.git import transfer, user_repo
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.git.commits import list_changes, list_commits, to_lines
from rollproof_runtime.git import Git, GitResult, escape_undecodable
from rollproof_runtime.workspace.repository import get_setting

_POINTER = re.compile(rb"\Aversion https://(git-lfs|hawser)\.github\.com/spec/v1\n.*^oid sha256:(\w{64})$", re.S | re.M)
_MAX_POINTER_BYTES = 1024
_SHARED_KEYS = r"^lfs\.(url|pushurl|fetchinclude|fetchexclude)$"
_REMOTE = "rollproof"


def is_installed() -> bool:
    return shutil.which("git-lfs") is not None


def is_used(git: Git, commit: str) -> bool:
    """Return whether any .gitattributes file of a commit puts files into LFS."""
    return git.succeeds("grep", "-q", "-E", "^[^#]*filter=lfs", commit, "--", ":(glob)**/.gitattributes")


def fetch_change(clone: Clone, base: str, head: str) -> set[str]:
    """Make sure that the clone has every LFS object that `base..head` adds, and return their ids."""
    commits = [commit.id for commit in list_commits(clone.git, f"{base}..{head}")]
    paths_by_object = _find_pointers(clone.git, commits)
    if not paths_by_object or not any(is_used(clone.git, commit) for commit in reversed(commits)):
        return set()
    if not is_installed():
        paths = list_some(sorted(paths_by_object.values()))
        raise UnobservableError("LFS_REQUIRED", f"The change has Git LFS files: {paths}. Install git-lfs.")
    if _copy_from_user(clone, set(paths_by_object)):
        result = _transfer(clone, clone.upstream_url, head, "fetch", _REMOTE, *commits)
        if missing := [path for oid, path in paths_by_object.items() if not _object_path(clone.path, oid).exists()]:
            raise UnobservableError(
                "LFS_UNAVAILABLE",
                f"Neither your repository nor upstream gave the Git LFS content of {list_some(sorted(missing))}. "
                f"Run `git lfs fetch --all` for your branch. {result.stderr}",
            )
    return set(paths_by_object)


def upload_change(clone: Clone, url: str, base: str, head: str) -> None:
    """Upload the LFS objects that `base..head` adds. This must come before the push, as in git's own hook."""
    if objects := fetch_change(clone, base, head):
        result = _transfer(clone, url, head, "push", "--object-id", _REMOTE, *sorted(objects))
        if result.code:
            raise UnobservableError("LFS_UNAVAILABLE", f"Could not upload the Git LFS objects: {result.stderr}")


def fill_checkout(clone: Clone, checkout: Git, commit: str) -> None:
    """Replace the pointers in a checkout of `commit` with their content."""
    # The filter never downloads, because the checkout's git has no credentials.
    settings = {
        "lfs.storage": str(clone.path / "lfs"),
        "filter.lfs.clean": "git-lfs clean -- %f",
        "filter.lfs.smudge": "git-lfs smudge --skip -- %f",
        "filter.lfs.process": "git-lfs filter-process --skip",
    }
    for key, value in settings.items():
        checkout.run("config", key, value)
    objects = {line.split()[0] for line in checkout.read_line("lfs", "ls-files", "--long", commit).splitlines()}
    if _copy_from_user(clone, objects):
        result = _transfer(clone, clone.upstream_url, commit, "fetch", _REMOTE, commit)
        if result.code:
            raise UnobservableError("LFS_UNAVAILABLE", f"Could not fetch the Git LFS objects: {result.stderr}")
    checkout.run("lfs", "checkout")


def _find_pointers(git: Git, commits: list[str]) -> dict[str, str]:
    """Map the id of each LFS object that the commits point to, to a path that has it."""
    paths_by_blob = {
        entry.split()[1]: path
        for entries in list_changes(git, commits).values()
        for path, entry in entries.items()
        if entry.startswith("100")
    }
    listing = git.read_line("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=to_lines(paths_by_blob))
    sizes = {blob: int(size) for blob, size in map(str.split, listing.splitlines())}
    small_blobs = [blob for blob, size in sizes.items() if size < _MAX_POINTER_BYTES]
    contents = git.run("cat-file", "--batch=", stdin=to_lines(small_blobs))
    pointers = {}
    start = 1  # Each content has a newline before it and after it.
    for blob in small_blobs:
        if match := _POINTER.match(contents[start : start + sizes[blob]]):
            pointers[match[2].decode()] = escape_undecodable(paths_by_blob[blob])
        start += sizes[blob] + 2
    return pointers


def _object_path(git_dir: Path, oid: str, storage: str = "lfs") -> Path:
    return git_dir / storage / "objects" / oid[:2] / oid[2:4] / oid


def _copy_from_user(clone: Clone, objects: set[str]) -> set[str]:
    """Copy objects from the user's repository into the clone, and return those that are still missing."""
    storage = get_setting(clone.repository.settings(), "lfs.storage") or "lfs"
    missing = set()
    for oid in objects:
        source = _object_path(Path(clone.repository.common_dir), oid, storage)
        target = _object_path(clone.path, oid)
        if target.exists():
            continue
        if source.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(shutil.copyfile(source, target.with_suffix(".part")), target)
        else:
            missing.add(oid)
    return missing


def _transfer(clone: Clone, url: str, commit: str, command: str, *arguments: str) -> GitResult:
    """Run `git lfs` against the LFS server of the git remote at `url`, with the commit's own .lfsconfig."""
    is_on_this_machine = os.path.isabs(url)
    settings = [(f"remote.{_REMOTE}.url", f"file://{url}" if is_on_this_machine else url)]
    settings += user_repo.read_settings(clone.git, _SHARED_KEYS, f"--blob={commit}:.lfsconfig")
    settings += user_repo.read_settings(clone.repository.git, r"^lfs\.")
    for remote in user_repo.find_remote_names(clone.repository, url):
        for key, value in user_repo.read_settings(clone.repository.git, rf"^remote\.{re.escape(remote)}\.lfs"):
            settings.append((f"remote.{_REMOTE}.{key.rpartition('.')[2]}", value))
    if Path(url).is_relative_to(clone.path.parent):  # A rehearsal's forge. Nothing may leave this machine.
        settings += [("lfs.url", f"file://{url}"), ("lfs.pushurl", f"file://{url}")]
    # The storage folder must be relative. git-lfs uses it for a remote on this machine too, and would upload nothing.
    git = clone.remote_git.with_settings(*settings, ("lfs.storage", "lfs"))
    git = git.with_variables(GIT_LFS_FORCE_PROGRESS="1")
    max_silence = transfer.MAX_PUSH_SILENCE_SECONDS if command == "push" else transfer.MAX_FETCH_SILENCE_SECONDS
    return transfer.run(git, "lfs", command, *arguments, max_silence=max_silence)
