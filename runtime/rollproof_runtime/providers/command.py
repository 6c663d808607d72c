"""The adapter for any plain command: the prompt goes to its stdin, and its stdout is the response."""

import os

from rollproof_runtime.process.boundary import OutputTail
from rollproof_runtime.providers.interface import (
    MAX_DETAIL_LENGTH,
    MAX_RESPONSE_BYTES,
    FailureKind,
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
        self._response = OutputTail(MAX_RESPONSE_BYTES)
        self._stderr = OutputTail(MAX_DETAIL_LENGTH)

    def build_invocation(self) -> Invocation:
        request = self._request
        settings = {
            "ROLLPROOF_SESSION": self._session,
            "ROLLPROOF_MODEL": request.model,
            "ROLLPROOF_EFFORT": request.effort,
        }
        variables = {name: value for name, value in settings.items() if value}
        return Invocation(request.command, request.task_with_brief, variables)

    def feed_stdout(self, data: bytes) -> None:
        self._response.write(data)

    def feed_stderr(self, data: bytes) -> None:
        self._stderr.write(data)

    def read_transcripts(self) -> None:
        return

    def report(self, exit_code: int | None) -> TurnReport:
        failure = None
        detail = ""
        if exit_code:
            failure = FailureKind.AUTH if exit_code == os.EX_NOPERM else FailureKind.PROGRAM
            detail = describe_exit(exit_code, self._stderr.text())
        return TurnReport(
            session=self._session,
            response=self._response.text(),
            response_bytes=self._response.total,
            failure=failure,
            detail=detail,
        )
