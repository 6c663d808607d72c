"""The time that the guard takes as a whole process, compared with cc-safety-net and with bare Python."""

import json
import os
import subprocess
import sys

from tests.benchmarks.measuring import elapsed, medians, ms, program, ratio_row, row
from tests.support.guard import GUARD, make_payload, write_call
from tests.support.programs import TOOLS, search_path

_COMMANDS = {
    "a command that both allow": ("git status --short | head -20", False),
    "a command that both deny": ("cd src && git reset --hard HEAD~1", True),
    "a 200-line script": ("\n".join(f"grep -c 'a {n}' src/a.txt | tee build/{n}.txt" for n in range(200)), False),
}


def _make_timer(repo, call, denies, *argv):
    """Return a function that times one run of a hook. It checks the answer, because a crash would be quick too."""
    stdin = json.dumps(make_payload(repo.path, call)).encode()
    variables = os.environ | {"PATH": search_path()}

    def ask():
        process = subprocess.run(argv, input=stdin, cwd=repo.path, env=variables, capture_output=True, check=True)
        assert (b'"deny"' in process.stdout) == denies, process
        assert b"GUARD_ERROR" not in process.stdout, process

    return lambda: elapsed(ask)


def guard(inputs):
    guard_argv = (GUARD, "--read-only")
    peer_argv = (TOOLS / "node_modules/.bin/cc-safety-net", "hook", "--claude-code")
    for label, (command, denies) in _COMMANDS.items():
        guard_time, peer_time = medians(
            *(_make_timer(inputs.small, command, denies, *argv) for argv in (guard_argv, peer_argv)), runs=31
        )
        ratio = f"{peer_time / guard_time:.1f}x faster"
        met = peer_time >= 2.5 * guard_time
        yield row(f"Guard, {label}", ms(guard_time), f"cc-safety-net: {ms(peer_time)}", ratio, "2.5x faster", met)
    for label, repo, path, denies in (
        ("a write outside the repository", inputs.small, inputs.folder / "draft.md", False),
        ("a write to a tracked file", inputs.small, "src/a.txt", True),
        ("a write to an ignored path", inputs.small, "build/a.txt", False),
        ("a write to a tracked file; large", inputs.large, "src/a.txt", True),
        ("a write to an ignored path; large", inputs.large, "build/a.txt", False),
    ):
        guard_time, bare_time = medians(
            _make_timer(repo, write_call(path), denies, *guard_argv), program(sys.executable, "-c", "pass"), runs=61
        )
        yield ratio_row(f"Guard, {label}", guard_time, "bare Python", bare_time, 2)


BENCHMARKS = (guard,)
