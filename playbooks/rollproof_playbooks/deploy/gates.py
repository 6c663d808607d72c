"""Find the gates that a commit has to pass to reach an environment.

A change does not set its own gates. So they are those of the playbook in use, together with those that upstream's
playbook has at the tip of the environment's branch and before the commit. An environment is matched by its endpoint
and by its name, so that changing only one of them drops no gate.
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


def find_gates(git: Git, file: PlaybookFile, environment: Environment, tip: str, base: str | None) -> Gates:
    gates = Gates()
    own = list_environments(file.playbook)
    _add(gates, environment, own, "the playbook")
    at_tip: list[Environment] = []
    for commit in dict.fromkeys(filter(None, (tip, base))):
        found = committed.read(git, commit, file)
        origin = f"upstream's playbook at {commit[:12]}"
        if found.problem:
            gates.approval = gates.approval or f"{origin} cannot be read"
        declared = list_environments(found.playbook) if found.playbook else []
        at_tip = declared if commit == tip else at_tip
        # An environment that has since moved or gone cannot be deployed to as it was, so the tip's is used.
        reachable = [*at_tip, *own]
        for match in declared:
            if match.key == environment.key or match.name == environment.name:
                _add(gates, match, _with_current_endpoints(declared, reachable), origin)
    gates.after.pop(environment.key, None)
    return gates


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
