"""Decide whether the server that answers is a new instance of one exact commit. No I/O.

1. If an instance from before the reload is still there, the reload has failed, whatever the server reports.
2. The probe's output, or the server's version if there is no probe, must contain at least seven digits of the commit.
   Neither may name another commit.
3. The instance must be known to be new: nothing was serving before, a different instance was, or the version changed.
   A probe alone is not enough, because it may read the new files on disk while the old process still runs.
"""

import re

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.model import Model
from rollproof_playbooks import codes
from rollproof_playbooks.outcome import StepFailedError


class ServerObservation(Model):
    """What was serving at one moment. It is stored in deployment.json."""

    instances: tuple[str, ...] | None = ()
    """An identifier for each serving process. None if the processes cannot be told apart."""
    silence: str | None = None
    """Why the server did not answer, if it did not."""
    version: str | None = None
    probed: str | None = None
    """The probe's output. None if there is no probe."""
    probe_failure: str | None = None

    @property
    def revision_source(self) -> str:
        return "server version" if self.probed is None else "probe"

    @property
    def revision_text(self) -> str:
        return (self.version or "") if self.probed is None else self.probed

    @property
    def possible_commits(self) -> list[str]:
        return re.findall(r"[0-9a-f]{7,}", self.revision_text.lower())

    def shows(self, revision: str) -> bool:
        return any(revision.startswith(prefix) for prefix in self.possible_commits)


def find_problem(
    revision: str, before: ServerObservation, now: ServerObservation, other_commit: str | None
) -> RollproofError | None:
    """Return the reason why `now` does not prove a reload of `revision`, or None if it does.

    `other_commit` is a different commit of this repository that `now` names, if there is one.
    """
    survivors = set(before.instances or ()) & set(now.instances or ())
    if survivors:
        advice = "Behind a proxy, or if the server reloads in place, set `instance`."
        message = f"The instance from before the reload, {min(survivors)}, still holds the port. {advice}"
        return StepFailedError(codes.OLD_PROCESS_HOLDS_PORT, message)
    if now.silence:
        return StepFailedError(codes.NO_ANSWER, f"The server does not answer: {now.silence}")
    if now.probe_failure:
        return UnobservableError("COMMAND_FAILED", f"probe: {now.probe_failure}")
    if not now.shows(revision):
        mismatch = f"Expected revision {revision[:12]}, but the {now.revision_source} is {now.revision_text[:200]!r}."
        if other_commit or now.probed is not None:
            return StepFailedError(codes.WRONG_REVISION, mismatch)
        advice = "Put the commit in the server's version, or set `probe`."
        return UnobservableError(codes.REVISION_UNPROVED, f"{mismatch} {advice}")
    if other_commit:
        message = f"The server shows {revision[:12]}, but its version or the probe also names {other_commit[:12]}."
        return UnobservableError(codes.REVISION_UNPROVED, message)
    if not _is_new_instance(before, now):
        message = "The revision is right, but this instance cannot be told from the old one. Set `instance`."
        return UnobservableError("INSTANCE_UNPROVED", message)
    return None


def _is_new_instance(before: ServerObservation, now: ServerObservation) -> bool:
    nothing_served_before = before.instances == ()
    instances_were_replaced = bool(before.instances and now.instances)
    version_changed = not before.silence and now.version != before.version
    return nothing_served_before or instances_were_replaced or version_changed
