"""Reading SWE-bench instances from the JSON or JSON Lines files that SWE-bench's own harness reads."""

import json
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.pins.manifest import (
    Manifest,
    ObjectId,
    PinChangedError,
    PinnedInstance,
    RunnerName,
    SweBenchPin,
)
from rollproof_playbooks.replay.pins.source import PatchError, SourceRepository

DEFAULT_RUNNER = RunnerName.PYTEST
_ERROR_CODE = "BAD_INSTANCE"


def _decode_json_string(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


_TestNames = Annotated[tuple[str, ...], BeforeValidator(_decode_json_string)]
"""A list of test names. The published data sets store the list as JSON inside a string."""


class SweBenchRow(BaseModel):
    """One instance in a SWE-bench data set."""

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
    """Read a data set, and return its instances by id."""
    rows: dict[str, SweBenchRow] = {}
    for row in files.read_rows(SweBenchRow, path, _ERROR_CODE):
        if rows.setdefault(row.instance_id, row) != row:
            raise RollproofError(_ERROR_CODE, f"{path}: two different instances are named {row.instance_id}.")
    if not rows:
        raise RollproofError(_ERROR_CODE, f"{path} contains no instances.")
    return rows


def select_rows(path: Path, name: str | None) -> list[SweBenchRow]:
    """Return the instance with the given id, or every instance if `name` is None."""
    rows = load_rows(path)
    if name is None:
        return list(rows.values())
    if name not in rows:
        raise RollproofError("UNKNOWN_TASK", f"{path} has no instance {name!r}. The first one is {next(iter(rows))}.")
    return [rows[name]]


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
    """Read a pinned instance. Raise PinChangedError if it is missing or has changed."""
    path = manifest.locate(instance.file)
    try:
        (row,) = select_rows(path, instance.id)
    except RollproofError as error:
        raise PinChangedError(task, error.message) from error
    if pin_instance(manifest, path, row).sha256 != instance.sha256:
        raise PinChangedError(task, f"the instance in {path} has changed.")
    return row


def build_fix_tree(source: SourceRepository, base: str, row: SweBenchRow) -> str:
    """Apply an instance's patch and test patch to the base tree, and return the new tree."""
    try:
        patched = source.apply_patch(base, _encode(row.patch))
        return source.apply_patch(patched, _encode(row.test_patch))
    except PatchError as error:
        raise RollproofError(
            _ERROR_CODE, f"The patches of {row.instance_id} do not apply to its base: {error}"
        ) from error


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
