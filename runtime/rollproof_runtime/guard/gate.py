"""Asks the playbooks whether a pull request may leave draft or be merged. They may not be imported from here."""

import json
import subprocess
import sys

from rollproof_runtime.guard.acts import Gated

OPEN = "open"
_LOOK_UP = "rollproof_playbooks.guard.gate_lookup"
_SECONDS = 30


def find_refusal(act: Gated, environment: dict[str, str]) -> str | None:
    """None only if the look-up ran to its end and said so."""
    argv = [sys.executable, "-P", "-m", _LOOK_UP]  # Without -P, the agent's folder would come first on the path.
    try:
        done = subprocess.run(
            argv, input=json.dumps(vars(act)), env=environment, capture_output=True, text=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"The look-up gave no answer in {_SECONDS} s. Try again."
    said = done.stdout.strip()
    if done.returncode or not said:
        why = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        return f"The look-up failed: {why}. Run `rollproof doctor`."
    return None if said == OPEN else said
