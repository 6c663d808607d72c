"""The flags that choose a rollout. Every rollout task takes them, and a "Next:" line repeats them."""

import shlex
from dataclasses import asdict, dataclass

ROLLOUT_FLAG_HELP = {
    "playbook": "The playbook. Default: the nearest rollout.yaml.",
    "source": "The change: a ref, or A..B. Default: the current branch.",
    "onto": "The upstream branch that the change goes to. Default: the playbook's.",
    "name": "The rollout's name. Default: SOURCE-onto-BRANCH.",
}


@dataclass(frozen=True)
class RolloutFlags:
    playbook: str | None = None
    source: str | None = None
    onto: str | None = None
    name: str | None = None

    def format(self) -> str:
        """Return the flags as they are typed, with a space before each."""
        return "".join(f" --{flag} {shlex.quote(value)}" for flag, value in asdict(self).items() if value)
