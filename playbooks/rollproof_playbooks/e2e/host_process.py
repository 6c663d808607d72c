"""Run a real host program for one prompt, connected to a server through a relay."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.redaction import quote_start
from rollproof_playbooks.checks.command_runner import capture_output
from rollproof_playbooks.e2e.hosts.registry import HOSTS
from rollproof_playbooks.e2e.relay import http, stdio
from rollproof_playbooks.e2e.relay.recorder import TrafficRecorder
from rollproof_playbooks.e2e.scripted import wiring
from rollproof_playbooks.mcp_schema.lint.rules import SERVER_NAME
from rollproof_runtime.client import Endpoint
from rollproof_runtime.process.boundary import Boundary, CommandExit, Ending, OutputTail
from rollproof_runtime.process.environment import find_program, minimal_environment

HOST_UNAVAILABLE = "HOST_UNAVAILABLE"
HOST_FAILED = "HOST_FAILED"
_MAX_OUTPUT_BYTES = 1 << 20


@dataclass(frozen=True)
class HostExit:
    exit: CommandExit
    output: str

    def describe(self) -> str:
        if self.exit.ending is Ending.TIMEOUT:
            ending = "It did not finish in time."
        else:
            ending = "It was stopped." if self.exit.code is None else f"It exited with code {self.exit.code}."
        last_lines = "\n".join(self.output.strip().splitlines()[-5:])
        return f"{ending} {quote_start(last_lines, 800)}".strip()


@dataclass(frozen=True)
class HostProcess:
    name: str
    program: Sequence[str]
    folder: Path
    variables: dict[str, str]
    is_scripted: bool

    def read_version(self) -> str:
        try:
            output = capture_output((*self.program, "--version"), self.folder, self.variables)
        except UnobservableError as error:
            raise UnobservableError(HOST_UNAVAILABLE, f"{self.program[0]} does not run: {error.message}") from error
        number = re.search(r"\d+\.\d+\S*", output)
        return number[0] if number else output.rpartition("\n")[2]

    def run(
        self, prompt: str, endpoint: Endpoint, recorder: TrafficRecorder, timeout: float, boundary: Boundary
    ) -> HostExit:
        """Run the host in `boundary`, through which another thread can end it early."""
        output = OutputTail(_MAX_OUTPUT_BYTES)
        open_relay = http.open_relay if endpoint.url else stdio.open_relay
        with open_relay(endpoint, recorder) as relay:
            invocation = HOSTS[self.name].build_invocation(SERVER_NAME, relay)
            for name, text in invocation.files.items():
                (self.folder / name).parent.mkdir(exist_ok=True)
                (self.folder / name).write_text(text)
            extra = invocation.scripted_arguments if self.is_scripted else []
            argv = (*self.program, *extra, *invocation.arguments, prompt)
            try:
                boundary.launch(argv, str(self.folder), self.variables | invocation.environment, timeout)
                return HostExit(boundary.wait(output.write), output.text())
            finally:
                boundary.kill()


@contextmanager
def prepare(
    name: str, program: Sequence[str], variables: Mapping[str, str], model_url: str | None
) -> Iterator[HostProcess]:
    """Give a host an empty folder. With a scripted model, it also gets a fresh HOME and none of the user's keys."""
    program = program or (name,)
    if not is_installed(program[0], variables):
        raise UnobservableError(HOST_UNAVAILABLE, describe_missing(name, program[0]))
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))).resolve()
        (scratch / "work").mkdir()
        if model_url:
            minimal = {key: variables[key] for key in minimal_environment() if key in variables}
            variables = minimal | wiring.wire(name, model_url, scratch / "home")
        yield HostProcess(name, program, scratch / "work", dict(variables), is_scripted=bool(model_url))


def is_installed(program: str, variables: Mapping[str, str]) -> bool:
    return find_program(program, "/", variables.get("PATH")) is not None


def describe_missing(name: str, program: str) -> str:
    return f"{program} is not installed. To install it, run `npm install --global {HOSTS[name].PACKAGE}`."
