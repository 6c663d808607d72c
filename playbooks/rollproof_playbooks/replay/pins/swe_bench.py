"""SWE-bench instances, from the JSON or JSON Lines that its own harness reads."""

import json
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.pins.manifest import Manifest, ObjectId, PinChangedError, PinnedInstance, SweBenchPin
from rollproof_playbooks.replay.pins.source import PatchError, SourceRepository

_ERROR_CODE = "BAD_INSTANCE"
_TestNames = Annotated[tuple[str, ...], BeforeValidator(lambda v: json.loads(v) if isinstance(v, str) else v)]
"""The data sets hold a list as JSON inside a string."""


class SweBenchRow(BaseModel):
    instance_id: str = Field(min_length=1)
    repo: str
    base_commit: ObjectId
    problem_statement: str
    patch: str
    test_patch: str
    fail_to_pass: _TestNames = Field(alias="FAIL_TO_PASS")
    pass_to_pass: _TestNames = Field(alias="PASS_TO_PASS")


@cache
def load_rows(path: Path) -> dict[str, SweBenchRow]:
    found: dict[str, SweBenchRow] = {}
    for row in files.read_rows(SweBenchRow, path, _ERROR_CODE):
        if found.setdefault(row.instance_id, row) != row:
            raise RollproofError(_ERROR_CODE, f"{path}: two different instances are named {row.instance_id}.")
    if not found:
        raise RollproofError(_ERROR_CODE, f"{path} holds no instance.")
    return found


def select_rows(path: Path, name: str | None) -> list[SweBenchRow]:
    if name is not None and name not in load_rows(path):
        raise RollproofError(
            "UNKNOWN_TASK", f"{path} has no instance {name!r}. Its first is {next(iter(load_rows(path)))}."
        )
    return [load_rows(path)[name]] if name else list(load_rows(path).values())


def pin_instance(manifest: Manifest, path: Path, row: SweBenchRow) -> PinnedInstance:
    file = files.portable_path(manifest.path.parent, path, within=manifest.path.parent)
    return PinnedInstance(file=file, id=row.instance_id, sha256=files.json_digest(row.model_dump()))


def make_pin(manifest: Manifest, path: Path, row: SweBenchRow) -> SweBenchPin:
    return SweBenchPin(
        id=row.instance_id,
        instance=pin_instance(manifest, path, row),
        repository=row.repo,
        base_commit=row.base_commit,
        prompt_sha256=files.sha256(_encode(row.problem_statement)),
        patch_sha256=files.sha256(_encode(row.patch)),
        test_patch_sha256=files.sha256(_encode(row.test_patch)),
        fail_to_pass=row.fail_to_pass,
        pass_to_pass=row.pass_to_pass,
    ).with_digest()


def load_pinned_row(manifest: Manifest, task: str, instance: PinnedInstance) -> SweBenchRow:
    path = manifest.locate(instance.file)
    try:
        (row,) = select_rows(path, instance.id)
    except RollproofError as error:
        raise PinChangedError(task, error.message) from error
    if pin_instance(manifest, path, row).sha256 != instance.sha256:
        raise PinChangedError(task, f"the instance in {path} has changed.")
    return row


def build_fix_tree(source: SourceRepository, base: str, row: SweBenchRow) -> str:
    try:
        return source.apply_patch(source.apply_patch(base, _encode(row.patch)), _encode(row.test_patch))
    except PatchError as error:
        raise RollproofError(
            _ERROR_CODE, f"The patches of {row.instance_id} do not apply to its base: {error}"
        ) from error


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
