"""Free disk space. Evidence, ported heads, a server's data and a person's unsaved work always stay."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

from rollproof_evidence import durable
from rollproof_playbooks.deploy import checkouts
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.git import port_state
from rollproof_playbooks.git.checkout import remove_path
from rollproof_playbooks.git.work_areas import WorkArea
from rollproof_playbooks.playbook.environments import list_environments
from rollproof_playbooks.project import Project
from rollproof_playbooks.rollout import catalog
from rollproof_playbooks.rollout.paths import RolloutPaths

_IN_USE = "another run is using it"


@dataclass
class CleanupResult:
    removed: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """Each worktree that was kept, with the reason."""


def remove_worktrees(project: Project, paths: RolloutPaths) -> CleanupResult:
    """Remove the worktrees that the rollout last used, unless they hold work of the user's."""
    result = CleanupResult()
    own = project.work_areas.find_for(paths.top)
    with ExitStack() as stack:
        for area in _lock_each(stack, filter(None, [own]), result):
            if paths.top in (area.folder, area.last_user) or not area.holds_unfinished_work():
                _remove_worktrees(area, result)
    return result


def remove_everything(project: Project) -> CleanupResult:
    """Remove the repository's worktrees, every clone but one, and the checkouts that no server needs."""
    result = CleanupResult()
    areas = project.work_areas
    users = {entry.paths.top: areas.find_for(entry.paths.top) for entry in catalog.list_rollouts(project.folder)}
    with ExitStack() as stack:
        every_area = dict.fromkeys([*areas.list_shared(), *filter(None, users.values())])
        free = [area for area in _lock_each(stack, every_area, result) if _remove_worktrees(area, result)]
        kept = next((area for area in free if area.folder not in users and area.clone.path.exists()), None)
        for area in free:
            if area == kept or not area.clone.path.exists():
                continue
            kept = kept or project.work_area
            kept.clone.take_objects_from(area.clone.path)
            for rollout in (rollout for rollout, used in users.items() if used == area):
                areas.move_rollout(rollout, kept)
            remove_path(area.clone.path)
            result.removed.append(str(area.clone.path))
    _remove_served_checkouts(project, result)
    return result


def _lock_each(stack: ExitStack, areas: Iterable[WorkArea], result: CleanupResult) -> list[WorkArea]:
    locked = []
    for area in areas:
        try:
            stack.enter_context(area.locked())
        except BlockingIOError:
            result.kept[str(area.folder)] = _IN_USE
        else:
            locked.append(area)
    return locked


def _remove_worktrees(area: WorkArea, result: CleanupResult) -> bool:
    """Remove each worktree that holds no work of the user's, and return whether both are gone."""
    worktree = area.worktree()
    base_worktree = area.base_worktree()
    port_changes = port_state.find_user_changes(worktree)
    if not port_changes:
        port_state.abandon(worktree)
    for checkout, user_changes in ((worktree, port_changes), (base_worktree, base_worktree.find_user_changes())):
        if user_changes:
            result.kept[str(checkout.path)] = (
                f"it has {user_changes}. To drop that work, run `rollproof port --discard` for its rollout"
            )
        elif checkout.path.exists():
            checkout.remove()
            remove_path(checkout.set_aside / "leftovers")
            result.removed.append(str(checkout.path))
    return not (worktree.path.exists() or base_worktree.path.exists())


def _remove_served_checkouts(project: Project, result: CleanupResult) -> None:
    for environment in list_environments(project.playbook):
        from rollproof_playbooks.deploy.methods.registry import select_method  # The MCP SDK is slow to import.

        service = Service.real(environment.runtime, {})
        try:
            with durable.locked(service.folder, wait=False):
                in_use = select_method(service.runtime).list_checkouts_in_use(service)
                result.removed += map(str, checkouts.prune(service, project.progress, *in_use))
        except BlockingIOError:
            result.kept[str(service.folder)] = _IN_USE
