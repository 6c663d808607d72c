"""Who may work in a checkout: one turn, or one verifier or clean-up, at a time."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents.store import AgentStore

_WORKSPACE_BUSY = "WORKSPACE_BUSY"


def refuse_if_busy(store: AgentStore, checkout: str) -> None:
    """For a start, inside its transaction. `alone` looks inside one too, so one of the two sees the other."""
    _refuse_during_a_turn(store, checkout)
    try:
        with durable.locked(_lock_folder(store, checkout), shared=True, wait=False):
            return
    except BlockingIOError:
        raise RollproofError(_WORKSPACE_BUSY, "A verifier is running in this checkout.") from None


@contextmanager
def hold_checkout(store: AgentStore, checkout: str, patience: float) -> Iterator[None]:
    """Keep turns out. Verifiers take turns, so that each one's writes are its own."""
    deadline = time.monotonic() + patience
    with ExitStack() as held:
        while True:
            try:
                held.enter_context(durable.locked(_lock_folder(store, checkout), wait=False))
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise RollproofError(_WORKSPACE_BUSY, "A verifier is still running in this checkout.") from None
                time.sleep(0.02)
        with store.exclusively():
            _refuse_during_a_turn(store, checkout)
        yield


def _refuse_during_a_turn(store: AgentStore, checkout: str) -> None:
    """A turn also observes the repositories inside its own, though not the worktrees that we made."""
    for agent in store.active():
        outer, inner = sorted((f"{checkout}/", f"{agent.checkout}/"), key=len)
        if inner == outer or (inner.startswith(outer) and not inner.startswith(f"{store.folder}/")):
            raise RollproofError(
                _WORKSPACE_BUSY, f"Agent {agent.id} is in a turn in {agent.checkout}. Wait, or use a worktree."
            )


def _lock_folder(store: AgentStore, checkout: str) -> Path:
    folder = Path(store.folder, "locks", hashlib.sha256(os.fsencode(checkout)).hexdigest()[:32])
    folder.mkdir(parents=True, exist_ok=True)
    return folder
