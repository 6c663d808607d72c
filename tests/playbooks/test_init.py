"""`init` drafts a project's playbook."""

import json
import re

import pytest
import yaml

from rollproof_playbooks.onboarding.packages import node_scripts
from tests.support.projects import rollproof

SDK = {"@modelcontextprotocol/sdk": "1"}
FASTMCP = "from mcp.server.fastmcp import FastMCP\n"


def init(project, files, folder=""):
    """Return the answer, and the playbook with any commented-out environment filled in."""
    project.checkout.commit(
        "A project", {name: text if isinstance(text, str) else json.dumps(text) for name, text in files.items()}
    )
    answer = rollproof("init", cwd=project.checkout.path / folder)
    text = project.checkout.read(answer["playbook"])
    uncommented = re.sub(r"(?m)^# (forge:|environments:| )", r"\1", text)
    project.checkout.write(answer["playbook"], uncommented)
    assert rollproof("status", cwd=project.checkout.path / folder).outcome == (3, "NOT_RUN")
    return answer, yaml.safe_load(uncommented)


def test_the_playbook_rehearses_any_branch_and_overwrites_nothing(project):
    checkout = project.checkout
    assert rollproof("init", cwd=checkout.path / "src")["playbook"] == str(checkout.path / "rollout.yaml")
    checkout.git("checkout", "-b", "another")

    assert rollproof("rehearse", cwd=checkout.path)["name"] == "another-onto-main"
    assert rollproof("init", cwd=checkout.path).outcome == (2, "PLAYBOOK_EXISTS")


@pytest.mark.parametrize(
    ("files", "setup"),
    [
        ({"a/package-lock.json": "{}"}, "npm ci"),
        ({"package-lock.json": "{}", "package.json": {"workspaces": ["a"]}}, "cd .. && npm ci"),
        ({"package-lock.json": "{}", "package.json": {}}, "npm install --no-package-lock"),
        ({"pnpm-lock.yaml": "", "pnpm-workspace.yaml": ""}, "cd .. && pnpm install --frozen-lockfile"),
        ({"a/yarn.lock": ""}, "yarn install --frozen-lockfile"),
        ({"a/yarn.lock": "__metadata:\n"}, "yarn install --immutable"),
    ],
)
def test_a_node_package_in_a_monorepo(project, files, setup):
    package = {"name": "@x/notes", "bin": {"helper": "x.js", "notes": "./dist/index.js"}, "dependencies": SDK}
    package["scripts"] = {"build": "tsc", "lint": "eslint --fix", "lint:check": "eslint", "test": "vitest"}

    answer, playbook = init(
        project, {**files, "a/package.json": "\ufeff" + json.dumps(package), "a/src/x.ts": ""}, "a/src"
    )

    assert answer["playbook"] == str(project.checkout.path / "a/rollout.yaml")
    assert playbook["setup"] == [setup]
    assert list(playbook["checks"]) == ["build", "test", "lint:check"]
    assert playbook["environments"]["local"]["start"] == ["node", "dist/index.js"]
    assert "`lint` was left out, because it rewrites files" in answer.text


@pytest.mark.parametrize(
    ("files", "setup", "start"),
    [
        (
            {
                "a/pyproject.toml": "[project.scripts]\nnotes = 'x'\n[dependency-groups]\ndev = ['pytest']",
                "a/uv.lock": "",
            },
            "uv sync --frozen --group dev",
            [".venv/bin/notes"],
        ),
        (
            {
                "a/pyproject.toml": "[project]",
                "a/src/notes/__main__.py": "",
                "uv.lock": "",
                "pyproject.toml": "[tool.uv.workspace]",
            },
            "uv sync --frozen && uv pip install pytest",
            ["../.venv/bin/python", "-m", "notes"],
        ),
        (
            {"a/requirements.txt": "", "a/requirements-dev.txt": ""},
            "python3 -m venv .venv && .venv/bin/pip install -r requirements-dev.txt -r requirements.txt pytest",
            [".venv/bin/python", "server.py"],
        ),
        (
            {"a/setup.py": "", "a/pyproject.toml": "[project.optional-dependencies]\ntest = ['pytest']"},
            "python3 -m venv .venv && .venv/bin/pip install -e '.[test]' pytest",
            [".venv/bin/python", "server.py"],
        ),
    ],
)
def test_a_python_package_in_a_monorepo(project, files, setup, start):
    server = {"a/server.py": f"{FASTMCP}FastMCP().run()\n", "a/tests/test_a.py": "", "package.json": "{}"}

    _, playbook = init(project, files | server, "a")

    assert playbook["setup"] == [setup]
    assert list(playbook["checks"]) == ["pytest"]
    assert playbook["environments"]["local"]["start"] == start


@pytest.mark.parametrize(
    ("files", "build", "start"),
    [
        (
            {
                "Cargo.toml": "[package]\nname = 'notes'\n[dependencies]\nrmcp = '1'",
                "Cargo.lock": "",
                "src/main.rs": "",
            },
            "cargo build --release --locked --bin notes",
            "target/release/notes",
        ),
        (
            {
                "go.mod": "module x/y\nrequire x/mark3labs/mcp-go v1",
                "cmd/gen/a.go": "func main() {}",
                "cmd/y-mcp/a.go": "func main() {}",
            },
            "go build -o bin/server ./cmd/y-mcp",
            "bin/server",
        ),
    ],
)
def test_a_compiled_server(project, files, build, start):
    _, playbook = init(project, files)

    assert playbook["checks"]
    assert playbook["environments"]["local"]["build"] == build
    assert playbook["environments"]["local"]["start"] == [start]


@pytest.mark.parametrize(("more", "is_written"), [("", True), ("new StdioServerTransport()", False)])
def test_an_environment_is_written_only_if_it_should_work_as_it_is(project, more, is_written):
    source = f"new StreamableHTTPServerTransport(); listen(process.env.MCP_PORT); {more}"

    answer, playbook = init(project, {"package.json": {"main": "a.js", "dependencies": SDK}, "a.js": source})

    assert ("| environments:" in answer.text) == is_written
    assert playbook["environments"]["local"]["env"] == {"MCP_PORT": "{port}"}


@pytest.mark.parametrize(
    ("files", "written"),
    [
        ({"package.json": "{}", "tsconfig.json": '{"files": [], "references": []} // Vite'}, "tsc -b"),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": ""}, "No tests were found"),
        ({"packages/a/package.json": "{}"}, "For one in packages/a, run `init` there"),
        ({"package.json": '{"scripts": ["test"]}'}, "BAD_PROJECT"),
    ],
)
def test_what_is_missing_or_wrong_is_said(project, files, written):
    project.checkout.commit("A project", files)

    assert written in rollproof("init", cwd=project.checkout.path).text


@pytest.mark.quick
@pytest.mark.parametrize(
    ("scripts", "is_left_out"),
    [
        ({"lint": "eslint . --fix"}, True),
        ({"lint": "biome check --write ."}, True),
        ({"lint": "npx prettier@3 -w ."}, True),
        ({"lint": "vitest run -u"}, True),
        ({"lint": "deno fmt"}, True),
        ({"lint": "jest --watchAll"}, True),
        ({"lint": "tsc && pnpm format", "format": "prettier --write ."}, True),
        ({"lint": "run-p 'lint:*'", "lint:a": "true", "lint:b": "stylelint --fix"}, True),
        ({"lint": "eslint", "prelint": "sed -i s/a/b/ x"}, True),
        ({"lint": "npm run unit -- -u", "unit": "jest"}, True),
        ({"lint": "prettier -lw ."}, True),
        ({"lint": "tsc -w"}, True),
        ({"lint": "npm run lint --workspaces"}, True),
        ({"lint": "pnpm -r lint"}, True),
        ({"lint": "pnpm -r check"}, False),
        ({"lint": "jest --watchAll=false"}, False),
        ({"lint": "eslint --fix-dry-run", "format": "prettier --write ."}, False),
        ({"lint": "deno fmt --check && npm run lint"}, False),
        ({"lint": "npm run check -w packages/a"}, False),
    ],
)
def test_a_script_that_rewrites_files_or_never_ends(scripts, is_left_out):
    member = {"lint": "eslint --fix", "check": "eslint"}

    assert bool(node_scripts.find_problem(scripts, "lint", [member])) == is_left_out
