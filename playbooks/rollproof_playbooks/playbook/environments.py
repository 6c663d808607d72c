"""A playbook's environments, in the order in which a commit reaches them. No I/O."""

from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.playbook.servers import RuntimeSettings


@dataclass(frozen=True)
class Environment:
    name: str
    branch: str
    after: str | None
    approval: bool
    playbook: Playbook
    """The playbook as it holds here: its `runtime`, `schema` and `e2e` are this environment's."""

    @property
    def runtime(self) -> RuntimeSettings:
        assert self.playbook.runtime
        return self.playbook.runtime

    @property
    def key(self) -> str:
        """What the environment's history and lock are kept under. Its name is only a label."""
        return self.runtime.endpoint_key


def list_environments(playbook: Playbook) -> list[Environment]:
    """Return the environments in the playbook's order, except that each comes after the one that `after` names."""
    servers = playbook.servers
    ordered: dict[str, Environment] = {}

    def add(name: str) -> None:
        server = servers[name]
        if server.after and server.after not in ordered:
            add(server.after)
        view = {
            "runtime": server.to_runtime(),
            "environments": {},
            "surface": server.surface or playbook.surface,
            "e2e": server.e2e or playbook.e2e,
        }
        branch = server.branch or playbook.upstream.branch
        ordered[name] = Environment(name, branch, server.after, server.approval, playbook.model_copy(update=view))

    for name in servers:
        add(name)
    return list(ordered.values())


def list_serving_target(playbook: Playbook) -> list[Environment]:
    """Return the environments that serve the branch that the playbook's change goes to."""
    return [found for found in list_environments(playbook) if found.branch == playbook.upstream.branch]


def select_environments(playbook: Playbook, name: str | None) -> list[Environment]:
    """Return the environment that --env names, or all of them."""
    known = list_environments(playbook)
    if not known:
        raise RollproofError("NO_RUNTIME", "The playbook has no environment. Add one under `environments`.")
    selected = [found for found in known if name is None or found.name == name.strip()]
    if not selected:
        names = ", ".join(found.name for found in known)
        raise RollproofError("UNKNOWN_ENVIRONMENT", f"--env: no environment is named {name}. There are: {names}.")
    return selected


def select_one(playbook: Playbook, name: str | None) -> Environment:
    """Return the environment that --env names. It may be left out if there is only one."""
    first, *others = select_environments(playbook, name)
    if others:
        names = ", ".join(found.name for found in (first, *others))
        raise RollproofError("BAD_CALL", f"Name one environment with --env. There are: {names}.")
    return first
