"""Find the evidence that a task should read: a folder or an archive that was named, or else the playbook's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rollproof_evidence import verification
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.home import expand_path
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
    playbook: "PlaybookFile | None" = None
    """Set, with `rollout_paths`, if the evidence was found through its playbook."""
    rollout_paths: "RolloutPaths | None" = None

    def output_path(self, out: str) -> Path:
        """Return the path for --out. Raise if writing there would fail, or would damage the evidence."""
        path = expand_path(out)
        if path.resolve().is_relative_to(self.path.resolve()):
            raise RollproofError("BAD_CALL", f"--out: {out} is the evidence itself, or is inside it.")
        if path.is_dir() or not path.parent.is_dir():
            raise RollproofError("BAD_CALL", f"--out: expected a file in a folder that exists, found {out}.")
        return path

    @contextmanager
    def open(self, key: str | None = None, expect_head: str | None = None) -> Iterator["LoadedEvidence"]:
        key_file = None if key is None else expand_path(key)
        with verification.open_evidence(self.path, key_file, expect_head) as opened:
            yield LoadedEvidence(self, opened)


@dataclass(frozen=True)
class LoadedEvidence:
    source: EvidenceSource
    opened: OpenedEvidence

    def status(self) -> "RolloutStatus":
        """Compute the status. In its own repository, evidence is judged against the current playbook and source."""
        from rollproof_playbooks.rollout import status_reader

        assert self.opened.chain
        if self.source.playbook and self.source.rollout_paths:
            return status_reader.from_records(
                self.source.playbook, self.source.rollout_paths, self.opened.chain.records
            )
        return status_reader.from_evidence(self.opened)

    def summary(self) -> "ReviewSummary":
        from rollproof_playbooks.rollout import review_summary

        result = self.opened.verification
        trusted = result.verdict is Verdict.PASS
        return review_summary.summarize(self.status(), str(result.signer), result.digest, trusted=trusted)


def locate(path: str | None, playbook: str | None = None, rehearsal: bool = False) -> EvidenceSource:
    if path is not None:
        return EvidenceSource(expand_path(path))

    from rollproof_playbooks.playbook import file as playbook_file
    from rollproof_playbooks.rollout.paths import RolloutPaths

    file = playbook_file.load(playbook)
    paths = RolloutPaths.for_playbook(file)
    if rehearsal:
        paths = paths.latest_rehearsal()
    if not paths.evidence.exists():
        advice = "Run `rollproof rehearse`." if rehearsal else "Run `rollproof run`, or pass --rehearsal."
        raise RollproofError("NO_EVIDENCE", f"{file.playbook.name} has no evidence yet. {advice}")
    return EvidenceSource(paths.evidence, file, paths)
