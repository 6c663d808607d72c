"""A relay between a real host and a stdio server. Each time that the host connects, the server is launched anew."""

import json
import os
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rollproof_playbooks.e2e import pipe
from rollproof_playbooks.e2e.recorder import TrafficRecorder
from rollproof_runtime.client import Endpoint
from rollproof_runtime.process import marks


@contextmanager
def relaying(endpoint: Endpoint, recorder: TrafficRecorder) -> Iterator[Endpoint]:
    mark = marks.new()

    class Relay(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            asked: dict[str, bytes] = {}
            with subprocess.Popen(
                endpoint.command,
                cwd=endpoint.folder,
                env=marks.marked(endpoint.environment, mark),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as server:
                threading.Thread(target=self._ask, args=(server, asked), daemon=True).start()
                for line in server.stdout or ():
                    recorder.note(asked.get(_id_of(line), b""), line)
                    with suppress(ConnectionError):
                        self.wfile.write(line)

        def _ask(self, server: "subprocess.Popen[bytes]", asked: dict[str, bytes]) -> None:
            assert server.stdin
            with suppress(OSError, ValueError), server.stdin:
                for line in self.rfile:
                    if b'"method"' in line:
                        asked[_id_of(line)] = line
                    server.stdin.write(line)
                    server.stdin.flush()

    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,  # A socket's path must be short.
        socketserver.ThreadingUnixStreamServer(path := os.path.join(folder, "relay"), Relay) as relay,
    ):
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield Endpoint(command=(sys.executable, "-I", "-S", pipe.__file__, path))
        finally:
            relay.shutdown()
            marks.sweep(mark)


def _id_of(line: bytes) -> str:
    with suppress(LookupError, TypeError, ValueError):
        return repr(json.loads(line)["id"])
    return ""
