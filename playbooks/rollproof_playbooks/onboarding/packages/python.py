"""Draft the commands of a Python package, for uv or pip. It gets its own virtualenv, or it would import the user's."""

import re
import tomllib
from typing import Any

from rollproof_playbooks.onboarding.packages.interface import PackageDraft, ServerEntry, choose_program, read_table

MANIFESTS: tuple[str, ...] = ("pyproject.toml", "setup.py", "requirements.txt")

_TEST_GROUPS = ("dev", "test", "tests", "testing")
_REQUIREMENTS = re.compile(r"((dev|test)[-_])?requirements([-_](dev|tests?))?\.txt")
_TEST_FILE = re.compile(r"(?!\.\./)(.*/)?(test_[^/]*|[^/]*_test)\.py")
_MAIN_MODULE = re.compile(r"(src/)?(?P<name>\w+)/__main__\.py")
_MCP_IMPORT = r"^\s*(from|import) (mcp\.server|fastmcp)|^\s*from mcp import .*[sS]erver"
_REPORT = "pytest-report.xml"


def add_commands(draft: PackageDraft) -> None:
    pyproject = draft.read_manifest("pyproject.toml", tomllib.loads) if "pyproject.toml" in draft.tracked else {}
    all_extras = read_table(pyproject, "pyproject.toml", "project", "optional-dependencies")
    all_groups = read_table(pyproject, "pyproject.toml", "dependency-groups")
    extras = [name for name in _TEST_GROUPS if name in all_extras]
    groups = [name for name in _TEST_GROUPS if name in all_groups]
    has_tests = any(map(_TEST_FILE.fullmatch, draft.tracked))

    prefix = _find_uv_root(draft)
    if prefix is None:
        is_package = "setup.py" in draft.tracked or bool(pyproject.keys() & {"project", "build-system"})
        draft.add_setup(_build_pip_command(draft, extras, groups, is_package=is_package, has_tests=has_tests))
    else:
        words = ["uv sync --frozen", *(f"--extra {name}" for name in extras), *(f"--group {name}" for name in groups)]
        legacy_group = read_table(pyproject, "pyproject.toml", "tool", "uv").get("dev-dependencies")
        declared = [legacy_group, *(all_extras[name] for name in extras), *(all_groups[name] for name in groups)]
        if has_tests and "pytest" not in str(declared):
            words.append("&& uv pip install pytest")
        draft.add_setup(" ".join(words))
    programs = f"{prefix or ''}.venv/bin"
    if has_tests:
        draft.checks["pytest"] = {"run": f"{programs}/python -m pytest --junitxml={_REPORT}", "report": _REPORT}
    if entry := _find_entry(draft, pyproject, programs):
        draft.server = ServerEntry(entry)


def _find_uv_root(draft: PackageDraft) -> str | None:
    """Return the way to the folder with uv's lock file and virtualenv: the package's own, or its workspace's."""
    for prefix in draft.list_prefixes():
        is_member = not prefix or "tool.uv.workspace" in draft.read_text(f"{prefix}pyproject.toml")
        if f"{prefix}uv.lock" in draft.tracked and is_member:
            return prefix
    return None


def _build_pip_command(
    draft: PackageDraft, extras: list[str], groups: list[str], *, is_package: bool, has_tests: bool
) -> str:
    arguments = []
    if is_package:
        target = f"'.[{','.join(extras)}]'" if extras else "."
        arguments.append(f"-e {target}")
    arguments += [f"--group {name}" for name in groups]
    arguments += [f"-r {name}" for name in sorted(filter(_REQUIREMENTS.fullmatch, draft.tracked))]
    if has_tests:
        arguments.append("pytest")
    commands = ["python3 -m venv .venv"]
    if groups:  # pip has had --group since 25.1.
        commands.append(".venv/bin/pip install 'pip>=25.1'")
    if arguments:
        commands.append(f".venv/bin/pip install {' '.join(arguments)}")
    return " && ".join(commands)


def _find_entry(draft: PackageDraft, pyproject: dict[str, Any], programs: str) -> tuple[str, ...] | None:
    servers = draft.find_sources(_MCP_IMPORT, "*.py")
    if not servers:
        return None
    project = read_table(pyproject, "pyproject.toml", "project")
    scripts = read_table(project, "pyproject.toml", "scripts") or read_table(
        pyproject, "pyproject.toml", "tool", "poetry", "scripts"
    )
    if script := choose_program(list(scripts), str(project.get("name", ""))):
        return (f"{programs}/{script}",)
    modules = [match["name"] for match in map(_MAIN_MODULE.fullmatch, sorted(draft.tracked)) if match]
    if module := choose_program(modules, str(project.get("name", "")).replace("-", "_")):
        return (f"{programs}/python", "-m", module)
    runnable = [path for path in servers if "__main__" in draft.read_text(path) or ".run(" in draft.read_text(path)]
    return (f"{programs}/python", min(runnable, key=lambda path: path.count("/"))) if runnable else None
