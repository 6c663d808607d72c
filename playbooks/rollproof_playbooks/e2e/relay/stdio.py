"""A relay between a real host and a stdio server. It launches a new server each time that the host connects."""

import os
import socket
import socketserver
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_playbooks.e2e.relay import pipe
from rollproof_playbooks.e2e.relay.recorder import RelayedConnection, TrafficRecorder
from rollproof_runtime.client import Endpoint
from rollproof_runtime.client.errors import NoAnswerError
from rollproof_runtime.client.server_process import ServerProcess


@contextmanager
def open_relay(endpoint: Endpoint, recorder: TrafficRecorder) -> Iterator[Endpoint]:
    """Yield an endpoint whose command connects to the relay. The host must have ended when the block does."""

    class RelayHandler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            self._relayed = RelayedConnection(recorder)
            self._host_has_left = False
            try:
                with ServerProcess(endpoint) as server:
                    server.start_reading(self._forward_response, lambda: self._disconnect(server))
                    self._forward_requests(server)
            except NoAnswerError as error:
                recorder.relay_problem = error.message

        def _forward_requests(self, server: ServerProcess) -> None:
            with suppress_and_log(ConnectionError):
                for line in self.rfile:
                    self._relayed.note_request(line)
                    server.send(line.removesuffix(b"\n"))
            self._host_has_left = True
            if "tools/call" in recorder.answered_methods:
                server.allow_time_to_finish()

        def _forward_response(self, line: bytes) -> None:
            with suppress(OSError):
                self.wfile.write(self._relayed.pass_response(line) + b"\n")

        def _disconnect(self, server: ServerProcess) -> None:
            if not self._host_has_left:
                self._relayed.note_exit(server.describe_exit())
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        socket_path = os.path.join(folder, "relay")
        with socketserver.ThreadingUnixStreamServer(socket_path, RelayHandler) as relay:
            threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield Endpoint(command=(sys.executable, "-I", "-S", pipe.__file__, socket_path))
            finally:
                relay.shutdown()
