import json
import os
import subprocess
import sys

from tests.benchmarks.measuring import elapsed, medians, ms, program, ratio_row, row
from tests.support.guard import GUARD, payload, write
from tests.support.programs import TOOLS, search_path

_COMMANDS = {
    "a command that both allow": ("git status --short | head -20", False),
    "a command that both deny": ("cd src && git reset --hard HEAD~1", True),
    "a 200-line script": ("\n".join(f"grep -c 'a {n}' src/a.txt | tee build/{n}.txt" for n in range(200)), False),
}


def _hook(repo, call, denies, *argv):
    """A guard that crashed would be quick too, so each answer is checked."""
    given, variables = json.dumps(payload(repo.path, call)).encode(), os.environ | {"PATH": search_path()}

    def ask():
        done = subprocess.run(argv, input=given, cwd=repo.path, env=variables, capture_output=True, check=True)
        assert (b'"deny"' in done.stdout) == denies, done
        assert b"GUARD_ERROR" not in done.stdout, done

    return lambda: elapsed(ask)


def guard(inputs):
    ours, peer = (GUARD, "--read-only"), (TOOLS / "node_modules/.bin/cc-safety-net", "hook", "--claude-code")
    for what, (command, denies) in _COMMANDS.items():
        own, theirs = medians(*(_hook(inputs.small, command, denies, *argv) for argv in (ours, peer)), runs=31)
        ratio, met = f"{theirs / own:.1f}x faster", theirs >= 2.5 * own
        yield row(f"Guard, {what}", ms(own), f"cc-safety-net: {ms(theirs)}", ratio, "2.5x faster", met)
    for what, repo, path, denies in (
        ("a write outside the repository", inputs.small, inputs.folder / "draft.md", False),
        ("a write to a tracked file", inputs.small, "src/a.txt", True),
        ("a write to an ignored path", inputs.small, "build/a.txt", False),
        ("a write to a tracked file; large", inputs.large, "src/a.txt", True),
        ("a write to an ignored path; large", inputs.large, "build/a.txt", False),
    ):
        own, bare = medians(_hook(repo, write(path), denies, *ours), program(sys.executable, "-c", "pass"), runs=61)
        yield ratio_row(f"Guard, {what}", own, "bare Python", bare, 2)


BENCHMARKS = (guard,)
