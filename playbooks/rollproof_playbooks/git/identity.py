"""The current user's name, as they configured it. Nothing verifies the name."""

import getpass

from rollproof_runtime.git import Git, escape_undecodable


def current_user(folder: str) -> str:
    """Return "Name <email>" from the git settings in `folder`. The login name stands in for a missing name."""
    name = _read_setting(folder, "user.name") or getpass.getuser()
    email = _read_setting(folder, "user.email")
    return f"{name} <{email}>" if email else name


def _read_setting(folder: str, key: str) -> str:
    return escape_undecodable(Git(folder).try_run("config", key).output).strip()
