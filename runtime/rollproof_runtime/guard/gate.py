"""Ask the playbooks package whether a pull request may leave draft or be merged.

The runtime may not import that package, so the look-up runs as a separate process.
"""

import json
import subprocess
import sys

from rollproof_runtime.guard import debug
from rollproof_runtime.guard.acts import Gated

OPEN = "open"
"""What the look-up prints when the gate is open. Any other output is the reason why the gate is closed."""
_LOOKUP_MODULE = "rollproof_playbooks.guard.gate_lookup"
_TIMEOUT_SECONDS = 30


def find_refusal(act: Gated, environment: dict[str, str]) -> str | None:
    """Return the reason why the gate is closed. Return None only if the look-up finished and printed OPEN."""
    # Without -P, the agent's folder would come first on the module search path.
    argv = [sys.executable, "-P", "-m", _LOOKUP_MODULE]
    try:
        lookup = subprocess.run(
            argv, input=json.dumps(vars(act)), env=environment, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"The look-up timed out after {_TIMEOUT_SECONDS} s. Try again."
    debug(f"The gate's look-up exited with code {lookup.returncode}.\n{lookup.stderr}".rstrip())
    answer = lookup.stdout.strip()
    if lookup.returncode or not answer:
        last_error_line = lookup.stderr.strip().split("\n")[-1]
        cause = last_error_line or f"exit code {lookup.returncode}"
        return f"The look-up failed: {cause}. Run `rollproof doctor`."
    return None if answer == OPEN else answer
