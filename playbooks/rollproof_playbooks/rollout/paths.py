"""The folders of one rollout. Its rehearsals share its port, but have their own evidence."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rollproof_evidence import home, layout
from rollproof_playbooks.git.repositories import RepositoryFolder


def to_folder_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name)[:40]


@dataclass(frozen=True)
class RolloutPaths:
    top: Path
    rehearsal: Path | None = None

    @classmethod
    def for_name(cls, repository: RepositoryFolder, name: str) -> Self:
        identity = hashlib.sha256(os.fsencode(f"{repository.key}\0{name}")).hexdigest()[:12]
        return cls(home.data_dir() / "rollouts" / f"{to_folder_name(name)}-{identity}")

    @property
    def evidence(self) -> Path:
        return (self.rehearsal or self.top) / "evidence"

    def new_rehearsal(self) -> "RolloutPaths":
        return self._rehearsal(self._count_rehearsals() + 1)

    def latest_rehearsal(self) -> "RolloutPaths":
        """Return the paths of the latest rehearsal, or those that the first will have if there is none yet."""
        return self._rehearsal(max(self._count_rehearsals(), 1))

    def _rehearsal(self, number: int) -> "RolloutPaths":
        return RolloutPaths(self.top, self.top / "rehearsals" / str(number))

    def _count_rehearsals(self) -> int:
        return max((int(name) for name in layout.list_folder(self.top / "rehearsals") if name.isdecimal()), default=0)
