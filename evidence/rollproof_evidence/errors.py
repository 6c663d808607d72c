"""Errors that are shown to the user as a message, with no traceback."""

from rollproof_evidence.verdict import Verdict


class RollproofError(Exception):
    """A bad call or a bad file. The message says what, where, and what to do."""

    verdict: Verdict | None = None
    """Set where the error is an answer, and not a mistake in the call."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class UnobservableError(RollproofError):
    """Something could not be observed, so the answer is UNKNOWN."""

    verdict = Verdict.UNKNOWN


def refuse_newer(what: str, found: object, supported: int) -> None:
    """Refuse a stored format from a later release, by name."""
    if isinstance(found, int) and found > supported:
        raise RollproofError(
            "NEWER_FORMAT",
            f"{what} has format version {found}, and this Rollproof reads up to version {supported}. "
            "Upgrade Rollproof.",
        )
