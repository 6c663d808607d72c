"""Errors that are shown to the user as a message, with no traceback."""

from rollproof_evidence.verdict import Verdict

NEWER_FORMAT = "NEWER_FORMAT"
"""The code for a file or record that a later release wrote."""


class RollproofError(Exception):
    """A bad call or a bad file. The message says what happened, where, and what to do."""

    verdict: Verdict | None = None
    """The verdict that the error stands for. It is None if the error is a mistake in the call or in a file."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class UnobservableError(RollproofError):
    """Something could not be observed, so the answer is UNKNOWN."""

    verdict = Verdict.UNKNOWN


def refuse_newer(name: str, version: object, supported: int) -> None:
    """Raise NEWER_FORMAT if `version` comes from a later release. `name` says which file or record has it."""
    if isinstance(version, int) and version > supported:
        raise RollproofError(
            NEWER_FORMAT,
            f"{name} has format version {version}, and this Rollproof reads up to version {supported}. "
            "Upgrade Rollproof.",
        )
