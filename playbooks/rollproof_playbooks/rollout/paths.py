"""The folders of one rollout. Its rehearsals share the clone and the worktrees, but have their own evidence."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rollproof_evidence import home, layout
from rollproof_playbooks.playbook.file import PlaybookFile


@dataclass(frozen=True)
class RolloutPaths:
    top: Path
    rehearsal: Path | None = None

    @classmethod
    def for_playbook(cls, file: PlaybookFile) -> Self:
        name = file.playbook.name
        identity = hashlib.sha256(os.fsencode(f"{file.repository.common_dir}\0{name}")).hexdigest()[:12]
        # Many build tools fail if the path above them is not plain ASCII.
        safe_name = re.sub(r"[^A-Za-z0-9_.-]+", "-", name)[:40]
        return cls(home.data_dir() / "rollouts" / f"{safe_name}-{identity}")

    @property
    def evidence(self) -> Path:
        return (self.rehearsal or self.top) / "evidence"

    @property
    def clone(self) -> Path:
        return self.top / "clone.git"

    @property
    def worktree(self) -> Path:
        return self.top / "port"

    @property
    def base_worktree(self) -> Path:
        return self.top / "base"

    @property
    def scratch(self) -> Path:
        """The folder for files that last one run: the local forge's CI clone, and a rehearsal's forge and runtime."""
        return self.top / "scratch"

    def new_rehearsal(self) -> "RolloutPaths":
        return self._rehearsal(self._count_rehearsals() + 1)

    def latest_rehearsal(self) -> "RolloutPaths":
        """Return the paths of the latest rehearsal, or those that the first will have if there is none yet."""
        return self._rehearsal(max(self._count_rehearsals(), 1))

    def _rehearsal(self, number: int) -> "RolloutPaths":
        return RolloutPaths(self.top, self.top / "rehearsals" / str(number))

    def _count_rehearsals(self) -> int:
        return max((int(name) for name in layout.list_folder(self.top / "rehearsals") if name.isdecimal()), default=0)
