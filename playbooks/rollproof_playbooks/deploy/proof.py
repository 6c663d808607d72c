"""Whether what answers now is a new instance of one exact commit. No I/O.

1. An instance from before the reload that is still there is a failure, whatever is shown.
2. The probe's output, or else the server's version, must hold seven or more digits of the commit,
   and neither may name another one.
3. The instance must be known to be new: nothing served before, or another one did, or its version changed.
   A probe alone cannot tell, since it may read the disk under an old process.
"""

import re

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.model import Model
from rollproof_playbooks.outcome import StepFailedError


class ServerObservation(Model):
    instances: tuple[str, ...] | None = ()
    """What tells each serving process from any other. None where there is no way to tell."""
    silence: str | None = None
    """Why it did not answer, if it did not."""
    version: str | None = None
    probed: str | None = None
    probe_failure: str | None = None

    @property
    def source(self) -> str:
        return "server version" if self.probed is None else "probe"

    @property
    def shown(self) -> str:
        return (self.version or "") if self.probed is None else self.probed

    @property
    def commits(self) -> list[str]:
        return re.findall(r"[0-9a-f]{7,}", self.shown.lower())

    def shows(self, revision: str) -> bool:
        return any(revision.startswith(found) for found in self.commits)


def find_problem(
    revision: str, before: ServerObservation, now: ServerObservation, another: str | None
) -> RollproofError | None:
    """`another` is some other commit of ours that `now` names."""
    if stayed := set(before.instances or ()) & set(now.instances or ()):
        advice = "Behind a proxy, or where the server reloads in place, set runtime.instance."
        message = f"The instance from before the reload, {min(stayed)}, still holds the port. {advice}"
        return StepFailedError("OLD_PROCESS_HOLDS_PORT", message)
    if now.silence:
        return StepFailedError("NO_ANSWER", f"The runtime does not answer: {now.silence}")
    if now.probe_failure:
        return UnobservableError("COMMAND_FAILED", f"runtime.probe: {now.probe_failure}")
    if not now.shows(revision):
        expected = f"Expected revision {revision[:12]}, and the {now.source} is {now.shown[:200]!r}."
        if another or now.probed is not None:
            return StepFailedError("WRONG_REVISION", expected)
        advice = "Put the commit in the server's version, or set runtime.probe."
        return UnobservableError("REVISION_UNPROVED", f"{expected} {advice}")
    if another:
        message = f"It shows {revision[:12]}, but its version or probe names {another[:12]} as well."
        return UnobservableError("REVISION_UNPROVED", message)
    is_another = before.instances == () or (before.instances and now.instances)
    if not (is_another or (not before.silence and now.version != before.version)):
        message = "The revision is right, but nothing tells this instance from the one before. Set runtime.instance."
        return UnobservableError("INSTANCE_UNPROVED", message)
    return None
