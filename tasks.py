"""Rollproof's tasks, and this repository's own."""

import json
import subprocess
import sys
from pathlib import Path

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import task

from rollproof_playbooks import ns as rollproof

_TOP = Path(__file__).parent


def _run(context: Context, program: str, *arguments: str) -> None:
    """Run a program from this environment. With `context.run`, INVOKE_RUN_WARN could turn a failure into success."""
    argv = [str(Path(sys.executable).parent / program), *arguments]
    if context.config.run.dry:
        print(*argv)
    elif code := subprocess.run(argv, cwd=_TOP, check=False).returncode:
        raise Exit(code=code)


@task(
    name="test",
    auto_shortflags=False,
    help={"only": "A pytest -k expression.", "quick": "Run only the fast tests, which need no outside program."},
)
def run_tests(context: Context, only: str = "", quick: bool = False) -> None:
    """Run the tests, after installing the outside programs that they need."""
    selection = ["-k", only]
    if quick:
        selection += ["-m", "quick"]
    else:
        _run(context, str(_TOP / "tests/programs/install"))
    _run(context, "python", "-m", "pytest", "-q", "--numprocesses=logical", "--dist=worksteal", *selection)


@task
def lint(context: Context) -> None:
    """Run ruff, mypy and import-linter."""
    _run(context, "ruff", "check")
    _run(context, "ruff", "format", "--check")
    _run(context, "mypy")
    _run(context, "lint-imports")


@task(auto_shortflags=False, help={"only": "Run only the benchmarks whose names contain this text."})
def bench(context: Context, only: str = "") -> None:
    """Measure the speed targets beside their baselines."""
    _run(context, "python", "-m", "tests.benchmarks", only)


@task
def schemas(context: Context) -> None:
    """Write the JSON Schemas of the playbook and of a record."""
    from rollproof_evidence.envelope import Statement
    from rollproof_playbooks.playbook.model import Playbook

    if context.config.run.dry:
        return
    written = {"playbook": Playbook.model_json_schema(), "record": Statement.model_json_schema(mode="serialization")}
    for name, schema in written.items():
        (_TOP / "docs" / f"{name}.schema.json").write_text(json.dumps(schema, indent=2) + "\n")


ns = Collection(*rollproof.tasks.values(), *rollproof.collections.values(), run_tests, lint, bench, schemas)
