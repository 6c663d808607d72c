"""The `init` task: write a first playbook from a repository's remotes, package.json and pyproject.toml."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.forges.github import address
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.playbook import file
from rollproof_runtime.git import Git
from rollproof_runtime.workspace.repository import Repository

# For each lock file: the package manager, and its install command.
_NODE_INSTALLERS = {
    "package-lock.json": ("npm", "npm ci"),
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
    "yarn.lock": ("yarn", "yarn install --frozen-lockfile"),
    "bun.lock": ("bun", "bun install --frozen-lockfile"),
}
_NODE_SCRIPTS = ("test", "lint", "typecheck", "type-check")
_TEST_GROUPS = ("dev", "test", "tests", "testing")
_REQUIREMENTS = re.compile(r"((dev|test)[-_])?requirements([-_](dev|tests?))?\.txt")
_FOOTER = "# More keys: witnesses, forge, runtime, schema, e2e, criteria. See Rollproof's docs/playbook.md.\n"


class WrittenPlaybook(NamedTuple):
    """The playbook that `init` wrote."""

    path: Path
    text: str
    remarks: list[str]
    """What the user should know about the playbook."""


@dataclass
class _PlaybookDraft:
    """The setup commands and checks that have been found so far."""

    top: Path
    tracked: set[str]
    """The names of the tracked files at the top of the repository."""
    setup: list[dict[str, object]] = field(default_factory=list)
    checks: dict[str, object] = field(default_factory=dict)

    def read_manifest(self, name: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        try:
            manifest = parse((self.top / name).read_text("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise RollproofError("BAD_PROJECT", f"{self.top / name} cannot be parsed: {error}") from error
        if not isinstance(manifest, dict):
            raise _bad_manifest_error(name, "the top level must be an object")
        return manifest

    def add_setup(self, run: str, *inputs: str) -> None:
        """Add a setup command. Only the inputs that the repository tracks are listed."""
        command: dict[str, object] = {"run": run}
        if inputs:
            command["inputs"] = [name for name in inputs if name in self.tracked]
        self.setup.append(command)


def write_playbook(given_path: str | None) -> WrittenPlaybook:
    """Write a playbook for the current repository. An existing file is never overwritten."""
    repository = file.find_repository()
    path = file.locate(repository, given_path)
    if path.exists():
        message = f"{path} already exists, and was not changed. To write another file, pass --playbook FILE."
        raise RollproofError("PLAYBOOK_EXISTS", message)
    if not path.parent.is_dir():
        raise RollproofError("BAD_CALL", f"--playbook: there is no folder {path.parent}.")
    git = repository.git
    draft = _PlaybookDraft(Path(repository.top), set(git.read_fields("ls-files", "-z", "--", ":(glob)*")))
    upstream = _detect_upstream(git)
    if ".gitmodules" in draft.tracked:
        _add_submodule_setup(draft, user_repo.remote_url(repository, upstream["remote"]))
    if "package.json" in draft.tracked:
        _add_node_commands(draft)
    if draft.tracked & {"pyproject.toml", "setup.py", "requirements.txt"}:
        _add_python_commands(draft)
    source = git.read_line("branch", "--show-current") or repository.head() or "HEAD"
    playbook = {
        "version": 1,
        "name": source,
        "upstream": upstream,
        "change": {"source": f"refs/heads/{source}" if git.resolve_commit(f"refs/tags/{source}") else source},
        "setup": draft.setup,
        "checks": draft.checks,
        "forge": _detect_forge(repository, upstream["remote"]),
    }
    present = {key: value for key, value in playbook.items() if value}
    text = yaml.safe_dump(present, sort_keys=False, allow_unicode=True, width=200) + _FOOTER
    path.write_text(text)
    remarks = []
    if not draft.checks:
        remarks.append("No tests were found. Add `checks`, or only whitespace will be checked.")
    if source == upstream["branch"]:
        remarks.append(f"You are on {source}, which is upstream's own branch. Only its new commits are rolled out.")
    if not playbook["forge"]:
        remarks.append("Upstream is not on github.com, so there is no `forge`, and `run` ends at the review.")
    return WrittenPlaybook(path, text, remarks)


def _detect_upstream(git: Git) -> dict[str, str]:
    remote = _choose_remote(git.read_line("remote").split())
    return {"remote": remote, "branch": _detect_default_branch(git, remote)}


def _choose_remote(remotes: list[str]) -> str:
    """Return the remote that is most likely upstream, or "." (this repository) if there are no remotes."""
    for name in ("upstream", "origin"):
        if name in remotes:
            return name
    return remotes[0] if remotes else "."


def _detect_default_branch(git: Git, remote: str) -> str:
    prefix = "refs/heads/" if remote == "." else f"refs/remotes/{remote}/"
    default = git.try_run("symbolic-ref", "--quiet", f"{prefix}HEAD").output.decode().strip().removeprefix(prefix)
    if default:
        return default
    for name in ("main", "master", "trunk", "develop"):
        if git.resolve_commit(prefix + name):
            return name
    return "main"


def _detect_forge(repository: Repository, upstream: str) -> dict[str, str]:
    """Return the `forge` settings if upstream is on github.com. If origin is a fork, the branch is pushed there."""
    host, repo = address.parse_remote_url(user_repo.configured_url(repository, upstream))
    if not (repo and address.is_public_host(host)):
        return {}
    fork_host, fork = address.parse_remote_url(user_repo.configured_url(repository, "origin", push=True))
    forge = {"kind": "github", "repo": repo}
    if address.is_public_host(fork_host) and fork not in (None, repo):
        forge["pushRemote"] = "origin"
    return forge


def _add_submodule_setup(draft: _PlaybookDraft, upstream_url: str) -> None:
    """Add a command that checks out submodules. It passes upstream's URL, which relative submodule URLs need."""
    url = re.sub(r"^(https?://)[^/]*@", r"\1", upstream_url)
    draft.add_setup(f"git -c {shlex.quote(f'remote.origin.url={url}')} submodule update --init --recursive")


def _add_node_commands(draft: _PlaybookDraft) -> None:
    """Add an install command, the package's test, lint and type scripts, and tsc if no script checks types."""
    package = draft.read_manifest("package.json", json.loads)
    scripts = _select_entries(package.get("scripts") or {}, _NODE_SCRIPTS, "package.json", "scripts")
    lock = next((name for name in _NODE_INSTALLERS if name in draft.tracked), "")
    runner, install = _NODE_INSTALLERS.get(lock, ("npm", "npm install --no-package-lock"))
    draft.add_setup(install, "package.json", lock)
    for name, script in scripts.items():
        if not isinstance(script, Container):
            raise _bad_manifest_error("package.json", f"scripts.{name} must be a command")
        if "no test specified" not in script:  # `npm init` writes this placeholder.
            draft.checks[name] = "npm test" if runner == "npm" and name == "test" else f"{runner} run {name}"
    if "tsconfig.json" in draft.tracked and not any(name.startswith("type") for name in draft.checks):
        # With -p, a configuration that only refers to others checks no file at all.
        # The file is searched and not parsed, because it may have comments.
        has_references = b'"references"' in (draft.top / "tsconfig.json").read_bytes()
        flags = "-b" if has_references else "-p tsconfig.json --noEmit"
        draft.checks["types"] = f"node_modules/.bin/tsc {flags}"


def _add_python_commands(draft: _PlaybookDraft) -> None:
    """Add an install command and pytest. The port needs its own virtualenv, or it would import the user's checkout."""
    pyproject = draft.read_manifest("pyproject.toml", tomllib.loads) if "pyproject.toml" in draft.tracked else {}
    requirements = sorted(name for name in draft.tracked if _REQUIREMENTS.fullmatch(name))
    is_package = "setup.py" in draft.tracked or bool(pyproject.keys() & {"project", "build-system"})
    project = pyproject.get("project", {})
    if not isinstance(project, dict):
        raise _bad_manifest_error("pyproject.toml", "project must be a table")
    all_extras = project.get("optional-dependencies", {})
    all_groups = pyproject.get("dependency-groups", {})
    extras = _select_entries(all_extras, _TEST_GROUPS, "pyproject.toml", "project.optional-dependencies")
    groups = _select_entries(all_groups, _TEST_GROUPS, "pyproject.toml", "dependency-groups")
    if "uv.lock" in draft.tracked:
        install = _build_uv_command(extras, groups)
    else:
        install = _build_pip_command(extras, groups, requirements, is_package=is_package)
    draft.add_setup(install, "pyproject.toml", "uv.lock", "setup.py", "setup.cfg", *requirements)
    report = "pytest-report.xml"
    draft.checks["pytest"] = {"run": f".venv/bin/python -m pytest --junitxml={report}", "report": report}


def _build_uv_command(extras: dict[str, Any], groups: dict[str, Any]) -> str:
    words = ["uv sync --frozen"]
    words += [f"--extra {name}" for name in extras]
    words += [f"--group {name}" for name in groups]
    declares_pytest = "pytest" in str([*extras.values(), *groups.values()])
    if not declares_pytest:
        words.append("&& uv pip install pytest")
    return " ".join(words)


def _build_pip_command(
    extras: dict[str, Any], groups: dict[str, Any], requirements: list[str], *, is_package: bool
) -> str:
    arguments = []
    if is_package:
        target = f"'.[{','.join(extras)}]'" if extras else "."
        arguments.append(f"-e {target}")
    arguments += [f"--group {name}" for name in groups]
    arguments += [f"-r {name}" for name in requirements]
    arguments.append("pytest")
    commands = ["python3 -m venv .venv"]
    if groups:  # pip has had --group since 25.1.
        commands.append(".venv/bin/pip install 'pip>=25.1'")
    commands.append(f".venv/bin/pip install {' '.join(arguments)}")
    return " && ".join(commands)


def _select_entries(table: object, names: tuple[str, ...], manifest: str, key: str) -> dict[str, Any]:
    """Return the entries of a manifest's table that have one of these names, in the order of `names`."""
    if isinstance(table, dict):
        return {name: table[name] for name in names if name in table}
    if isinstance(table, list | str) and not any(name in table for name in names):
        return {}  # The value has the wrong type, but holds nothing that the playbook needs.
    raise _bad_manifest_error(manifest, f"{key} must map names to values")


def _bad_manifest_error(manifest: str, problem: str) -> RollproofError:
    return RollproofError("BAD_PROJECT", f"{manifest}: {problem}. Fix the file, then run `rollproof init` again.")
