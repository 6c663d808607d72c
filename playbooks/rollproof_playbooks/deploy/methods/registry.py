"""The list of ways to deploy."""

from rollproof_playbooks.deploy.methods import by_command, managed
from rollproof_playbooks.deploy.methods.interface import DeployMethod
from rollproof_playbooks.playbook.servers import RuntimeSettings

_METHODS: tuple[DeployMethod, ...] = (managed, by_command)


def select_method(runtime: RuntimeSettings) -> DeployMethod:
    return next(method for method in _METHODS if method.applies_to(runtime))
