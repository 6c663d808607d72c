"""Where one rollout keeps its things. Its rehearsals share the clone and the worktree, and nothing else."""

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
        # Plain ASCII, since many build tools stumble over anything else in the path above them.
        return cls(home.data_dir() / "rollouts" / f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', name)[:40]}-{identity}")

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
        """For what lasts one run: CI's clone, and a rehearsal's forge and runtime."""
        return self.top / "scratch"

    def rehearsing(self, *, anew: bool) -> "RolloutPaths":
        numbers = [int(name) for name in layout.names(self.top / "rehearsals") if name.isdecimal()]
        return RolloutPaths(self.top, self.top / "rehearsals" / str(max(numbers, default=0) + (anew or not numbers)))
