"""Pinning Terminal-Bench task folders, which use Harbor's layout."""

import hashlib
import os
import tempfile
import tomllib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.text import list_some
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.pins import source
from rollproof_playbooks.replay.pins.manifest import HashedFile, Manifest, PinChangedError, TerminalBenchPin
from rollproof_runtime.workspace.files import FileTree

_ERROR_CODE = "BAD_TASK_FOLDER"
_DEFAULT_TIMEOUT_SECONDS = 600.0
"""Harbor's default."""


class _Phase(BaseModel):
    timeout_sec: float | None = None
    build_timeout_sec: float = _DEFAULT_TIMEOUT_SECONDS


class _Step(BaseModel):
    name: str = ""
    agent: _Phase = _Phase()
    verifier: _Phase = _Phase()


class _Settings(_Step):
    environment: _Phase = _Phase()
    steps: tuple[_Step, ...] = ()


def find_task_folders(top: Path) -> list[Path]:
    """Return `top` if it is a task folder, and otherwise the task folders directly inside it."""
    if (top / "task.toml").is_file():
        return [top]
    folders = sorted(path.parent for path in top.glob("*/task.toml"))
    if not folders:
        message = f"Expected task.toml in {top}, or in its folders."
        if (top / "task.yaml").exists():
            message += " A folder with task.yaml is in the older layout, which Harbor can convert."
        raise RollproofError(_ERROR_CODE, message)
    return folders


def make_pin(manifest: Manifest, name: str, folder: Path, licence: Path | None) -> TerminalBenchPin:
    """Pin a task folder by its hashes. Without `licence`, the nearest licence file is used."""
    budgets = _read_budgets(folder)
    licence = licence or _find_licence(folder)
    manifest_folder = manifest.path.parent
    with tempfile.TemporaryDirectory() as scratch:
        git = source.scratch_git(folder).with_variables(GIT_DIR=scratch)
        source.init_repository(git, Path(scratch), "--bare")
        git = git.with_variables(GIT_WORK_TREE=str(folder))
        git.run("add", "--all", "--force")
        tree = git.read_line("write-tree")
        paths = git.read_fields("ls-files", "-z")
    return TerminalBenchPin(
        id=name,
        folder=files.portable_path(manifest_folder, folder, within=manifest_folder),
        tree=tree,
        files={path: _hash_file(folder, path) for path in paths},
        licence=HashedFile(
            file=files.portable_path(manifest_folder, licence, within=manifest_folder),
            sha256=files.sha256(files.read_bytes(licence, _ERROR_CODE)),
        ),
        budgets=budgets,
    ).with_digest()


def check_pin(manifest: Manifest, pin: TerminalBenchPin) -> None:
    """Raise PinChangedError if the task folder or its licence differs from the pin."""
    try:
        current = make_pin(manifest, pin.id, manifest.locate(pin.folder), manifest.locate(pin.licence.file))
    except RollproofError as error:
        raise PinChangedError(pin.id, error.message) from error
    changed = sorted({path for path, _ in pin.files.items() ^ current.files.items()})
    if changed:
        raise PinChangedError(pin.id, f"these files differ: {list_some(changed)}.")
    if current.tree != pin.tree:
        raise PinChangedError(pin.id, f"its tree is {current.tree}, because a file's mode has changed.")
    if current.licence.sha256 != pin.licence.sha256:
        raise PinChangedError(pin.id, f"the licence in {pin.licence.file} has changed.")


def _read_budgets(folder: Path) -> dict[str, float]:
    """Read the time budgets from task.toml. A task with several steps gets the sum of the steps' budgets."""
    path = folder / "task.toml"
    try:
        task = _Settings.model_validate(tomllib.loads(files.read_text(path, _ERROR_CODE)))
    except tomllib.TOMLDecodeError as error:
        raise RollproofError(_ERROR_CODE, f"{path}: not valid TOML: {error}.") from error
    except ValidationError as error:
        raise RollproofError(_ERROR_CODE, f"{path}: {files.describe_first_problem(error)}") from error
    step_folders = [folder / "steps" / step.name for step in task.steps]
    for place in step_folders or [folder]:
        if not (place / "instruction.md").is_file():
            raise RollproofError(_ERROR_CODE, f"{place} has no instruction.md.")
    steps = task.steps or (task,)
    agent = [step.agent.timeout_sec or task.agent.timeout_sec or 0 for step in steps]
    verifier = [step.verifier.timeout_sec or task.verifier.timeout_sec or _DEFAULT_TIMEOUT_SECONDS for step in steps]
    agent_budget = {"agent": sum(agent)} if all(agent) else {}
    return agent_budget | {"verifier": sum(verifier), "build": task.environment.build_timeout_sec}


def _find_licence(folder: Path) -> Path:
    """Return the nearest licence file in or above the folder, up to the top of its repository."""
    for place in (folder, *folder.parents):
        names = [name for name in sorted(os.listdir(place)) if name.upper().startswith(("LICEN", "COPYING"))]
        for name in names:
            if (place / name).is_file():
                return place / name
        if (place / ".git").exists():
            break
    raise RollproofError("NO_LICENCE", f"No licence was found in {folder} or above it. Name its file with --licence.")


def _hash_file(folder: Path, path: str) -> str:
    digest = hashlib.sha256()
    for chunk in FileTree(str(folder)).chunks(path):
        digest.update(chunk)
    return digest.hexdigest()
