"""The control FIFO of a turn, which the turn's supervisor and reaper hold open.

Any process can use the FIFO to see whether the turn is still alive, and to cancel the turn. Neither needs a process
id, which could have been reused.
"""

import errno
import os
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rollproof_runtime.agents.records import Agent
from rollproof_runtime.agents.store import AgentStore

_RECHECK_SECONDS = 0.25


def create(store: AgentStore, agent: Agent) -> int:
    """Create the FIFO for the agent's latest turn, and return the descriptor that holds it open."""
    path = _fifo_path(store, agent)
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(path)
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR)


def is_held(store: AgentStore, agent: Agent) -> bool:
    """Return whether any process still holds the FIFO open."""
    with _open_write_end(store, agent) as descriptor:
        return descriptor is not None


def send_cancel(store: AgentStore, agent: Agent) -> None:
    """Ask the turn to stop, without waiting. A full FIFO already holds a cancel, and a closed FIFO needs none."""
    with _open_write_end(store, agent) as descriptor, suppress(BlockingIOError, BrokenPipeError):
        if descriptor is not None:
            os.write(descriptor, b"!")


def wait_for_release(store: AgentStore, agent: Agent, timeout: float) -> None:
    """Wait until no process holds the FIFO open, or for `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while (remaining := deadline - time.monotonic()) > 0:
        with _open_write_end(store, agent) as descriptor:
            if descriptor is None:
                return
            poller = select.poll()
            poller.register(descriptor, 0)  # Linux reports an error event when the last reader closes the FIFO.
            poller.poll(min(remaining, _RECHECK_SECONDS) * 1000)


def _fifo_path(store: AgentStore, agent: Agent) -> str:
    return os.path.join(store.agent_folder(agent.id), f"turn-{agent.turn}.fifo")


@contextmanager
def _open_write_end(store: AgentStore, agent: Agent) -> Iterator[int | None]:
    """Yield a descriptor for writing, or None if the FIFO has no reader or does not exist."""
    try:
        descriptor = os.open(_fifo_path(store, agent), os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.ENOENT):
            raise
        yield None
        return
    try:
        yield descriptor
    finally:
        os.close(descriptor)
