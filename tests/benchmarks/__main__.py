"""Each speed target beside its baseline, in one run: python -m tests.benchmarks [NAME].

The names `scale` and `tour` each run a table of their own.
"""

import os
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import command_line, evidence, guard, releases, rollout, runtime, scale, servers, soak, tour
from tests.benchmarks.measuring import Inputs
from tests.support import launcher

TARGETS = "| What | Measured | Beside | Ratio | Target | Met |"
BENCHMARKS = (
    *runtime.BENCHMARKS,
    *guard.BENCHMARKS,
    *rollout.BENCHMARKS,
    *releases.BENCHMARKS,
    *servers.BENCHMARKS,
    *command_line.BENCHMARKS,
    *evidence.BENCHMARKS,
    soak.soak,
)

launcher.is_enabled = False
wanted = "".join(sys.argv[1:2])
own = next((module for module in (scale, tour) if wanted.startswith(module.__name__.rpartition(".")[2])), None)
heading, benchmarks = (own.HEADING, own.BENCHMARKS) if own else (TARGETS, BENCHMARKS)

with tempfile.TemporaryDirectory() as folder:
    Path(folder, ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@localhost\n[gc]\nauto = 0\n")
    os.environ.update(HOME=folder, ROLLPROOF_HOME=f"{folder}/home", GIT_CONFIG_NOSYSTEM="1")
    inputs = Inputs(Path(folder).resolve())
    print(heading, "|---" * (heading.count("|") - 1) + "|", sep="\n")
    for benchmark in benchmarks:
        if wanted in benchmark.__name__:
            for row in benchmark(inputs):
                print(row, flush=True)
