"""Draft the commands of a Node package, for npm, pnpm, yarn or bun."""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.onboarding.packages import node_scripts
from rollproof_playbooks.onboarding.packages.interface import (
    PackageDraft,
    ServerEntry,
    bad_manifest_error,
    choose_program,
    read_table,
)

MANIFESTS: tuple[str, ...] = ("package.json",)

_LOCK_FILES = {
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
# For each check, the scripts that can serve as it, in order of preference.
_CHECK_SCRIPTS = (
    ("test", "test:ci", "test:run", "test:unit"),
    ("lint", "lint:check", "lint:ci", "check:lint"),
    ("typecheck", "type-check", "check:types", "check-types"),
)
_MCP_LIBRARY = re.compile(r"@modelcontextprotocol/(sdk|server)|fastmcp|mcp-framework|mcp-handler|xmcp|tmcp")
_START_SCRIPT = re.compile(r"(?:\w+=\S+ )*(?P<command>(node|tsx|bun)( [\w./@=:-]+)+)")


def add_commands(draft: PackageDraft) -> None:
    package = draft.read_manifest("package.json", json.loads)
    scripts = read_table(package, "package.json", "scripts")
    for name, script in scripts.items():
        if not isinstance(script, str):
            scripts[name] = ""
            if any(name in names for names in _CHECK_SCRIPTS):
                raise bad_manifest_error("package.json", f"scripts.{name} must be a command")
    manager = _add_install(draft, package)
    build = f"{manager} run build" if _choose_script(draft, scripts, ("build",)) else None
    if build:
        draft.checks["build"] = build
    for names in _CHECK_SCRIPTS:
        if chosen := _choose_script(draft, scripts, names):
            command = "npm test" if (manager, chosen) == ("npm", "test") else f"{manager} run {chosen}"
            # Tests often start the built server, and a linter must not read a build that is half written.
            draft.checks[chosen] = {"run": command, "needs": ["build"]} if build else command
    has_type_check = any("type" in name for name in draft.checks) or (build and "tsc" in scripts["build"])
    if "tsconfig.json" in draft.tracked and not has_type_check:
        # With -p, a configuration that only refers to others checks no file at all.
        # The file is searched and not parsed, because it may have comments.
        flags = "-b" if '"references"' in draft.read_text("tsconfig.json") else "-p tsconfig.json --noEmit"
        runner = {"npm": "npx --no --", "pnpm": "pnpm exec", "yarn": "yarn", "bun": "bun run"}[manager]
        draft.checks["types"] = f"{runner} tsc {flags}"
    libraries = [
        *read_table(package, "package.json", "dependencies"),
        *read_table(package, "package.json", "devDependencies"),
    ]
    if any(map(_MCP_LIBRARY.fullmatch, libraries)) and (entry := _find_entry(package, scripts, manager)):
        draft.server = ServerEntry(entry, build)


def _add_install(draft: PackageDraft, package: dict[str, Any]) -> str:
    """Add the install command, and return the package manager. A workspace is installed from its root."""
    for prefix in draft.list_prefixes():
        managers = [manager for name, manager in _LOCK_FILES.items() if prefix + name in draft.tracked]
        root = draft.read_text(f"{prefix}package.json")
        is_workspace = '"workspaces"' in root or f"{prefix}pnpm-workspace.yaml" in draft.tracked
        if not managers or (prefix and not is_workspace):
            continue
        declared = re.search(r'"packageManager"\s*:\s*"(\w+)@', root)
        manager = declared[1] if declared and declared[1] in managers else managers[0]
        if manager == "npm":
            draft.add_setup("npm ci", prefix)
        elif manager == "yarn" and "__metadata:" in draft.read_text(f"{prefix}yarn.lock"):
            draft.add_setup("yarn install --immutable", prefix)
        else:
            draft.add_setup(f"{manager} install --frozen-lockfile", prefix)
        return manager
    manager = str(package.get("packageManager", "")).partition("@")[0]
    if manager in ("pnpm", "yarn", "bun"):
        draft.add_setup(f"{manager} install")
        return manager
    draft.add_setup("npm install --no-package-lock")
    return "npm"


def _choose_script(draft: PackageDraft, scripts: dict[str, str], names: tuple[str, ...]) -> str | None:
    for name in names:
        if not scripts.get(name) or "no test specified" in scripts[name]:  # `npm init` writes this placeholder.
            continue
        problem = node_scripts.find_problem(scripts, name, _read_member_scripts(draft))
        if problem is None:
            return name
        draft.remarks.append(f"The script `{name}` was left out, because it {problem}.")
    return None


def _read_member_scripts(draft: PackageDraft) -> Iterator[dict[str, str]]:
    for path in sorted(draft.tracked):
        if path.endswith("/package.json") and not path.startswith("../"):
            with suppress_and_log(RollproofError, OSError):  # It may be a test's fixture that is broken on purpose.
                scripts = read_table(draft.read_manifest(path, json.loads), path, "scripts")
                yield {name: str(script) for name, script in scripts.items()}


def _find_entry(package: dict[str, Any], scripts: dict[str, str], manager: str) -> tuple[str, ...] | None:
    programs = package.get("bin")
    if isinstance(programs, dict):
        programs = programs.get(choose_program(list(programs), str(package.get("name", ""))))
    if isinstance(programs, str):
        return _run_file(programs, manager)
    start = _START_SCRIPT.fullmatch(scripts.get("start", "").strip())
    if start and not node_scripts.find_problem(scripts, "start"):
        program, *arguments = start["command"].split()
        return (f"node_modules/.bin/{program}" if program == "tsx" else program, *arguments)
    return _run_file(package["main"], manager) if isinstance(package.get("main"), str) else None


def _run_file(path: str, manager: str) -> tuple[str, ...]:
    path = posixpath.normpath(path)
    if path.endswith(".ts"):
        return ("bun" if manager == "bun" else "node_modules/.bin/tsx", path)
    return ("node", path)
