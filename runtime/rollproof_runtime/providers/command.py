"""Any program: the prompt goes to its stdin, and its stdout is the response."""

import os

from rollproof_runtime.process.boundary import Tail
from rollproof_runtime.providers.interface import RESPONSE_LIMIT, Failure, Invocation, Report, Request


class CommandProvider:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._session = request.session or os.urandom(12).hex()
        self._response = Tail(RESPONSE_LIMIT)
        self._complaint = Tail(2000)

    def invocation(self) -> Invocation:
        request = self._request
        variables = {
            "ROLLPROOF_SESSION": self._session,
            "ROLLPROOF_MODEL": request.model,
            "ROLLPROOF_EFFORT": request.effort,
        }
        stdin = request.prompt.encode(errors="replace")
        return Invocation(request.command, stdin, {name: value for name, value in variables.items() if value})

    def stdout(self, data: bytes) -> None:
        self._response.write(data)

    def stderr(self, data: bytes) -> None:
        self._complaint.write(data)

    def report(self, exit_code: int | None) -> Report:
        failure, detail = None, ""
        if exit_code:
            failure = Failure.AUTH if exit_code == os.EX_NOPERM else Failure.OTHER
            how = f"exited with code {exit_code}" if exit_code > 0 else f"was killed by signal {-exit_code}"
            detail = f"The worker {how}. {self._complaint.text()}".strip()
        return Report(self._session, self._response.text(), self._response.total, failure, detail)
