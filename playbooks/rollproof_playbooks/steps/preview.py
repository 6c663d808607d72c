"""preview: start private copies of the base and the head, and show what the change does to the server's users."""

import posixpath
import re
from functools import partial

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Subject
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import surfaces
from rollproof_playbooks.git import trees
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook import committed
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.preview import examination, private_server
from rollproof_playbooks.preview.private_server import PrivateServer
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.git import Git

_WAIVER = "base-not-served"
_CODE_SUFFIX = r"\.([cm]?[jt]s|py|rb|php|go)$"


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    playbook = rollout.playbook
    head = status.subject(Step.PREVIEW)
    on_head = partial(private_server.examine, rollout, playbook, rollout.free_worktree(), str(head.commit), commands)
    saved = surfaces.read_saved(rollout, playbook, str(head.base))
    earlier = [saved] if saved else []
    remark = ""
    try:
        earlier.insert(0, _read_base(rollout, str(head.base), commands))
    except RollproofError as error:
        if error.verdict is None:
            raise
        if _adds_server(rollout.clone.git, playbook, head):
            remark = "The base has no such server, so it is not compared."
        elif saved or (playbook.surface and _WAIVER in playbook.surface.allow):
            remark = "The base's server could not be read, so it is not compared."
        else:
            on_head(PrivateServer.take_snapshot)  # If the head has the same problem, that is the one to report.
            raise UnobservableError(
                "BASE_NOT_SERVED",
                f"The head starts, but the base does not, so a breaking change would go unseen. {error.message} "
                f"If this change is the fix for that, add {_WAIVER} to `schema.allow`.",
            ) from error
    return on_head(partial(examination.examine_head, playbook, earlier, remark, commands))


def _read_base(rollout: Rollout, base: str, commands: CommandRunner) -> Snapshot:
    def read(playbook: Playbook) -> Snapshot:
        rollout.base_worktree.discard()
        take = PrivateServer.take_snapshot
        return private_server.examine(rollout, playbook, rollout.base_worktree, base, commands, take)

    try:
        snapshot = read(rollout.playbook)
    except RollproofError:
        # The change may have moved the entry point, and edited the playbook to match.
        own = committed.read(rollout.clone.git, base, rollout.file).playbook
        if own is None or own.preview is None or _launch_settings(own) == _launch_settings(rollout.playbook):
            raise
        for variables in own.declared_variables():
            rollout.redactor.add_from_environment(variables)
        snapshot = read(own)
    blob = commands.store_blob(f"base-{surfaces.BLOB_NAME}", snapshot.to_json(), keep_names=True)
    return Snapshot.from_file(commands.store.path(blob))


def _launch_settings(playbook: Playbook) -> object:
    return playbook.cwd, playbook.setup, playbook.preview


def _adds_server(git: Git, playbook: Playbook, head: Subject) -> bool:
    """Tell whether the change brings the package, or a file that the launch command names.

    A change that also deletes or renames a file may have moved the server, and does not count.
    """
    assert playbook.preview
    added, deleted = (
        trees.find_changed_paths(git, str(head.base), str(head.commit), f"--diff-filter={kind}") for kind in "AD"
    )
    words = re.findall(r"[\w./@+-]+", " ".join(playbook.preview.command or playbook.preview.start or ()))
    named = {posixpath.normpath(posixpath.join(playbook.cwd, word)) for word in words if re.search(_CODE_SUFFIX, word)}
    lacks_package = git.try_run("cat-file", "-e", f"{head.base}:{playbook.cwd}").code != 0
    return not deleted and (lacks_package or not named.isdisjoint(added))
