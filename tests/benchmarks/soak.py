import time

from tests.benchmarks.measuring import row
from tests.support import soaking


def soak(inputs):
    began = time.perf_counter()
    turns = soaking.soak(inputs.folder / "soak", agents=32, turns=500).total()
    took = f"{turns} right, in {time.perf_counter() - began:.0f} s"
    yield row("32 agents, ended at random", took, "", "", "500 right, no process left", turns == 500)
