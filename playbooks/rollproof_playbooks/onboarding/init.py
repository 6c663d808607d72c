"""init: a playbook from what a repository has: its remotes, package.json and pyproject.toml."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.forges.github import address
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.playbook import file
from rollproof_runtime.git import Git
from rollproof_runtime.workspace.repository import Repository

_NODE_INSTALLERS = {
    "package-lock.json": ("npm", "npm ci"),
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
    "yarn.lock": ("yarn", "yarn install --frozen-lockfile"),
    "bun.lock": ("bun", "bun install --frozen-lockfile"),
}
_TEST_GROUPS = ("dev", "test", "tests", "testing")
_REQUIREMENTS = re.compile(r"((dev|test)[-_])?requirements([-_](dev|tests?))?\.txt")
_FOOTER = "# More keys: witnesses, forge, runtime, schema, e2e, criteria. See Rollproof's docs/playbook.md.\n"


@dataclass
class _PlaybookDraft:
    top: Path
    tracked: set[str]
    setup: list[dict[str, object]] = field(default_factory=list)
    checks: dict[str, object] = field(default_factory=dict)

    def read(self, name: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        try:
            return dict(parse((self.top / name).read_text("utf-8-sig")))
        except (TypeError, ValueError) as error:
            raise RollproofError("BAD_PROJECT", f"{self.top / name} cannot be read: {error}") from error

    def add_setup(self, run: str, *inputs: str) -> None:
        self.setup.append(
            {"run": run} | ({"inputs": [name for name in inputs if name in self.tracked]} if inputs else {})
        )


def write(named: str | None) -> tuple[Path, str, list[str]]:
    """Its path, its text, and what the user should know of it."""
    repository = file.find_repository()
    path = file.locate(repository, named)
    if path.exists():
        raise RollproofError("PLAYBOOK_EXISTS", f"{path} exists, and is left as it is. Name another with --playbook.")
    if not path.parent.is_dir():
        raise RollproofError("BAD_CALL", f"--playbook: there is no folder {path.parent}.")
    git = repository.git
    found = _PlaybookDraft(Path(repository.top), set(git.fields("ls-files", "-z", "--", ":(glob)*")))
    upstream = _detect_upstream(git)
    if ".gitmodules" in found.tracked:
        _add_submodule_setup(found, user_repo.remote_url(repository, upstream["remote"]))
    try:
        if "package.json" in found.tracked:
            _add_node_commands(found)
        if found.tracked & {"pyproject.toml", "setup.py", "requirements.txt"}:
            _add_python_commands(found)
    except (AttributeError, TypeError) as error:
        raise RollproofError("BAD_PROJECT", f"package.json or pyproject.toml is of an odd shape: {error}.") from error
    source = git.line("branch", "--show-current") or repository.head() or "HEAD"
    playbook = {
        "version": 1,
        "name": source,
        "upstream": upstream,
        "change": {"source": source},
        "setup": found.setup,
        "checks": found.checks,
        "forge": _detect_forge(repository, upstream["remote"]),
    }
    present = {key: value for key, value in playbook.items() if value}
    text = yaml.safe_dump(present, sort_keys=False, allow_unicode=True, width=200) + _FOOTER
    path.write_text(text)
    remarks = {
        "No tests were found. Add `checks`, or nothing but whitespace is checked.": not found.checks,
        f"You are on {source}, which is upstream's own branch. Only its new commits are rolled out.": source
        == upstream["branch"],
        "Upstream is not on github.com, so there is no `forge`, and `run` ends at the review.": not playbook["forge"],
    }
    return path, text, [remark for remark, holds in remarks.items() if holds]


def _detect_upstream(git: Git) -> dict[str, str]:
    remotes = git.line("remote").split()
    remote = next((name for name in ("upstream", "origin", *remotes) if name in remotes), ".")
    prefix = "refs/heads/" if remote == "." else f"refs/remotes/{remote}/"
    default = git.attempt("symbolic-ref", "--quiet", f"{prefix}HEAD").output.decode().strip().removeprefix(prefix)
    usual = (name for name in ("main", "master", "trunk", "develop") if git.commit(prefix + name))
    return {"remote": remote, "branch": default or next(usual, "main")}


def _detect_forge(repository: Repository, upstream: str) -> dict[str, str]:
    host, repo = address.parse(user_repo.configured_url(repository, upstream))
    if not (repo and address.is_public(host)):
        return {}
    fork_host, fork = address.parse(user_repo.configured_url(repository, "origin", push=True))
    is_fork = address.is_public(fork_host) and fork not in (None, repo)
    return {"kind": "github", "repo": repo} | ({"pushRemote": "origin"} if is_fork else {})


def _add_submodule_setup(found: _PlaybookDraft, upstream_url: str) -> None:
    """Their URLs may be relative to upstream's, which the port's clone does not know."""
    url = re.sub(r"^(https?://)[^/]*@", r"\1", upstream_url)
    found.add_setup(f"git -c {shlex.quote(f'remote.origin.url={url}')} submodule update --init --recursive")


def _add_node_commands(found: _PlaybookDraft) -> None:
    scripts = found.read("package.json", json.loads).get("scripts") or {}
    lock = next((name for name in _NODE_INSTALLERS if name in found.tracked), "")
    runner, install = _NODE_INSTALLERS.get(lock, ("npm", "npm install --no-package-lock"))
    found.add_setup(install, "package.json", lock)
    for name in ("test", "lint", "typecheck", "type-check"):
        if name in scripts and "no test specified" not in scripts[name]:
            found.checks[name] = "npm test" if (runner, name) == ("npm", "test") else f"{runner} run {name}"
    if "tsconfig.json" in found.tracked and not any(name.startswith("type") for name in found.checks):
        # With -p, a configuration that only refers to others checks no file at all. It may have comments.
        refers = b'"references"' in (found.top / "tsconfig.json").read_bytes()
        found.checks["types"] = f"node_modules/.bin/tsc {'-b' if refers else '-p tsconfig.json --noEmit'}"


def _add_python_commands(found: _PlaybookDraft) -> None:
    """The port gets an environment of its own, or its tests would import the user's checkout."""
    project = found.read("pyproject.toml", tomllib.loads) if "pyproject.toml" in found.tracked else {}
    requirements = sorted(name for name in found.tracked if _REQUIREMENTS.fullmatch(name))
    is_package = "setup.py" in found.tracked or bool(project.keys() & {"project", "build-system"})
    extras = project.get("project", {}).get("optional-dependencies", {})
    groups = project.get("dependency-groups", {})
    own_extras, own_groups = ([name for name in _TEST_GROUPS if name in table] for table in (extras, groups))
    declared = str([*(extras[name] for name in own_extras), *(groups[name] for name in own_groups)])
    if "uv.lock" in found.tracked:
        flags = "".join([*(f" --extra {name}" for name in own_extras), *(f" --group {name}" for name in own_groups)])
        install = f"uv sync --frozen{flags}" + ("" if "pytest" in declared else " && uv pip install pytest")
    else:
        target = f"'.[{','.join(own_extras)}]'" if own_extras else "."
        upgrade = " && .venv/bin/pip install 'pip>=25.1'" if own_groups else ""
        flags = "".join(f" --group {name}" for name in own_groups)
        flags = f" -e {target}" * is_package + flags + "".join(f" -r {name}" for name in requirements)
        install = f"python3 -m venv .venv{upgrade} && .venv/bin/pip install{flags} pytest"
    found.add_setup(install, "pyproject.toml", "uv.lock", "setup.py", "setup.cfg", *requirements)
    report = "pytest-report.xml"
    found.checks["pytest"] = {"run": f".venv/bin/python -m pytest --junitxml={report}", "report": report}
