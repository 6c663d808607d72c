"""Any program: the prompt goes to its stdin, and its stdout is the response."""

import os

from rollproof_runtime.process.boundary import Tail
from rollproof_runtime.providers.interface import (
    RESPONSE_LIMIT,
    Failure,
    Invocation,
    TurnReport,
    TurnRequest,
    describe_exit,
)


class CommandAdapter:
    fatal = False

    def __init__(self, request: TurnRequest) -> None:
        self._request = request
        self._session = request.session or os.urandom(12).hex()
        self._response = Tail(RESPONSE_LIMIT)
        self._stderr = Tail(2000)

    def invocation(self) -> Invocation:
        request = self._request
        named = {
            "ROLLPROOF_SESSION": self._session,
            "ROLLPROOF_MODEL": request.model,
            "ROLLPROOF_EFFORT": request.effort,
        }
        return Invocation(request.command, request.briefed_task, {name: text for name, text in named.items() if text})

    def stdout(self, data: bytes) -> None:
        self._response.write(data)

    def stderr(self, data: bytes) -> None:
        self._stderr.write(data)

    def catch_up(self) -> None:
        return

    def report(self, exit_code: int | None) -> TurnReport:
        failure, detail = None, ""
        if exit_code:
            failure = Failure.AUTH if exit_code == os.EX_NOPERM else Failure.PROGRAM
            detail = describe_exit(exit_code, self._stderr.text())
        return TurnReport(self._session, self._response.text(), self._response.total, None, failure, detail)
