"""Work out which rollout a command is about, from its flags, the playbook and the current branch.

A flag comes first, then what the rollout that --name names was started with, then the playbook, and then the current
branch. Without a name, a source and a target have one rollout at a time. The next begins when that one is merged and
the source has something new.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rollproof_evidence import layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Record
from rollproof_playbooks.details import PortDetails
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.git import repositories
from rollproof_playbooks.git.repositories import RepositoryFolder
from rollproof_playbooks.playbook import file as playbook_file
from rollproof_playbooks.playbook.definitions import definition_digest, digest, target_digest
from rollproof_playbooks.playbook.field_types import MAX_NAME_LENGTH, RefName, RolloutName
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout import catalog, history, status_reader
from rollproof_playbooks.rollout.catalog import RolloutNote
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.documents import Text
from rollproof_runtime.git import escape_undecodable
from rollproof_runtime.workspace.repository import Repository


@dataclass(frozen=True)
class SelectedRollout:
    file: PlaybookFile
    """The playbook, with this rollout's name, source and target filled in."""
    paths: RolloutPaths
    flags: RolloutFlags
    is_pinned: bool
    """Whether the name was given, so that it cannot go on to the next change."""
    follows_branch: bool = False


def select(flags: RolloutFlags, folder: Path | None = None) -> SelectedRollout:
    repository = playbook_file.find_repository(folder)
    home = repositories.find(repository)
    given_name = _parse_flag("name", flags.name, RolloutName)
    note = catalog.read_note(RolloutPaths.for_name(home, given_name)) if given_name else None
    remembered = note.find_playbook(repository.top) if note else None
    path = flags.playbook or (str(remembered) if remembered and remembered.is_file() else None)
    file = playbook_file.load_for(repository, path, folder)
    playbook = file.playbook

    name = given_name or playbook.name
    if name == playbook.name and playbook.change.source:  # The playbook pins this change, and may have been edited.
        note = None
    target = _parse_flag("onto", flags.onto, RefName) or (note and note.target) or playbook.upstream.branch
    source = _parse_flag("source", flags.source, Text) or (note and note.source) or playbook.change.source
    follows_branch = bool(name) and (not source or bool(note and note.follows_branch and not flags.source))
    if not source or (source == "HEAD" and not name):
        source = _find_current_branch(repository, fallback=source)
    if name:
        return SelectedRollout(
            for_rollout(file, name, source, target), RolloutPaths.for_name(home, name), flags, True, follows_branch
        )
    return _select_unnamed(file, home, flags, source, target)


def for_rollout(file: PlaybookFile, name: str, source: str | None, target: str | None) -> PlaybookFile:
    playbook = file.playbook.with_target(target or file.playbook.upstream.branch)
    change = playbook.change.model_copy(update={"source": source or playbook.change.source})
    playbook = playbook.model_copy(update={"name": name, "change": change})
    if playbook.branch == playbook.upstream.branch:
        raise RollproofError("BAD_CALL", f"--onto: {target} is the branch that the pull request is opened from.")
    return replace(file, playbook=playbook)


def select_by_folder(paths: RolloutPaths) -> SelectedRollout | None:
    """Return the rollout in a folder, as it last ran or else as the current folder's repository has it."""
    note = catalog.read_note(paths)
    attempts: list[tuple[RolloutFlags, Path | None]] = [(RolloutFlags(), None)]
    if note:
        by_name = RolloutFlags(name=note.name)
        attempts[:0] = [(replace(by_name, playbook=note.playbook), Path(note.checkout)), (by_name, None)]
    for flags, folder in attempts:
        with suppress_and_log(RollproofError, OSError):
            selected = select(flags, folder)
            if selected.paths == paths:
                return selected
    return None


def find_new_work(file: PlaybookFile, records: Sequence[Record]) -> str | None:
    """Say how the source or the target differs from what a finished rollout merged. None if neither does."""
    port = history.find_merged_port(records)
    details = PortDetails.read(port)
    if port is None or details is None:
        return None
    playbook = file.playbook
    source = playbook.change.source
    is_as_ported = port.definition_digest == definition_digest(playbook, Step.PORT)
    if not is_as_ported and details.target_digest != target_digest(playbook):
        # Release 0.2.0 did not record the target, so there any edit to `upstream` or `change` may be a new one.
        return f"it was not a rollout of {source} onto {playbook.upstream.branch}"
    current = status_reader.current_source(file)
    if current is None and not is_as_ported and source != details.source_name:
        return f"it was not a rollout of {source}"
    if current is None or current == details.source or _is_merged_by(current, records):
        return None
    return f"{source} now has other commits"


def find_other_branch_with_work(selected: SelectedRollout, records: Sequence[Record]) -> str | None:
    """Return the current branch, if a finished rollout's name is being used again for the work on that branch."""
    if not (selected.follows_branch and history.find_merged_port(records)):
        return None
    playbook = selected.file.playbook
    current = selected.file.repository.git.read_line("branch", "--show-current")
    if current in ("", playbook.change.source, playbook.upstream.branch):
        return None
    return current


def can_resume(name: str) -> bool:
    """Tell whether `run --name` would go on with a merged rollout here."""
    with suppress_and_log(RollproofError):
        selected = select(RolloutFlags(name=name))
        records = layout.read_trusted_records(selected.paths.evidence)
        is_closed = find_new_work(selected.file, records) or find_other_branch_with_work(selected, records)
        return history.find_merged_port(records) is not None and not is_closed
    return False


def suggest_name(selected: SelectedRollout) -> str:
    """Return a free name for the rollout after a pinned one."""
    home = repositories.find(selected.file.repository)
    names = (_number_name(selected.file.playbook.name, number) for number in itertools.count(2))
    return next(name for name in names if not RolloutPaths.for_name(home, name).top.exists())


def _select_unnamed(
    file: PlaybookFile, home: RepositoryFolder, flags: RolloutFlags, source: str, target: str
) -> SelectedRollout:
    base_name = escape_undecodable(f"{source.removeprefix('refs/heads/')}-onto-{target}")

    def candidate(number: int) -> SelectedRollout:
        name = _number_name(base_name, number)
        return SelectedRollout(for_rollout(file, name, source, target), RolloutPaths.for_name(home, name), flags, False)

    numbers = [0]
    for entry in catalog.list_rollouts(home, starting_with=base_name):
        suffix = entry.name.rpartition("-")[2]
        possible = (1, int(suffix)) if suffix.isdecimal() else (1,)
        if _is_same_change(entry.note, source, target):
            numbers += [number for number in possible if _number_name(base_name, number) == entry.name]
    if max(numbers):
        latest = candidate(max(numbers))
        if not find_new_work(latest.file, layout.read_trusted_records(latest.paths.evidence)):
            return latest
    return next(
        unused for unused in map(candidate, itertools.count(max(numbers) + 1)) if not catalog.read_note(unused.paths)
    )


def _is_same_change(note: RolloutNote, source: str, target: str) -> bool:
    return str(note.source).removeprefix("refs/heads/") == source.removeprefix("refs/heads/") and note.target == target


def _number_name(name: str, number: int) -> str:
    suffix = f"-{number}" if number > 1 else ""
    if len(name + suffix) > MAX_NAME_LENGTH:
        name = f"{name[: MAX_NAME_LENGTH - 20]}-{digest(name)[:8]}"
    return name + suffix


def _is_merged_by(source: str, records: Sequence[Record]) -> bool:
    """Tell whether the source has only been moved to the ported head or the merged commit, as a pull does."""
    own = history.own_records(records)
    merge = history.newest(own, Step.MERGE)
    pushed = history.last_pushed(own)
    return source in (merge and merge.subject.commit, pushed and pushed.commit)


def _find_current_branch(repository: Repository, fallback: str) -> str:
    branch = repository.git.read_line("branch", "--show-current")
    if not (branch or fallback):
        raise RollproofError("NO_SOURCE", "No branch is checked out. Name the change with --source REF.")
    if branch and repository.git.resolve_commit(f"refs/tags/{branch}"):
        return f"refs/heads/{branch}"
    return branch or fallback


def _parse_flag(flag: str, value: str | None, annotation: Any) -> str | None:
    if value is None:
        return None
    try:
        return str(TypeAdapter(annotation).validate_python(value))
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise RollproofError("BAD_CALL", f"--{flag}: {problem}.") from error
