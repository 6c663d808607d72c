"""The delegation guard: a hook that a host runs before each tool call.

Each call is a new process, so imports are most of its cost. Outside `shell`, nothing here imports typing,
dataclasses, pathlib or subprocess at start-up, because any one of them would break the speed target. The small
definitions that every module shares are in this file, because each extra module costs time too.
"""

import os


class GuardError(Exception):
    """An expected reason why the guard cannot judge a call, such as malformed input or a timeout.

    The message completes "The guard could not judge this call: ...".
    """


def debug(message: str) -> None:
    """Write to the debug log. The log's module is imported only if its variable is set, to keep start-up short."""
    if os.environ.get("ROLLPROOF_DEBUG"):
        from rollproof_evidence import diagnostics

        diagnostics.debug(message, stacklevel=2)
