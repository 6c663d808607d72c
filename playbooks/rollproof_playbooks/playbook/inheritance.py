"""Parse a playbook together with the playbooks that it extends."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.playbook.model import Playbook
from rollproof_runtime import documents
from rollproof_runtime.yaml_file import YamlFile

ERROR_CODE = "BAD_PLAYBOOK"
MAX_FILES = 16
_ENVIRONMENT_KEYS = ("environments", "runtime")


@dataclass(frozen=True)
class ParsedPlaybook:
    playbook: Playbook
    content: bytes
    """The bytes of all the files, one after another."""
    root_path: Path
    """The project's own playbook, which extends no other."""


def parse(path: Path, top: Path, read: Callable[[Path], bytes]) -> ParsedPlaybook:
    """Parse the playbook at `path`, for the repository at `top`. `read` returns a file's content."""
    content = read(path)
    files = [YamlFile(content, path, ERROR_CODE, version=1)]
    while parent := _find_parent(files):
        parent_content = read(parent)
        content += parent_content
        files.append(YamlFile(parent_content, parent, ERROR_CODE, version=1))

    *extensions, root = files
    project = documents.validate(Playbook, root.data, [root], ERROR_CODE)
    playbook = project
    if extensions:
        data = root.data
        for extension in reversed(extensions):
            data = _merge(data, extension.data)
        merged = documents.validate(Playbook, data, files, ERROR_CODE)
        # The environments keep serving the project's branch, whichever branch the change goes to.
        playbook = merged.model_copy(update={"upstream": project.upstream}).with_target(merged.upstream.branch)
        playbook = playbook.model_copy(update={"upstream": merged.upstream})
    cwd = os.path.normpath(playbook.cwd or _find_default_cwd(project, root.path, top))
    playbook = playbook.model_copy(update={"extends": None, "cwd": "" if cwd == "." else cwd})
    return ParsedPlaybook(playbook, content, root.path)


def find_relative_path(path: Path, top: Path) -> Path | None:
    """Return a file's path in the repository at `top`, or None if the file is outside it."""
    absolute = Path(os.path.realpath(path.parent), path.name)
    real_top = os.path.realpath(top)
    return absolute.relative_to(real_top) if absolute.is_relative_to(real_top) else None


def _find_parent(files: list[YamlFile]) -> Path | None:
    """Return the path that the last of the files extends."""
    file = files[-1]
    if not isinstance(file.data, dict) or file.data.get("extends") is None:
        return None

    def error_at(key: str, problem: str) -> RollproofError:
        return RollproofError(ERROR_CODE, f"{file.path}:{file.lines[key,]}: {key}: {problem}")

    name = file.data["extends"]
    if not isinstance(name, str) or not name.strip():
        raise error_at("extends", "expected the path of one playbook, relative to this file")
    for key in _ENVIRONMENT_KEYS:
        if file.data.get(key) is not None:
            raise error_at(key, "a file with `extends` cannot change environments; edit the project's playbook")
    parent = Path(os.path.normpath(file.path.parent / name.strip()))
    if any(os.path.realpath(parent) == os.path.realpath(earlier.path) for earlier in files):
        cycle = ", ".join(str(earlier.path) for earlier in files)
        raise error_at("extends", f"these playbooks extend each other: {cycle}")
    if len(files) == MAX_FILES:
        raise error_at("extends", f"more than the limit of {MAX_FILES} playbooks extend one another")
    return parent


def _merge(parent: object, child: object) -> object:
    """Merge mappings by key. Any other value is replaced, and a key with no value counts as omitted."""
    if isinstance(parent, dict) and isinstance(child, dict):
        return parent | {key: _merge(parent.get(key), value) for key, value in child.items()}
    return parent if child is None else child


def _find_default_cwd(project: Playbook, path: Path, top: Path) -> str:
    """Return the playbook's own folder. A playbook that pins one change is not a package's, so it runs at the top."""
    relative = find_relative_path(path, top)
    if relative is None or (project.name and project.change.source):
        return "."
    return str(relative.parent)
