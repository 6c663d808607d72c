"""What a session needs from a transport, besides the SDK's streams."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from rollproof_evidence.errors import RollproofError


class Link(Protocol):
    def open_transport(self) -> AbstractAsyncContextManager[Any]:
        """Return the transport for the SDK's client."""

    def has_received_error(self, code: int) -> bool:
        """Tell whether the server has just sent an error with this code. The SDK makes up errors of its own too."""

    def explain(self, source: str, error: BaseException) -> RollproofError | None:
        """Return the cause of an SDK error, if the transport knows more about it than the SDK has said."""
