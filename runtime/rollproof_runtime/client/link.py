"""What a session needs from a transport, besides the SDK's streams."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from rollproof_evidence.errors import RollproofError


class Link(Protocol):
    def open_transport(self) -> AbstractAsyncContextManager[Any]:
        """Return the transport for the SDK's client."""

    def explain(self, source: str, error: BaseException) -> RollproofError | None:
        """Return the cause of an SDK error, if the transport knows more about it than the SDK has said."""
