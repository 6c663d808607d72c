"""Resolve the commit that --ref or --to names. The name of an environment's branch always means upstream's."""

import re

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.project import Project


def resolve(project: Project, branch: str, ref: str, flag: str = "ref") -> str:
    """Look in the user's repository and Rollproof's clones, and then upstream."""
    ref = ref.strip()
    name = re.split(r"[~^]", ref)[0]
    if not name or ".." in name:
        raise RollproofError("BAD_CALL", f"--{flag}: expected one commit, tag or branch, found {ref!r}.")
    suffix = ref.removeprefix(name)
    if name in (branch, f"refs/heads/{branch}", f"{project.playbook.upstream.remote}/{branch}"):
        tip = _fetch(project, branch)
        commit = project.clone.git.resolve_commit(tip + suffix)
    else:
        commit = project.work_areas.reading_git().resolve_commit(ref) or _find_upstream(project, branch, name, suffix)
    if commit is None:
        raise RollproofError("UNKNOWN_REF", f"--{flag}: {ref} is not a commit here or upstream. Check its spelling.")
    return commit


def resolve_on_branch(project: Project, branch: str, ref: str | None) -> str | None:
    """Return the commit if it is on the first-parent history of upstream's branch. With no ref, return the tip."""
    tip = _fetch(project, branch)
    if ref is None:
        return tip
    commit = resolve(project, branch, ref)
    git = project.clone.git
    if commit == tip:
        return commit
    if not git.resolve_commit(commit):
        return None
    newer = git.read_line("rev-list", "--first-parent", "--parents", f"{commit}..{tip}").splitlines()
    first_parents = {parent for line in newer for parent in line.split()[1:2]}
    return commit if commit in first_parents else None


def _fetch(project: Project, branch: str) -> str:
    return project.clone.fetch_branch(project.clone.upstream_url, branch)


def _find_upstream(project: Project, branch: str, name: str, suffix: str) -> str | None:
    clone = project.clone
    _fetch(project, branch)
    if re.fullmatch(r"[0-9a-fA-F]{4,64}", name) and clone.git.resolve_commit(name):
        return clone.git.resolve_commit(name + suffix)
    for candidate in (f"refs/tags/{name}", f"refs/heads/{name}"):
        if (
            re.fullmatch(r"[^\s*?\[:]+", name)
            and not clone.list_remote_ref(clone.upstream_url, candidate, "--exit-code").code
        ):
            return clone.git.resolve_commit(clone.fetch_ref(clone.upstream_url, candidate) + suffix)
    return None
