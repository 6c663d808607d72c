"""Find the gates that a commit has to pass to reach an environment.

A change does not set its own gates. So they are those of the playbook in use, together with those that upstream's
playbook has at the tip of the environment's branch and before the change. An environment is matched by its endpoint
and by its name. If both have changed, and an environment with gates is gone, the deployment needs approval.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rollproof_playbooks.playbook import committed
from rollproof_playbooks.playbook.environments import Environment, list_environments
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_runtime.git import Git


@dataclass
class Gates:
    after: dict[str, Environment] = field(default_factory=dict)
    """The environments in which the commit must have passed, by their keys."""
    approval: str | None = None
    """Why the deployment needs approval, if it does."""
    remarks: list[str] = field(default_factory=list)


def find_gates(git: Git, file: PlaybookFile, environment: Environment, tip: str, earlier: Iterable[str]) -> Gates:
    """`earlier` has the commits from before the change."""
    gates = Gates()
    own = list_environments(file.playbook)
    _add(gates, environment, own, "the playbook")
    at_tip: list[Environment] = []
    for commit in dict.fromkeys((tip, *earlier)):
        found = committed.read(git, commit, file)
        origin = f"upstream's playbook at {commit[:12]}"
        if found.problem:
            gates.approval = gates.approval or f"{origin} cannot be read"
        declared = list_environments(found.playbook) if found.playbook else []
        if commit == tip:
            at_tip = declared
        matches = [other for other in declared if _is_same(other, environment)]
        for match in matches:
            _add(gates, match, _with_current_endpoints(declared, [*at_tip, *own]), origin)
            if match.key != environment.key and match.name == environment.name and not gates.remarks:
                gates.remarks.append(f"It was at {match.runtime.url or 'another command'}, where its history stays.")
        for gone in () if matches else declared:
            if (gone.approval or gone.after) and not any(_is_same(gone, other) for other in own):
                gates.approval = gates.approval or f"it may be {gone.name}, which has gates in {origin}"
    gates.after.pop(environment.key, None)
    return gates


def _is_same(one: Environment, other: Environment) -> bool:
    return one.key == other.key or one.name == other.name


def _with_current_endpoints(declared: list[Environment], reachable: list[Environment]) -> list[Environment]:
    """Return the declared environments that still have their endpoint, and then all that can be reached."""
    keys = {found.key for found in reachable}
    return [*(found for found in declared if found.key in keys), *reachable]


def _add(gates: Gates, declared: Environment, known: Iterable[Environment], origin: str) -> None:
    if declared.approval:
        gates.approval = gates.approval or f"{origin} asks for it"
    if declared.after:
        earlier = next((found for found in known if found.name == declared.after), None)
        if earlier:
            gates.after.setdefault(earlier.key, earlier)
        else:
            gates.approval = gates.approval or f"{origin} puts it after {declared.after}, which is gone"
