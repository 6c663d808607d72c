"""The debug log. `--debug` or ROLLPROOF_DEBUG=1 writes it to stderr, with secrets redacted.

The guard and every supervisor import this module, and their start-up time matters. So `logging` is imported only
when the debug log is on.
"""

import os
import sys

DEBUG_VARIABLE = "ROLLPROOF_DEBUG"

_OFF = ("", "0", "false", "no", "off")
_FORMAT = "debug %(asctime)s.%(msecs)03d %(module)s: %(message)s"


def is_debugging() -> bool:
    return os.environ.get(DEBUG_VARIABLE, "").strip().lower() not in _OFF


def debug(message: str, *, stacklevel: int = 1) -> None:
    """Write one message to the debug log, if the log is on. `stacklevel` has the meaning that `logging` gives it."""
    if not is_debugging():
        return
    import logging

    from rollproof_evidence.redaction import redact_text

    logger = logging.getLogger("rollproof")
    if not logger.handlers:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter(_FORMAT, "%H:%M:%S"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
        logger.propagate = False  # The MCP SDK installs a root handler, which would print each line again.
    logger.debug("%s", redact_text(message), stacklevel=stacklevel + 1)


class suppress_and_log:  # noqa: N801  It is named like contextlib.suppress.
    """Suppress the given exception types, and write each suppressed exception to the debug log."""

    def __init__(self, *exception_types: type[BaseException]) -> None:
        self._exception_types = exception_types

    def __enter__(self) -> None:
        return None

    def __exit__(self, exception_type: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, self._exception_types):
            return False
        debug(f"Suppressed {type(error).__name__}: {error}", stacklevel=2)
        return True
