"""Remember which rollouts were finished and proved, so that `list` does not check all their signatures again.

An entry counts only for the same bytes of evidence, under the same trusted keys and the same release of Rollproof.
"""

import hashlib
import os
from pathlib import Path

from rollproof_evidence import __version__, keys, layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_playbooks.state_file import StateFile


class FinishedRollout(Model):
    head: str | None
    merged: str | None


class _StoredCache(StateFile):
    by_digest: dict[str, FinishedRollout] = {}


class FinishedCache:
    def __init__(self, repository_folder: Path) -> None:
        self._path = repository_folder / "finished.json"
        self._context = f"{__version__} {keys.list_trusted_ids()}".encode()
        self._stored = _StoredCache()
        with suppress_and_log(RollproofError):
            self._stored = _StoredCache.read(self._path) or self._stored
        self._current: dict[str, FinishedRollout] = {}

    def digest(self, evidence: Path) -> str:
        """Return the digest of everything that a rollout's verdict follows from."""
        digest = hashlib.sha256(self._context)
        names = [layout.HEAD, layout.KEY]
        for folder in (layout.RECORDS, layout.LATER_KEYS):
            names += [f"{folder}/{name}" for name in sorted(layout.list_folder(evidence / folder))]
        for name in names:
            digest.update(os.fsencode(f"\0{name}\0"))
            with suppress_and_log(OSError), open(f"{evidence}/{name}", "rb", buffering=0) as file:
                digest.update(file.read())
        return digest.hexdigest()

    def find(self, digest: str) -> FinishedRollout | None:
        if found := self._stored.by_digest.get(digest):
            self._current[digest] = found
        return found

    def add(self, digest: str, finished: FinishedRollout) -> None:
        self._current[digest] = finished

    def save(self) -> None:
        """Keep the entries that were found or added, and drop the others."""
        if self._current != self._stored.by_digest:
            _StoredCache(by_digest=self._current).write(self._path)
