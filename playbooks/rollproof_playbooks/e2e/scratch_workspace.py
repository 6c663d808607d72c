"""A scratch repository that is opened as a workspace on an agent runtime, for a flow to work in."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.e2e.expectations import ToolResult, expect_result
from rollproof_playbooks.git.clone import isolated_git
from rollproof_runtime.client import Exchange
from rollproof_runtime.client.session import Session
from rollproof_runtime.git import Git
from rollproof_runtime.polling import poll

_PATH_NOT_ALLOWED = "PATH_NOT_ALLOWED"
_STATUS_INTERVAL_SECONDS = 0.05


@dataclass
class ScratchWorkspace:
    """The repository on disk, and the calls that address it on the runtime."""

    session: Session
    root: Path
    profile: str
    timeout: float
    agent_ids: list[object] = field(default_factory=list)
    """The agents that were started here. Any that still run are cancelled at the end."""
    _workspace_id: object = None

    @property
    def git(self) -> Git:
        return isolated_git(self.root).with_settings(("user.name", "Rollproof"), ("user.email", "rollproof@localhost"))

    @property
    def head(self) -> str:
        return self.git.read_line("rev-parse", "HEAD")

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def open(self) -> ToolResult:
        return self.accept_open_reply(self.session.call("open_workspace", {"path": str(self.root)}))

    def accept_open_reply(self, reply: Exchange) -> ToolResult:
        """Check the reply to an `open_workspace` call, whoever made the call, and keep the workspace's id."""
        if reply.error_code == _PATH_NOT_ALLOWED:
            message = f"The server does not allow {self.root.parent}. Name a root that it allows. ({reply.text})"
            raise UnobservableError(_PATH_NOT_ALLOWED, message)
        result = expect_result(reply)
        self._workspace_id = result.get_value("workspaceId")
        return result

    def accept_start_reply(self, reply: Exchange) -> None:
        """Check the reply to an `agent_start` call, whoever made the call, and keep the agent's id."""
        self.agent_ids.append(expect_result(reply).get_value("agentId"))

    def try_call(self, tool: str, **arguments: object) -> Exchange:
        """Call a tool in this workspace, and return the reply even if it is a refusal."""
        if self._workspace_id is None:
            self.open()
        reply = self.session.call(tool, {"workspaceId": self._workspace_id, **arguments})
        if tool == "agent_start" and not reply.is_error:
            self.accept_start_reply(reply)
        return reply

    def call(self, tool: str, **arguments: object) -> ToolResult:
        """Call a tool in this workspace, and expect a result."""
        return expect_result(self.try_call(tool, **arguments))

    def start_worker(self, script: str, **contract: object) -> str:
        """Start a worker that runs a shell script, and return its agent id."""
        arguments = {"executionContract": contract} if contract else {}
        return str(self.call("agent_start", profile=self.profile, prompt=script, **arguments).get_value("agentId"))

    def wait_for_turn(self, agent_id: str) -> ToolResult:
        """Return the agent's status once its turn has ended, or at the timeout."""
        for _ in poll(self.timeout, _STATUS_INTERVAL_SECONDS):
            status = self.call("agent_status", agentId=agent_id)
            if status.get_nullable_bool("terminal"):
                break
        return status

    def read_candidate(self, agent_id: str) -> ToolResult:
        return self.call("agent_reconcile", agentId=agent_id).get_object("candidate")

    def cancel_running_agents(self) -> None:
        for agent_id in self.agent_ids:
            with suppress_and_log(UnobservableError):
                if not self.try_call("agent_status", agentId=agent_id).result.get("terminal"):
                    self.try_call("agent_cancel", agentId=agent_id)


@contextmanager
def create(session: Session, parent: Path, profile: str, timeout: float) -> Iterator[ScratchWorkspace]:
    """Yield a new repository under `parent`, whose one commit has src/app.txt and docs/notes.txt."""
    with tempfile.TemporaryDirectory(prefix="rollproof-", dir=parent, ignore_cleanup_errors=True) as folder:
        workspace = ScratchWorkspace(session, Path(folder).resolve() / "workspace", profile, timeout)
        workspace.write("src/app.txt", "app\n")
        workspace.write("docs/notes.txt", "notes\n")
        workspace.git.run("init", "--quiet", "--template=")
        workspace.git.run("add", ".")
        workspace.git.run("commit", "--quiet", "--message=Start")
        try:
            yield workspace
        finally:
            workspace.cancel_running_agents()
