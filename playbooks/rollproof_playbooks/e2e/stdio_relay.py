"""A relay between a real host and a stdio server. It launches a new server each time that the host connects."""

import os
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_playbooks.e2e import pipe
from rollproof_playbooks.e2e.recorder import TrafficRecorder, parse_message_with_id
from rollproof_runtime.client import Endpoint
from rollproof_runtime.process import marks


@contextmanager
def open_relay(endpoint: Endpoint, recorder: TrafficRecorder) -> Iterator[Endpoint]:
    """Yield an endpoint whose command connects to the relay, which records the traffic."""
    mark = marks.new_mark()

    class RelayHandler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            requests_by_id: dict[str, bytes] = {}
            with subprocess.Popen(
                endpoint.command,
                cwd=endpoint.folder,
                env=marks.add_mark(endpoint.environment, mark),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as server:
                threading.Thread(target=self._forward_requests, args=(server, requests_by_id), daemon=True).start()
                for line in server.stdout or ():
                    recorder.record(requests_by_id.get(_read_id(line), b""), line)
                    with suppress_and_log(ConnectionError):
                        self.wfile.write(line)

        def _forward_requests(self, server: "subprocess.Popen[bytes]", requests_by_id: dict[str, bytes]) -> None:
            assert server.stdin
            # Using a stream that the other thread has closed raises ValueError.
            with suppress_and_log(OSError, ValueError), server.stdin:
                for line in self.rfile:
                    if b'"method"' in line:
                        requests_by_id[_read_id(line)] = line
                    server.stdin.write(line)
                    server.stdin.flush()

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        socket_path = os.path.join(folder, "relay")
        with socketserver.ThreadingUnixStreamServer(socket_path, RelayHandler) as relay:
            relay.daemon_threads = True
            threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield Endpoint(command=(sys.executable, "-I", "-S", pipe.__file__, socket_path))
            finally:
                relay.shutdown()
                marks.kill_marked(mark)


def _read_id(line: bytes) -> str:
    """Return a message's id in a form that can be a dictionary key, or "" if the message has no id."""
    message = parse_message_with_id(line)
    return repr(message["id"]) if message else ""
