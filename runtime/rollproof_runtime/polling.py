"""The one polling loop."""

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
