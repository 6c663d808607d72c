"""A FIFO for each turn, which its supervisor and keeper hold open.

It tells any process whether the turn is still held, and carries a cancel, with no process id
that could have been reused.
"""

import errno
import os
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rollproof_runtime.agents.records import Agent
from rollproof_runtime.agents.store import AgentStore


def create(store: AgentStore, agent: Agent) -> int:
    """Returns the holder's end."""
    path = _fifo_path(store, agent)
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(path)
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR)


def is_held(store: AgentStore, agent: Agent) -> bool:
    with _open_write_end(store, agent) as end:
        return end is not None


def send_cancel(store: AgentStore, agent: Agent) -> None:
    with _open_write_end(store, agent) as end, suppress(BlockingIOError, BrokenPipeError):
        if end is not None:
            os.write(end, b"!")


def wait_for_release(store: AgentStore, agent: Agent, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        with _open_write_end(store, agent) as end:
            if end is None:
                return
            poller = select.poll()
            poller.register(end, 0)  # Linux reports an error here as the last reader leaves.
            poller.poll(min(left, 0.25) * 1000)


def _fifo_path(store: AgentStore, agent: Agent) -> str:
    return os.path.join(store.agent_folder(agent.id), f"turn-{agent.turn}.fifo")


@contextmanager
def _open_write_end(store: AgentStore, agent: Agent) -> Iterator[int | None]:
    try:
        end = os.open(_fifo_path(store, agent), os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.ENOENT):
            raise
        yield None
        return
    try:
        yield end
    finally:
        os.close(end)
