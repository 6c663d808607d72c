"""Find the evidence that a task should read: a folder or an archive that was named, or else the playbook's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rollproof_evidence import verification
from rollproof_evidence.chain import DamagedEvidenceError
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.home import expand_path
from rollproof_evidence.verdict import Verdict
from rollproof_evidence.verification import OpenedEvidence
from rollproof_playbooks.flags import RolloutFlags

if TYPE_CHECKING:
    from rollproof_evidence.review_summary import ReviewSummary
    from rollproof_playbooks.rollout.paths import RolloutPaths
    from rollproof_playbooks.rollout.selection import SelectedRollout
    from rollproof_playbooks.rollout.status import RolloutStatus


@dataclass(frozen=True)
class EvidenceSource:
    path: Path
    rollout: "SelectedRollout | None" = None
    """Set, with `rollout_paths`, if the evidence is that of a rollout here."""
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

    @property
    def is_environment(self) -> bool:
        from rollproof_playbooks.deploy import history

        return self.opened.chain is not None and history.is_environment(self.opened.chain.records)

    def status(self) -> "RolloutStatus":
        """Compute the status. In its own repository, evidence is judged against the current playbook and source."""
        from rollproof_playbooks.rollout import status_reader

        assert self.opened.chain
        if self.source.rollout and self.source.rollout_paths:
            return status_reader.from_records(
                self.source.rollout.file, self.source.rollout_paths, self.opened.chain.records
            )
        return status_reader.from_evidence(self.opened)

    def summary(self) -> "ReviewSummary":
        from rollproof_playbooks.deploy import history
        from rollproof_playbooks.rollout import review_summary

        result = self.opened.verification
        trusted = result.verdict is Verdict.PASS
        if self.opened.chain and self.is_environment:
            deployments = history.from_records(self.opened.chain.records)
            return review_summary.summarize_deployment(deployments, str(result.signer), result.digest, trusted=trusted)
        return review_summary.summarize(self.status(), str(result.signer), result.digest, trusted=trusted)


def locate(path: str | None, flags: RolloutFlags, rehearsal: bool = False, env: str | None = None) -> EvidenceSource:
    if env is not None and (path is not None or rehearsal):
        raise RollproofError("BAD_CALL", "--env cannot be combined with --dir or --rehearsal.")
    if path is not None:
        return EvidenceSource(expand_path(path))
    if env is not None:
        return _locate_environment(flags.playbook, env)

    from rollproof_playbooks.rollout import selection

    selected = selection.select(flags)
    paths = selected.paths.latest_rehearsal() if rehearsal else selected.paths
    if not paths.evidence.exists():
        advice = "Run `rollproof rehearse`." if rehearsal else "Run `rollproof run`, or pass --rehearsal."
        message = f"{selected.file.playbook.name} has no evidence yet. {advice} `rollproof list` shows other rollouts."
        raise RollproofError("NO_EVIDENCE", message)
    return EvidenceSource(paths.evidence, selected, paths)


def _locate_environment(playbook: str | None, name: str) -> EvidenceSource:
    from rollproof_playbooks.deploy import service
    from rollproof_playbooks.playbook import environments, file
    from rollproof_playbooks.progress import Progress
    from rollproof_playbooks.project import open_project
    from rollproof_playbooks.releases import opening

    with open_project(file.load(playbook), Progress()) as project:
        environment = environments.select_one(project.playbook, name)
        evidence = service.find_evidence(environment.runtime)
        # Evidence that does not verify is reported as such by the caller.
        with suppress_and_log(DamagedEvidenceError, UnobservableError):
            if not opening.read_history(project, environment).deployments:
                raise RollproofError("NO_EVIDENCE", f"Nothing was deployed to {environment.name} yet.")
    return EvidenceSource(evidence)
