"""How a rollout tells whoever is watching. Steps never print."""

from collections.abc import Sequence

from rollproof_evidence.record import Record
from rollproof_playbooks.outcome import Item, Step


class Progress:
    """Hears nothing. The command line's own show it. Any thread may call."""

    def step_started(self, step: Step) -> None: ...

    def activity(self, name: str, line: str) -> None: ...

    def item_finished(self, item: Item) -> None: ...

    def update_items(self, items: Sequence[Item]) -> None:
        """All of a step's parts as they stand, while it waits for them."""

    def notify(self, text: str) -> None: ...

    def step_recorded(self, record: Record) -> None: ...

    def pause(self) -> None:
        """Leave the terminal alone: a person is about to be asked something."""
