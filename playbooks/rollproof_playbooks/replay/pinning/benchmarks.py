"""Adding the tasks of public benchmarks to a manifest, by their hashes alone."""

from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.pinning import fixes
from rollproof_playbooks.replay.pins import swe_bench, terminal_bench
from rollproof_playbooks.replay.pins.manifest import Manifest, Pin


def import_swe_bench(manifest: Manifest, path: Path, name: str | None, *, replace: bool) -> list[Pin]:
    return _add(
        manifest, [swe_bench.make_pin(manifest, path, row) for row in swe_bench.select_rows(path, name)], replace
    )


def import_terminal_bench(
    manifest: Manifest, top: Path, name: str | None, licence: Path | None, *, replace: bool
) -> list[Pin]:
    """`name` names the one task folder, or picks one of several."""
    folders = {folder.name: folder for folder in terminal_bench.find_task_folders(top)}
    if name and [*folders.values()] != [top] and name not in folders:
        raise RollproofError("UNKNOWN_TASK", f"{top} has no task folder {name!r}.")
    chosen = {name: folders.get(name, top)} if name else folders
    return _add(manifest, [terminal_bench.make_pin(manifest, *each, licence) for each in chosen.items()], replace)


def _add(manifest: Manifest, pins: list[Pin], replace: bool) -> list[Pin]:
    for pin in pins:
        if not replace and manifest.pins.get(pin.id, pin) != pin:
            raise fixes.task_exists_error(manifest, pin.id)
    manifest.add(pins)
    return pins
