import json
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cached_property

from mcp import StdioServerParameters, stdio_client, types

from rollproof_runtime import client
from rollproof_runtime.client.handshake import open_session
from tests.support.processes import ROLLPROOF, eventually

SHELL_PROFILE = "---\nprovider: command\ncommand: [sh]\nauth: none\n---\n"
_PROFILES = {
    "shell": SHELL_PROFILE,
    "echo": "---\nprovider: command\ncommand: cat\nauth: none\n---\n",
    "briefed": "---\nprovider: command\ncommand: cat\nauth: none\n---\n\nBe brief.\n",
    "keyed": "---\nprovider: command\ncommand: [sh]\npassEnv: [MODEL_KEY]\nenv: {FIXED: 1}\n---\n",
    "absent": "---\nprovider: command\ncommand: [no-such-program]\n---\n",
}


def configure(folder, root, **settings):
    """Write a runtime.yaml and the test profiles to `folder`, and return the path of the file."""
    (folder / "profiles").mkdir(parents=True, exist_ok=True)
    for name, text in _PROFILES.items():
        (folder / "profiles" / f"{name}.md").write_text(text)
    config = {
        "version": 1,
        "allowedRoots": [str(root)],
        "profileDirs": ["profiles"],
        "agents": {"maxConcurrent": 64},
        "protectedPaths": [".env", ".env.*", "build/keys/private"],
        "toolchains": [
            {"id": "posix", "verifiers": {"sh": ["sh", "-c"]}},
            {"id": "partial", "verifiers": {"sh": "sh", "local": "bin/check"}},
        ],
    }
    (folder / "runtime.yaml").write_text(json.dumps(config | settings))
    return folder / "runtime.yaml"


class PlainStdioLink:
    """The SDK's own transport. Unlike Rollproof's, it lets a server's workers outlive the server, as hosts do."""

    def __init__(self, endpoint):
        program, *arguments = map(str, endpoint.command)
        self.parameters = StdioServerParameters(command=program, args=arguments, env=dict(endpoint.environment))

    def open_transport(self):
        return stdio_client(self.parameters, errlog=sys.__stderr__)

    def has_received_error(self, code):
        return code not in (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)

    def explain(self, source, error):
        return None


def connect_like_a_host(endpoint, mode="auto"):
    return open_session(endpoint, PlainStdioLink(endpoint), 60, mode)


@contextmanager
def serving(folder, root, *, variables=None, prefix=(), mode="auto", **settings):
    """Yield a session with `rollproof serve` over stdio. Servers that get the same folder share their store."""
    command = (*prefix, ROLLPROOF, "serve", "--config", str(configure(folder, root, **settings)))
    environment = {**os.environ, "ROLLPROOF_HOME": str(folder / "home"), **(variables or {})}
    with connect_like_a_host(client.Endpoint(command=command, environment=environment), mode) as session:
        yield session


@contextmanager
def over_http(*argv, **variables):
    """Start a server, and yield the URL that it announces."""
    with subprocess.Popen(argv, env=os.environ | variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[1].rstrip(".")
        finally:
            process.terminate()


class Workspace:
    """A workspace on a server, opened at its first call. Leaving the `with` block cancels its agents."""

    def __init__(self, session, path, **options):
        self.session = session
        self._request = {"path": str(path), **options}
        self._agents = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for agent in self._agents:
            self.attempt("agent_cancel", agentId=agent)

    @cached_property
    def opened(self):
        reply = self.session.call("open_workspace", self._request)
        assert not reply.is_error, reply.text
        return reply.result

    def attempt(self, tool, **arguments):
        return self.session.call(tool, {"workspaceId": self.opened["workspaceId"], **arguments})

    def call(self, tool, **arguments):
        reply = self.attempt(tool, **arguments)
        assert not reply.is_error, reply.text
        return reply.result

    def refusal(self, tool, **arguments):
        """Make a call that must fail, and return its error code."""
        reply = self.attempt(tool, **arguments)
        assert reply.is_error, reply.text
        assert reply.error_code in reply.text
        return reply.error_code

    def start(self, script, profile="shell", **contract):
        bounds = {"executionContract": contract} if contract else {}
        self._agents.append(self.call("agent_start", profile=profile, prompt=script, **bounds)["agentId"])
        return self._agents[-1]

    def status(self, agent):
        return self.call("agent_status", agentId=agent)

    def status_when(self, agent, condition):
        def matching_status():
            status = self.status(agent)
            return status if condition(status) else None

        return eventually(matching_status)

    def finish(self, agent):
        status = self.call("agent_status", agentId=agent, waitMs=40_000)
        assert status["terminal"], status
        return status

    def candidate(self, agent, **options):
        return self.call("agent_reconcile", agentId=agent, **options)["candidate"]

    def run(self, script, **contract):
        """Run one whole turn, and return its last status and its Candidate."""
        agent = self.start(script, **contract)
        return self.finish(agent), self.candidate(agent)

    def resume(self, agent, script):
        self.call("agent_continue", agentId=agent, prompt=script)
        return self.finish(agent)

    def verify(self, script, **options):
        return self.call("workspace_verify", toolchainId="posix", verifier="sh", args=[script], **options)
