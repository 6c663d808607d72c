import random
import subprocess
import sys
import time

import pytest

from rollproof_evidence.verification import verify
from tests.support.processes import IN_A_NAMESPACE, need_namespaces

pytestmark = pytest.mark.quick


APPENDER = """
import os, sys
from pathlib import Path
from rollproof_evidence.store import Store
from rollproof_evidence.verification import verify
from tests.support.records import claim

finished = []
def append_for_ever(folder):
    store = Store(folder)
    while True:
        finished.append(store.append(claim(blobs=(store.put("log", os.urandom(9000)),))).digest)
        print(finished[-1], flush=True)
"""


def test_kills_during_appends_lose_no_finished_record(tmp_path):
    rng = random.Random(6)
    for _ in range(10):
        argv = [sys.executable, "-c", APPENDER + "append_for_ever(Path(sys.argv[1]))", tmp_path / "evidence"]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as appender:
            finished = [appender.stdout.readline()]
            time.sleep(rng.uniform(0, 0.03))
            appender.kill()
            finished += appender.stdout
        assert verify(tmp_path / "evidence", expect_head=finished[-1]).verdict == "PASS"


def test_a_full_disk_loses_no_finished_record(tmp_path):
    need_namespaces("--mount")
    script = """
for room in range(100, 132, 4):
    folder = Path(sys.argv[1], str(room))
    folder.mkdir()
    assert not os.system(f"mount -t tmpfs -o size={room + 100}k none {folder}")
    (folder / "ballast").write_bytes(b"x" * 100 * 1024)
    try:
        append_for_ever(folder)
    except OSError as error:
        print("full", error.errno, verify(folder, expect_head=finished[-1]).verdict)
    (folder / "ballast").unlink()
    Store(folder).append(claim())
    assert verify(folder).verdict == "PASS"
"""
    argv = [*IN_A_NAMESPACE, "--mount", sys.executable, "-c", APPENDER + script, tmp_path]
    lines = subprocess.check_output(argv, text=True).splitlines()
    assert [line.split()[1:3] for line in lines if line.startswith("full")] == [["28", "PASS"]] * 8
