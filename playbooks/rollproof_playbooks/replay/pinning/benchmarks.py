"""Adding the tasks of public benchmarks to a manifest. Only their hashes are stored."""

from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.pinning.fixes import task_exists_error
from rollproof_playbooks.replay.pins import swe_bench, terminal_bench
from rollproof_playbooks.replay.pins.manifest import Manifest, Pin


def import_swe_bench(manifest: Manifest, path: Path, name: str | None, *, replace: bool) -> list[Pin]:
    """Pin the instance `name` of a SWE-bench data set, or every instance."""
    pins: list[Pin] = [swe_bench.make_pin(manifest, path, row) for row in swe_bench.select_rows(path, name)]
    _add_pins(manifest, pins, replace)
    return pins


def import_terminal_bench(
    manifest: Manifest, top: Path, name: str | None, licence: Path | None, *, replace: bool
) -> list[Pin]:
    """Pin Terminal-Bench task folders. If `top` is a task folder, `name` is its id. Otherwise `name` selects one."""
    folders = _select_task_folders(top, name)
    pins: list[Pin] = [terminal_bench.make_pin(manifest, task, folder, licence) for task, folder in folders.items()]
    _add_pins(manifest, pins, replace)
    return pins


def _select_task_folders(top: Path, name: str | None) -> dict[str, Path]:
    folders = terminal_bench.find_task_folders(top)
    by_name = {folder.name: folder for folder in folders}
    if not name:
        return by_name
    if folders == [top]:
        return {name: top}
    if name not in by_name:
        raise RollproofError("UNKNOWN_TASK", f"{top} has no task folder {name!r}.")
    return {name: by_name[name]}


def _add_pins(manifest: Manifest, pins: list[Pin], replace: bool) -> None:
    for pin in pins:
        if not replace and pin.id in manifest.pins and manifest.pins[pin.id] != pin:
            raise task_exists_error(manifest.path, pin.id)
    manifest.add(pins)
