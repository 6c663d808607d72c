"""The package as users install it, and the files that ship beside it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from rollproof_playbooks.playbook.model import Playbook
from rollproof_runtime import documents
from tests.support.projects import rollproof

TOP = Path(__file__).parents[1]


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=TOP, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    # The libraries are this environment's. A folder that a .pth file names has its own .pth files
    # passed over, so the editable checkout is out of reach.
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "libraries.pth").write_text(str(Path(yaml.__file__).parents[1]))
    python = tmp_path / "env/bin/python"
    install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--ignore-installed"]
    subprocess.run([python, *install, *tmp_path.glob("*.whl")], cwd=tmp_path, check=True)

    installed = {"program": python.with_name("rollproof"), "cwd": tmp_path}
    demo = rollproof("demo", **installed)
    assert demo.exit_code == 0
    assert rollproof("evidence.verify", "--dir", demo["evidenceDir"], **installed).exit_code == 0
    assert (
        rollproof("evidence.report", "--dir", demo["evidenceDir"], "--out", "report.html", **installed).exit_code == 0
    )
    where = subprocess.check_output([python, "-c", "import rollproof_runtime as r; print(r.__file__)"], cwd=tmp_path)
    assert where.decode().startswith(str(packages))


@pytest.mark.parametrize("name", ["python-server.yaml", "typescript-server.yaml", "execution-contract.yaml"])
def test_example_playbooks_load_and_fit_the_published_schema(name):
    text = (TOP / "playbooks/examples" / name).read_text()
    published = json.loads((TOP / "docs/playbook.schema.json").read_text())
    assert published == Playbook.model_json_schema(), "run ./dev schemas"
    assert documents.parse(Playbook, text, Path(name), "BAD_PLAYBOOK").checks
    jsonschema.validate(yaml.safe_load(text), published)


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, which Debian 12 has, matches those wrongly. An atomic group does the same job."""
    sources = [path for part in ("evidence", "runtime", "playbooks") for path in (TOP / part).rglob("*.py")]
    assert [path.name for path in sources if re.search(r"\)([*+?]|\{[\d,]+\})\+", path.read_text())] == []
