"""Every host program, by the name that a playbook gives it in `e2e.host`."""

from rollproof_playbooks.e2e.hosts import claude, codex, gemini, opencode
from rollproof_playbooks.e2e.hosts.interface import HostProgram

HOSTS: dict[str, HostProgram] = {"claude": claude, "codex": codex, "opencode": opencode, "gemini": gemini}
