"""What the client blames on a server. An answer that is wrong is FAIL, and no answer is UNKNOWN."""

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.redaction import quote_start
from rollproof_evidence.verdict import Verdict

SERVER_UNREACHABLE = "SERVER_UNREACHABLE"
TOKEN_REJECTED = "TOKEN_REJECTED"
LOGIN_REQUIRED = "LOGIN_REQUIRED"
PROTOCOL_ERROR = "PROTOCOL_ERROR"
SERVER_CRASHED = "SERVER_CRASHED"
TOO_LARGE = "TOO_LARGE"

MAX_MESSAGE_BYTES = 64 << 20


class NoAnswerError(UnobservableError):
    def __init__(self, source: str, reason: str) -> None:
        super().__init__(SERVER_UNREACHABLE, f"No valid answer from {source}: {reason}")


class TimedOutError(NoAnswerError):
    """The connection was open, and no answer came in time."""


class ServerExitedError(NoAnswerError):
    """A stdio server has ended."""


class HttpStatusError(NoAnswerError):
    """The HTTP response had no JSON-RPC message in it."""

    def __init__(self, source: str, status: int, reason: str) -> None:
        super().__init__(source, reason)
        self.status = status


class InvalidAnswerError(RollproofError):
    """The server broke the protocol, or crashed during a call."""

    verdict = Verdict.FAIL

    def __init__(self, message: str, code: str = PROTOCOL_ERROR) -> None:
        super().__init__(code, message)


class ErrorResponseError(InvalidAnswerError):
    """The server answered a request with a JSON-RPC error."""

    def __init__(self, method: str, rpc_code: int, reason: str) -> None:
        super().__init__(f"{method} was answered with error {rpc_code}: {quote_start(reason)}")
        self.rpc_code = rpc_code
        self.reason = reason
