"""The evidence that a task is pointed at: a folder or an archive, or else that of the playbook here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rollproof_evidence import verification
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_evidence.verification import OpenedEvidence

if TYPE_CHECKING:
    from rollproof_evidence.review_summary import ReviewSummary
    from rollproof_playbooks.playbook.file import PlaybookFile
    from rollproof_playbooks.rollout.paths import RolloutPaths
    from rollproof_playbooks.rollout.status import RolloutStatus


@dataclass(frozen=True)
class EvidenceSource:
    path: Path
    here: "tuple[PlaybookFile, RolloutPaths] | None" = None

    def target(self, out: str) -> Path:
        """Where to write, if that spoils no evidence."""
        path = Path(out).expanduser()
        if path.resolve().is_relative_to(self.path.resolve()):
            raise RollproofError("BAD_CALL", f"--out: {out} is the evidence itself, or inside it.")
        if path.is_dir() or not path.parent.is_dir():
            raise RollproofError("BAD_CALL", f"--out: expected a file in a folder that exists, found {out}.")
        return path

    @contextmanager
    def opened(self, key: str | None = None, expect_head: str | None = None) -> Iterator["LoadedEvidence"]:
        with verification.open_evidence(
            self.path, Path(key).expanduser() if key is not None else None, expect_head
        ) as found:
            yield LoadedEvidence(self, found)


@dataclass(frozen=True)
class LoadedEvidence:
    where: EvidenceSource
    found: OpenedEvidence

    def status(self) -> "RolloutStatus":
        """In its repository, evidence is held to the playbook and the source as they are now."""
        from rollproof_playbooks.rollout import status_reader

        assert self.found.chain
        if here := self.where.here:
            return status_reader.from_records(*here, self.found.chain.records)
        return status_reader.from_evidence(self.found)

    def summary(self) -> "ReviewSummary":
        from rollproof_playbooks.rollout import review_summary

        checked = self.found.verification
        return review_summary.summarize(
            self.status(), str(checked.signer), checked.digest, trusted=checked.verdict is Verdict.PASS
        )


def locate(named: str | None, playbook: str | None = None, rehearsal: bool = False) -> EvidenceSource:
    if named is not None:
        return EvidenceSource(Path(named).expanduser())
    from rollproof_playbooks.playbook import file
    from rollproof_playbooks.rollout.paths import RolloutPaths

    paths = RolloutPaths.for_playbook(loaded := file.load(playbook))
    paths = paths.rehearsing(anew=False) if rehearsal else paths
    if not paths.evidence.exists():
        advice = "Run `rollproof rehearse`." if rehearsal else "Run `rollproof run`, or pass --rehearsal."
        raise RollproofError("NO_EVIDENCE", f"{loaded.playbook.name} has no evidence yet. {advice}")
    return EvidenceSource(paths.evidence, (loaded, paths))
