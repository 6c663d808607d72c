"""What OpenCode needs beyond ACP: rules for its edits, and its usage totals."""

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from rollproof_evidence.diagnostics import debug
from rollproof_runtime.git import Git, GitError
from rollproof_runtime.providers.interface import TokenCounts

_USAGE_QUERY = """
WITH RECURSIVE ours(id) AS (SELECT '{}' UNION SELECT session.id FROM session JOIN ours ON parent_id = ours.id)
SELECT sum(tokens_input + tokens_cache_read + tokens_cache_write) AS input,
       sum(tokens_output + tokens_reasoning) AS output, sum(tokens_cache_read) AS cached
FROM session WHERE id IN ours
"""
_COMMAND_TIMEOUT_SECONDS = 60
_PERMISSION_VARIABLE = "OPENCODE_PERMISSION"


def build_edit_rule_variables(program: str, write_paths: tuple[str, ...] | None) -> dict[str, str]:
    """Return variables that make OpenCode refuse edits outside the contract, without loosening the user's denials.

    OpenCode edits without asking. If it is told to ask, it hangs, because a subagent's question never reaches the
    client. The result is empty if the user's own rules cannot be read.
    """
    if write_paths is None:
        return {}
    denied = _read_denied_patterns(program)
    if denied is None or "*" in denied:
        return {}
    try:
        prefix = Git(".").read_line("rev-parse", "--show-prefix")
    except GitError as error:
        debug(f"OpenCode gets no edit rules: {error}")
        return {}
    permissions = _parse_json(os.environ.get(_PERMISSION_VARIABLE, "{}"))
    if not isinstance(permissions, dict):
        debug(f"OpenCode gets no edit rules, because {_PERMISSION_VARIABLE} is not a JSON object.")
        return {}
    allowed = [os.path.normpath(prefix + path + suffix) for path in write_paths for suffix in ("", "/*")]
    rules = {"*": "deny"} | dict.fromkeys(allowed, "allow") | dict.fromkeys(denied, "deny")
    # The last matching rule wins. "edi?" matches "edit" but is a separate key, so our rules come after the user's
    # and keep their order.
    return {_PERMISSION_VARIABLE: json.dumps(permissions | {"edi?": rules})}


def query_usage(program: str, session: str) -> TokenCounts | None:
    """Ask OpenCode for a session's total usage, or return None if it gives no answer.

    Over ACP, OpenCode reports only its last step. Its database has every step, and the subagents.
    """
    if not _is_safe_in_sql(session):
        return None
    match _run_for_json(program, "db", "--format", "json", _USAGE_QUERY.format(session)):
        case [{"input": int(input_tokens), "output": int(output_tokens), "cached": int(cached_tokens)}]:
            return TokenCounts(input_tokens, output_tokens, cached_tokens)
    debug(f"OpenCode gave no usage for the session {session}.")
    return None


def read_live_usage(folder: str, session: str) -> TokenCounts | None:
    """Read a session's usage so far from OpenCode's database in `folder`, or return None if it cannot be read.

    This is for use during a turn, when starting the program for each reading would cost too much.
    """
    database_path = Path(folder, "opencode.db")
    if not (database_path.is_absolute() and _is_safe_in_sql(session)):
        return None
    try:
        with closing(sqlite3.connect(f"{database_path.as_uri()}?mode=ro", uri=True, timeout=0.1)) as database:
            input_tokens, output_tokens, cached_tokens = database.execute(_USAGE_QUERY.format(session)).fetchone()
    except sqlite3.Error as error:
        debug(f"{database_path} could not be read: {error}")
        return None
    return TokenCounts(input_tokens or 0, output_tokens or 0, cached_tokens or 0)


def _read_denied_patterns(program: str) -> list[str] | None:
    """Return the path patterns that the user's config denies edits to, or None if the config cannot be read."""
    config = _run_for_json(program, "debug", "config")
    permissions = config.get("permission", {}) if isinstance(config, dict) else None
    if isinstance(permissions, dict):
        edit_rules = permissions.get("edit", permissions.get("*", {}))
        if isinstance(edit_rules, str):
            edit_rules = {"*": edit_rules}
        if isinstance(edit_rules, dict):
            return [pattern for pattern, action in edit_rules.items() if action == "deny"]
    debug("OpenCode gets no edit rules, because its permission settings could not be read.")
    return None


def _is_safe_in_sql(session: str) -> bool:
    return re.fullmatch(r"\w+", session) is not None


def _run_for_json(*argv: str) -> object:
    """Run a command and parse its stdout, or return None if it fails or does not print JSON."""
    try:
        completed = subprocess.run(argv, capture_output=True, check=True, timeout=_COMMAND_TIMEOUT_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        debug(f"OpenCode gave no answer: {error}")
        return None
    return _parse_json(completed.stdout)


def _parse_json(text: str | bytes) -> object:
    try:
        return json.loads(text)
    except (RecursionError, ValueError) as error:
        debug(f"Expected JSON for OpenCode: {error}")
        return None
