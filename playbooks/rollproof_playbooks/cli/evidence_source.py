"""The evidence that a task is pointed at: a folder or an archive, or else that of the playbook here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rollproof_evidence import verification
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_evidence.verification import Examined

if TYPE_CHECKING:
    from rollproof_evidence.review_summary import Dossier
    from rollproof_playbooks.playbook.file import PlaybookFile
    from rollproof_playbooks.rollout.paths import Folders
    from rollproof_playbooks.rollout.status import Plan


@dataclass(frozen=True)
class Where:
    path: Path
    here: "tuple[PlaybookFile, Folders] | None" = None

    def target(self, out: str) -> Path:
        """Where to write, if that spoils no evidence."""
        path = Path(out).expanduser()
        if path.resolve().is_relative_to(self.path.resolve()):
            raise RollproofError("BAD_CALL", f"--out: {out} is the evidence itself, or inside it.")
        if path.is_dir() or not path.parent.is_dir():
            raise RollproofError("BAD_CALL", f"--out: expected a file in a folder that exists, found {out}.")
        return path

    @contextmanager
    def opened(self, key: str | None = None, expect_head: str | None = None) -> Iterator["Reading"]:
        with verification.examined(
            self.path, Path(key).expanduser() if key is not None else None, expect_head
        ) as found:
            yield Reading(self, found)


@dataclass(frozen=True)
class Reading:
    where: Where
    found: Examined

    def plan(self) -> "Plan":
        """In its repository, evidence is held to the playbook and the source as they are now."""
        from rollproof_playbooks.rollout import status_reader

        assert self.found.chain
        if here := self.where.here:
            return status_reader.from_records(*here, self.found.chain.records)
        return status_reader.from_evidence(self.found)

    def dossier(self) -> "Dossier":
        from rollproof_playbooks.rollout import review_summary

        checked = self.found.verification
        return review_summary.of(
            self.plan(), str(checked.signer), checked.digest, trusted=checked.verdict is Verdict.PASS
        )


def locate(named: str | None, playbook: str | None = None, rehearsal: bool = False) -> Where:
    if named is not None:
        return Where(Path(named).expanduser())
    from rollproof_playbooks.playbook import file
    from rollproof_playbooks.rollout.paths import Folders

    folders = Folders.of(loaded := file.load(playbook))
    folders = folders.rehearsing(anew=False) if rehearsal else folders
    if not folders.evidence.exists():
        advice = "Run `rollproof rehearse`." if rehearsal else "Run `rollproof run`, or pass --rehearsal."
        raise RollproofError("NO_EVIDENCE", f"{loaded.playbook.name} has no evidence yet. {advice}")
    return Where(folders.evidence, (loaded, folders))
