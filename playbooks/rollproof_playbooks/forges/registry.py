"""Open the forge that a playbook names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.record import Record
from rollproof_evidence.redaction import Redactor
from rollproof_playbooks.forges import local
from rollproof_playbooks.forges.interface import Forge
from rollproof_playbooks.forges.local import LocalForge
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.playbook.model import ForgeSettings
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.step_specs import Step


@dataclass(frozen=True)
class ForgeContext:
    """What a forge may use from its rollout."""

    file: PlaybookFile
    clone: Clone
    records: Sequence[Record]
    redactor: Redactor
    progress: Progress


@dataclass(frozen=True)
class _ForgeKind:
    open: Callable[[ForgeContext], Forge]
    ignored_keys: tuple[str, ...]
    """The keys under `forge` that belong to other kinds."""


def _open_local(context: ForgeContext) -> Forge:
    pushed = [record.subject.commit for record in context.records if record.step == Step.PR]
    return LocalForge(local.find_upstream(context.file), context.file.playbook, context.clone, pushed)


def _open_github(context: ForgeContext) -> Forge:
    from rollproof_playbooks.forges.github.forge import GitHubForge  # ghapi is slow to import.

    return GitHubForge(context.file, context.clone, context.records, context.redactor, context.progress)


_KINDS = {
    "local": _ForgeKind(_open_local, ignored_keys=("repo", "pushRemote", "apiUrl", "timeout", "settle")),
    "github": _ForgeKind(_open_github, ignored_keys=("path",)),
}


def open_forge(context: ForgeContext) -> Forge:
    settings = context.file.playbook.forge
    if settings is None:
        raise local.no_forge_error()
    _warn_of_ignored_keys(context)
    return _KINDS[settings.kind].open(context)


def open_rehearsal_forge(context: ForgeContext, path: Path, base: str) -> Forge:
    """Create a private local forge at `path`, whose upstream branch is at `base`."""
    _warn_of_ignored_keys(context)
    return LocalForge.for_rehearsal(path, base, context.file.playbook, context.clone)


def describe_ignored_keys(settings: ForgeSettings | None) -> list[str]:
    """Return a warning for each key that is set and has no effect on this kind of forge."""
    if settings is None:
        return []
    keys_set = settings.model_dump(exclude_defaults=True)
    return [
        f"Warning: forge.{key} is ignored, because forge.kind is {settings.kind}."
        for key in _KINDS[settings.kind].ignored_keys
        if key in keys_set
    ]


def _warn_of_ignored_keys(context: ForgeContext) -> None:
    for warning in describe_ignored_keys(context.file.playbook.forge):
        context.progress.notify(warning)
