"""Run a git command that talks to a remote, and end it if it stops making progress."""

import os
import re
import selectors
import time
from dataclasses import replace

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError
from rollproof_runtime.git import Git, GitResult, escape_undecodable
from rollproof_runtime.process import marks

MAX_FETCH_SILENCE_SECONDS = 45
MAX_PUSH_SILENCE_SECONDS = 300
"""A push gets longer, because the remote's hooks may run without a word."""
_POLL_SECONDS = 0.2
_PROGRESS_LINE = re.compile(r"(remote: )?(\w+ (\w+ )?(objects|deltas): +\d|Total \d|Delta compression).*|From .*")


def run(git: Git, *arguments: str, max_silence: float) -> GitResult:
    """Run a command that prints its progress. Raise REMOTE_STALLED if it prints nothing for `max_silence` seconds."""
    mark = marks.new_mark()
    running = replace(git, mark=mark).start(*arguments)
    with running.process as process, selectors.DefaultSelector() as selector:
        assert process.stdout
        assert process.stderr
        output = bytearray()
        stderr = bytearray()
        selector.register(process.stdout, selectors.EVENT_READ, output)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        try:
            last_output = time.monotonic()
            while selector.get_map():
                # A helper that outlives git, such as a shared ssh connection, can keep the pipes open.
                has_exited = process.poll() is not None
                ready = selector.select(0 if has_exited else _POLL_SECONDS)
                if ready:
                    last_output = time.monotonic()
                elif has_exited:
                    break
                elif time.monotonic() - last_output > max_silence:
                    message = f"git {running.command} made no progress for {max_silence:g} s. Check the network."
                    raise UnobservableError("REMOTE_STALLED", message)
                for key, _ in ready:
                    if data := os.read(key.fd, 1 << 16):
                        key.data.extend(data)
                    else:
                        selector.unregister(key.fileobj)
        except BaseException:
            marks.end_marked(mark)
            raise
    lines = re.split(r"\r\n?|\n", escape_undecodable(bytes(stderr)))
    messages = "\n".join(line for line in lines if not _PROGRESS_LINE.fullmatch(line)).strip()
    if process.returncode:
        debug(f"git {running.command} exited with code {process.returncode}. {messages}")
    return GitResult(running.command, process.returncode, bytes(output), messages)
