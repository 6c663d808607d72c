"""Past a limit comes a refusal that names it, within 1 GB of memory and 10 s of processor time."""

import shutil

import pytest

from tests.support.processes import ROLLPROOF
from tests.support.projects import rollproof
from tests.support.servers import Workspace, serving

CAPS = ("--as=1000000000", "--cpu=10")
BEGINNING = "version: 1\nname: a\nupstream: {remote: upstream}\nchange: {source: change}\n"
LAUGHS = "".join(f"k{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\n" for n in range(30))
LONG_ALIASES = f"setup: [&a '{'x' * 100_000}'{', *a' * 20_000}]\n"

pytestmark = pytest.mark.skipif(not shutil.which("prlimit"), reason="prlimit is not installed")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("#" * 50_000_000, "256 KiB"),
        ("setup: " + "[" * 100_000 + "]" * 100_000, "32 levels"),
        ("setup: &a [*a]", "32 levels"),
        (LAUGHS, "50,000 values"),
        (LONG_ALIASES, "4 MiB of text"),
        ("checks: {" + ", ".join(f"c{n}: x" for n in range(501)) + "}", "500"),
    ],
    ids=["huge", "deep", "circular", "alias bomb", "long aliases", "many checks"],
)
def test_a_playbook(project, text, named):
    project.playbook_path.write_text(BEGINNING + text)
    flags = ("status", "--playbook", project.playbook_path)
    answer = rollproof(*CAPS, ROLLPROOF, *flags, program="prlimit", cwd=project.checkout.path)
    assert answer.outcome == (2, "BAD_PLAYBOOK")
    assert named in answer.text


def test_a_prompt(repo, tmp_path):
    with serving(tmp_path / "server", tmp_path, prefix=("prlimit", "--data=1000000000", "--cpu=10")) as session:
        workspace = Workspace(session, repo.path)
        reply = workspace.attempt("agent_start", profile="shell", prompt="x" * 20_000_000)
        assert reply.error_code == "INVALID_ARGUMENTS"
        assert "prompt" in reply.text
        assert len(reply.text) < 1000
        assert workspace.call("agent_list")["total"] == 0
