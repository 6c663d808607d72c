"""How a rollout tells whoever is watching. Steps never print."""

from collections.abc import Sequence

from rollproof_evidence.record import Record
from rollproof_playbooks.outcome import Item, Step


class Progress:
    """Hears nothing. The command line's own show it. Any thread may call."""

    def began(self, step: Step) -> None: ...

    def activity(self, name: str, line: str) -> None: ...

    def settled(self, item: Item) -> None: ...

    def table(self, items: Sequence[Item]) -> None:
        """All of a step's parts as they stand, while it waits for them."""

    def note(self, text: str) -> None: ...

    def recorded(self, record: Record) -> None: ...

    def pause(self) -> None:
        """Leave the terminal alone: a person is about to be asked something."""
