"""Who is at the keyboard, by their own account."""

import getpass

from rollproof_runtime.git import Git, readable


def current_user(folder: str) -> str:
    name, email = (readable(Git(folder).attempt("config", f"user.{key}").output).strip() for key in ("name", "email"))
    return f"{name or getpass.getuser()} <{email}>" if email else name or getpass.getuser()
