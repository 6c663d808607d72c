"""The checkouts that a server is run from. Each holds one commit for good, so that none changes under a process."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks import exact_tree
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import served_data
from rollproof_playbooks.deploy.served_data import CheckoutFiles, Stamps, WrittenFiles
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import Target
from rollproof_playbooks.git.checkout import Checkout, find_state_path, read_state, remove_path
from rollproof_playbooks.git.clone import isolated_git
from rollproof_playbooks.git.trees import list_paths
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.commands import Setup
from rollproof_playbooks.playbook.definitions import digest
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.state_file import StateFile

_CHECKOUTS = "checkouts"
_CHECKOUT_NAME = re.compile(r"[0-9a-f]{12}-[0-9a-f]{4}")


class _Build(StateFile):
    """A checkout whose build has finished."""

    key: str | None
    """A digest of the commit and of how it was built. None if the checkout must not be used again."""
    stamps: Stamps
    holds_data: bool = False
    """Whether a server has run here, and its files have not been copied to another checkout since."""
    brought: tuple[str, ...] | None = None
    """The data that a server was started with, until it has answered."""


def prepare(target: Target, commit: str, commands: CommandRunner) -> Path:
    return find_reusable(target, commit) or build(target, commit, commands)


def find_reusable(target: Target, commit: str) -> Path | None:
    """Return a checkout of the commit that is as its build left it, apart from data."""
    key = _build_key(target, commit)
    for folder in sorted(_list_checkouts(target.service, f"{commit[:12]}-*")):
        found = _Build.read(_build_path(folder))
        if found and found.key == key and not find_written(folder).has_other_code:
            return folder
    return None


def build(target: Target, commit: str, commands: CommandRunner) -> Path:
    """Check out a commit, run the setup and the build in it, and return its folder."""
    folder = target.service.folder / _CHECKOUTS / f"{commit[:12]}-{os.urandom(2).hex()}"
    checkout = Checkout(folder, target.clone, copy_of=target.clone.path)
    _Build(key=None, stamps={}).write(_build_path(folder))
    commands = replace(commands, cwd=target.service.cwd)
    problem = exact_tree.run_on_commit(checkout, commit, _list_setup(target), commands, list).problem
    if problem is None:
        _Build(key=_build_key(target, commit), stamps=CheckoutFiles(folder).stamp()).write(_build_path(folder))
        return folder
    _remove(folder)
    message = f"{problem.name}: {problem.summary} {problem.excerpt or ''}".strip()
    if problem.verdict is Verdict.FAIL:
        raise StepFailedError(problem.code, message)
    raise UnobservableError(problem.code, message)


def mark_in_use(folder: Path) -> None:
    """Note that a server may write here from now on."""
    _update(folder, holds_data=True, brought=tuple(find_written(folder).data))


def mark_started(folder: Path) -> None:
    """Note that the server answers. Whatever its start command has built is then part of the build."""
    found = _read_build(folder)
    if found.brought is not None:
        _update(
            folder, brought=None, stamps=found.stamps | CheckoutFiles(folder).stamp_start_output(set(found.brought))
        )


def mark_command_finished(folder: Path) -> None:
    """Note that what a reload command has written here is not data, but that a server it has started may write more."""
    _update(folder, key=None, stamps=CheckoutFiles(folder).stamp(), holds_data=True)


def mark_unusable(folder: Path) -> None:
    _update(folder, key=None)


def find_commit_at(path: Path) -> tuple[Path, str] | None:
    """Return the checkout that a path is in, with its commit. It may be in any data folder."""
    for folder in (path, *path.parents):
        if folder.parent.name == _CHECKOUTS and _CHECKOUT_NAME.fullmatch(folder.name):
            commit = read_state(folder).placed
            return (folder, commit) if commit else None
    return None


def find_written(folder: Path) -> WrittenFiles:
    if not (folder / ".git").exists():
        return WrittenFiles([], has_other_code=True)
    return CheckoutFiles(folder).find_written(_read_build(folder).stamps)


def refuse_collisions(target: Target, source: Path, commit: str, folder: Path | None) -> None:
    """Raise if the data in `source` cannot be copied to a checkout of the commit, which `folder` is if it exists."""
    if collisions := _find_collisions(target, source, commit, folder):
        raise StepFailedError(
            codes.DATA_COLLISION,
            f"The server has written {list_paths(collisions)} in {source}, where {commit[:12]} has a tracked file or "
            "its build makes a link. Deploy a commit that does not, or move the server's files out of that folder.",
        )


def copy_data(target: Target, source: Path, folder: Path, commit: str) -> bool:
    """Give a checkout the data of `source`, whose server has stopped. Return False if a collision left some behind."""
    if source == folder or not source.exists():
        return True
    collisions = set(_find_collisions(target, source, commit, folder))
    # A file from an earlier run here, such as a database's journal, must not meet the newer files.
    if earlier_data := find_written(folder).data:
        if _read_build(folder).holds_data:
            backup = _data_folder(target.service, folder)
        else:
            backup = target.service.folder / "data" / "replaced"
            remove_path(backup)
        served_data.move_files(earlier_data, folder, backup)
    isolated_git(folder).try_run("checkout-index", "--all", "--quiet")  # This writes only the files that are missing.
    served_data.copy_files([path for path in find_written(source).data if path not in collisions], source, folder)
    return not collisions


def mark_data_copied(folder: Path) -> None:
    if folder.exists():
        _update(folder, holds_data=False)


def prune(service: Service, progress: Progress, *folders_in_use: str | Path | None) -> list[Path]:
    """Remove every other checkout, and return their paths. Data that exists nowhere else is moved out first."""
    kept = {Path(folder).name for folder in folders_in_use if folder}
    removed = [folder for folder in _list_checkouts(service, "*") if folder.name not in kept]
    for folder in removed:
        data = find_written(folder).data if _read_build(folder).holds_data else []
        if not all(served_data.is_folder(folder / path) for path in data):
            saved = _data_folder(service, folder)
            served_data.move_files(data, folder, saved)
            progress.notify(f"Files that were written in {folder.name} exist nowhere else. They are now in {saved}.")
        _remove(folder)
    return removed


def _list_setup(target: Target) -> tuple[Setup, ...]:
    """The setup is skipped for a reload command that has no `build`, since that command does not use the checkout."""
    runtime = target.service.runtime
    return (*target.setup, *runtime.build) if runtime.start or runtime.build else ()


def _build_key(target: Target, commit: str) -> str:
    return digest("\0".join([commit, target.service.cwd, *(setup.model_dump_json() for setup in _list_setup(target))]))


def _find_collisions(target: Target, source: Path, commit: str, folder: Path | None) -> list[str]:
    data = [] if source == folder else find_written(source).data
    if not data:
        return []
    entries = (entry.partition("\t") for entry in target.git.read_fields("ls-tree", "-r", "-z", commit))
    occupied = {path for header, _, path in entries if " blob " in header}
    if folder:
        occupied.update(path for path in _read_build(folder).stamps if (folder / path).is_symlink())
        occupied.difference_update(find_written(folder).data)  # An earlier run of the server has made these its own.
    folders = {str(parent) for path in occupied for parent in Path(path).parents}
    wanted = (path for path in data if not (path in folders and served_data.is_folder(source / path)))
    return served_data.find_collisions(wanted, occupied)


def _list_checkouts(service: Service, pattern: str) -> Iterator[Path]:
    return (path for path in list((service.folder / _CHECKOUTS).glob(pattern)) if _CHECKOUT_NAME.fullmatch(path.name))


def _data_folder(service: Service, checkout: Path) -> Path:
    return service.folder / "data" / f"{checkout.name}-{os.urandom(2).hex()}"


def _build_path(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.build.json")


def _read_build(folder: Path) -> _Build:
    """Return what the build left. Release 0.2.0 did not list it, but wrote the checkout's state just afterwards."""
    if found := _Build.read(_build_path(folder)):
        return found
    state_path = find_state_path(folder)
    built_at = state_path.stat().st_mtime_ns if state_path.exists() else 0
    stamps = {path: stamp for path, stamp in CheckoutFiles(folder).stamp().items() if stamp[1] <= built_at}
    return _Build(key=None, stamps=stamps, holds_data=True)


def _update(folder: Path, **changes: object) -> None:
    _read_build(folder).model_copy(update=changes).write(_build_path(folder))


def _remove(folder: Path) -> None:
    mark_unusable(folder)
    for path in (folder, *folder.parent.glob(f"{folder.name}.*")):
        remove_path(path)
