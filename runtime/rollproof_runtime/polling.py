"""The one polling loop."""

import select
import time
from collections.abc import Callable, Iterator


def poll(timeout: float, interval: float | Callable[[float], float]) -> Iterator[float]:
    """Yield at once, then after each interval, and a last time at the timeout.

    Each value is the number of seconds waited so far. `interval` is a number of seconds, or a function of the time
    waited. Leave the loop with `break` or `return`; a `for ... else` branch runs on a timeout.
    """
    started = time.monotonic()
    yield 0.0
    while (waited := time.monotonic() - started) < timeout:
        pause = interval(waited) if callable(interval) else interval
        time.sleep(min(pause, timeout - waited))
        yield time.monotonic() - started


def wait_readable(descriptors: list[int], timeout: float | None) -> set[int]:
    """Wait until a descriptor is readable or `timeout` seconds have passed, and return the readable descriptors."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    timeout_ms = None if timeout is None else max(0, timeout) * 1000
    return {descriptor for descriptor, _ in poller.poll(timeout_ms)}
