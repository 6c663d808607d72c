"""Progress events from a running rollout. Steps send these events and never print."""

from collections.abc import Sequence
from pathlib import Path

from rollproof_evidence.record import Record
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.step_specs import Step


class Progress:
    """Ignores every event. The command line has subclasses that show them. Any thread may send an event."""

    def evidence_opened(self, folder: Path) -> None:
        """Report the folder in which the logs of the following steps are stored."""

    def step_started(self, step: Step) -> None: ...

    def activity(self, name: str, line: str) -> None:
        """Report the latest line of output from a running item."""

    def item_finished(self, item: Item) -> None: ...

    def update_items(self, items: Sequence[Item]) -> None:
        """Report the current state of every item that the step is waiting for."""

    def notify(self, text: str) -> None:
        """Show a message that is not part of any result."""

    def step_recorded(self, record: Record) -> None: ...

    def pause(self) -> None:
        """Stop drawing on the terminal, because a person is about to be asked a question."""
