"""A scratch repository, opened as a workspace on an agent runtime, for a flow to work in."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.git.clone import isolated_git
from rollproof_playbooks.outcome import Item
from rollproof_runtime.client import Exchange, Session
from rollproof_runtime.git import Git

Result = dict[str, Any]


class ExpectationError(Exception):
    """The server did not do what it must."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise ExpectationError(otherwise)


def judge_expectation(name: str, code: str, claim: str, attempt: Callable[[], object]) -> Item:
    """`claim` is what holds if `attempt` returns."""
    try:
        attempt()
    except ExpectationError as error:
        return Item(name=name, verdict=Verdict.FAIL, code=code, summary=str(error))
    except (LookupError, TypeError) as error:
        return Item(name=name, verdict=Verdict.FAIL, code=code, summary=f"A result lacks a field: {error}.")
    return Item(name=name, verdict=Verdict.PASS, code="PASSED", summary=claim)


@dataclass
class ScratchWorkspace:
    session: Session
    root: Path
    profile: str
    timeout: float
    agents: list[str] = field(default_factory=list)
    _workspace_id: str | None = None

    @property
    def git(self) -> Git:
        return isolated_git(self.root).configured(("user.name", "Rollproof"), ("user.email", "rollproof@localhost"))

    @property
    def head(self) -> str:
        return self.git.line("rev-parse", "HEAD")

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def open(self) -> Result:
        return self.accept_open_reply(self.session.call("open_workspace", {"path": str(self.root)}))

    def accept_open_reply(self, reply: Exchange) -> Result:
        if reply.error_code == "PATH_NOT_ALLOWED":
            message = f"The server does not allow {self.root.parent}. Name a root that it does. ({reply.text})"
            raise UnobservableError("PATH_NOT_ALLOWED", message)
        expect(not reply.is_error, f"open_workspace was refused: {reply.text[:300]}")
        self._workspace_id = reply.result["workspaceId"]
        return reply.result

    def attempt(self, tool: str, **arguments: object) -> Exchange:
        if self._workspace_id is None:
            self.open()
        reply = self.session.call(tool, {"workspaceId": self._workspace_id, **arguments})
        if tool == "agent_start" and not reply.is_error:
            self.agents.append(reply.result["agentId"])
        return reply

    def call(self, tool: str, **arguments: object) -> Result:
        reply = self.attempt(tool, **arguments)
        expect(not reply.is_error, f"{tool} was refused: {reply.text[:300]}")
        return reply.result

    def start(self, script: str, **contract: object) -> str:
        bounded = {"executionContract": contract} if contract else {}
        return str(self.call("agent_start", profile=self.profile, prompt=script, **bounded)["agentId"])

    def status_when(self, agent: str, holds: Callable[[Result], object]) -> Result:
        """The first status that holds, is terminal, or comes after our patience ends."""
        deadline = time.monotonic() + self.timeout
        while True:
            status = self.call("agent_status", agentId=agent)
            if status["terminal"] or holds(status) or time.monotonic() > deadline:
                return status
            time.sleep(0.05)

    def finish(self, agent: str) -> Result:
        return self.status_when(agent, lambda _: False)

    def candidate(self, agent: str) -> Result:
        return dict(self.call("agent_reconcile", agentId=agent)["candidate"])


@contextmanager
def create(session: Session, under: Path, profile: str, timeout: float) -> Iterator[ScratchWorkspace]:
    """Its one commit has src/app.txt and docs/notes.txt."""
    with tempfile.TemporaryDirectory(prefix="rollproof-", dir=under, ignore_cleanup_errors=True) as folder:
        workspace = ScratchWorkspace(session, Path(folder).resolve() / "workspace", profile, timeout)
        workspace.write("src/app.txt", "app\n")
        workspace.write("docs/notes.txt", "notes\n")
        workspace.git.run("init", "--quiet", "--template=")
        workspace.git.run("add", ".")
        workspace.git.run("commit", "--quiet", "--message=Start")
        try:
            yield workspace
        finally:
            for agent in list(workspace.agents):
                with suppress(UnobservableError):
                    if not workspace.attempt("agent_status", agentId=agent).result.get("terminal"):
                        workspace.attempt("agent_cancel", agentId=agent)
