"""Exclusive use of a checkout: it has one turn, one verifier or one cleanup at a time."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.polling import poll

_WORKSPACE_BUSY = "WORKSPACE_BUSY"
_LOCK_POLL_SECONDS = 0.02


def refuse_if_busy(store: AgentStore, checkout: str) -> None:
    """Raise WORKSPACE_BUSY if a turn or a verifier is using the checkout.

    A start calls this inside its transaction. `hold_checkout` checks inside a transaction too, so when the two race,
    one sees the other.
    """
    _refuse_during_a_turn(store, checkout)
    try:
        with durable.locked(_lock_folder(store, checkout), shared=True, wait=False):
            return
    except BlockingIOError:
        raise RollproofError(_WORKSPACE_BUSY, "A verifier is running in this checkout.") from None


@contextmanager
def hold_checkout(store: AgentStore, checkout: str, timeout: float) -> Iterator[None]:
    """Keep turns and other verifiers out of the checkout, so that every write in it is the holder's.

    This waits up to `timeout` seconds for another verifier to finish. It does not wait for a turn.
    """
    with ExitStack() as stack:
        for _ in poll(timeout, _LOCK_POLL_SECONDS):
            with suppress(BlockingIOError):
                stack.enter_context(durable.locked(_lock_folder(store, checkout), wait=False))
                break
        else:
            raise RollproofError(_WORKSPACE_BUSY, "A verifier is still running in this checkout.")
        with store.transaction():
            _refuse_during_a_turn(store, checkout)
        yield


def _refuse_during_a_turn(store: AgentStore, checkout: str) -> None:
    """Raise WORKSPACE_BUSY if a turn runs in this checkout, in one inside it, or in one around it.

    A turn observes the repositories inside its own checkout, except for the worktrees that the runtime made.
    """
    for agent in store.active_agents():
        outer, inner = sorted((f"{checkout}/", f"{agent.checkout}/"), key=len)
        is_nested = inner.startswith(outer) and not inner.startswith(f"{store.folder}/")
        if inner == outer or is_nested:
            message = f"Agent {agent.id} is in a turn in {agent.checkout}. Wait, or use a worktree."
            raise RollproofError(_WORKSPACE_BUSY, message)


def _lock_folder(store: AgentStore, checkout: str) -> Path:
    folder = Path(store.folder, "locks", hashlib.sha256(os.fsencode(checkout)).hexdigest()[:32])
    folder.mkdir(parents=True, exist_ok=True)
    return folder
