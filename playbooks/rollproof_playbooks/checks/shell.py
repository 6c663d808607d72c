"""Choose the shell for a playbook's command."""

import shutil
from collections.abc import Mapping

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.playbook.commands import STRICT_SHELL, Command, Script
from rollproof_playbooks.playbook.field_types import has_pipe


def build_argv(command: Command, variables: Mapping[str, str]) -> tuple[str, ...]:
    """Return the arguments that run a command. A script runs as GitHub Actions' `shell: bash` does."""
    script = command.text if isinstance(command, Script) else None
    if script is None:
        return command.run
    if shutil.which("bash", path=variables.get("PATH")):
        return (*STRICT_SHELL, script)
    if has_pipe(script):
        message = f"`{script.strip()}` has a pipe, and only bash reports a failure before its last stage. Install bash."
        raise UnobservableError("BASH_REQUIRED", message)
    return ("sh", "-e", "-c", script)
