"""Choose the commits to port, when earlier rollouts have already merged some of the source.

- If they merged it into the same branch, only the commits after theirs are new.
- If they merged it into another branch, this is a backport, which takes exactly the commits that they merged.
"""

import itertools
from dataclasses import dataclass

from rollproof_evidence import layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Record
from rollproof_evidence.text import list_some
from rollproof_playbooks.details import PortDetails
from rollproof_playbooks.git import ownership, user_repo
from rollproof_playbooks.git.user_repo import Derivation, SourceRange
from rollproof_playbooks.playbook.definitions import definition_digest, target_digest
from rollproof_playbooks.rollout import catalog, history, status_reader
from rollproof_playbooks.rollout.catalog import CatalogEntry
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.step_specs import Step


@dataclass(frozen=True)
class _FinishedRollout:
    entry: CatalogEntry
    port: Record
    details: PortDetails

    @property
    def tip(self) -> str:
        """The commit that the source was at."""
        return self.details.source


def find_commits_to_port(rollout: Rollout) -> SourceRange:
    name = rollout.playbook.change.source
    repository = rollout.file.repository
    finished = [] if ".." in name else _list_finished(rollout)
    elsewhere = [found for found in finished if not _has_same_target(rollout, found) and not found.details.backport_of]
    if elsewhere and status_reader.current_source(rollout.file) is None:
        source = SourceRange(elsewhere[-1].tip)  # The branch was deleted after its merge.
    else:
        source = user_repo.resolve_source(repository, name)

    def contains(newer: str, older: str) -> bool:
        are_known = repository.git.resolve_commit(older) and repository.git.resolve_commit(newer)
        return newer == older or bool(are_known and repository.git.is_ancestor(older, newer))

    here = [found for found in finished if _has_same_target(rollout, found) and contains(source.tip, found.tip)]
    to_backport = [
        found
        for found in elsewhere
        if (contains(source.tip, found.tip) or source.tip == found.details.head)
        and not (here and contains(here[-1].tip, found.tip))
    ]
    if to_backport:
        return _select_backport(rollout, source.tip, to_backport)
    if here:
        return SourceRange(source.tip, here[-1].tip, Derivation(source.tip, (here[-1].entry.name,), is_backport=False))
    return source


def _list_finished(rollout: Rollout) -> list[_FinishedRollout]:
    """Return the merged rollouts of the same source, oldest first."""
    source = rollout.playbook.change.source.removeprefix("refs/heads/")
    finished = []
    for entry in catalog.list_rollouts(rollout.folder):
        if str(entry.note.source).removeprefix("refs/heads/") == source and entry.paths.top != rollout.paths.top:
            with suppress_and_log(RollproofError):
                port = history.find_merged_port(layout.read_trusted_records(entry.paths.evidence))
                details = PortDetails.read(port)
                if port and details:
                    finished.append(_FinishedRollout(entry, port, details))
    return sorted(finished, key=lambda found: found.port.finished_at)


def _has_same_target(rollout: Rollout, finished: _FinishedRollout) -> bool:
    if finished.details.target_digest:
        return finished.details.target_digest == target_digest(rollout.playbook)
    # Release 0.2.0 recorded only a digest of `upstream` and `change` together.
    return finished.port.definition_digest == definition_digest(rollout.playbook, Step.PORT)


def _select_backport(rollout: Rollout, tip: str, finished: list[_FinishedRollout]) -> SourceRange:
    last = finished[-1]
    head = str(last.details.head)
    names = tuple(found.entry.name for found in finished)
    is_one_range = all(older.details.head == newer.details.base for older, newer in itertools.pairwise(finished))
    if tip in (last.tip, head) and is_one_range and _fetch_head(rollout, last):
        return SourceRange(head, finished[0].details.base, Derivation(tip, names, is_backport=True))
    ranges = list_some(f"{found.details.base[:12]}..{str(found.details.head)[:12]}" for found in finished)
    raise RollproofError(
        ownership.UNCLEAR_SOURCE,
        f"{rollout.playbook.change.source} was merged into another branch by {list_some(names)}, as {ranges}. It is "
        "unclear which of its commits to backport. Name them with --source A..B.",
    )


def _fetch_head(rollout: Rollout, finished: _FinishedRollout) -> bool:
    area = rollout.work_areas.find_for(finished.entry.paths.top)
    if area and area != rollout.work_area:
        rollout.clone.take_objects_from(area.clone.path)
    return rollout.has_commit(str(finished.details.head))
