"""What OpenCode needs beyond ACP, asked of the program itself."""

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rollproof_runtime.git import Git, GitError

_TOTALS = """
WITH RECURSIVE ours(id) AS (SELECT '{}' UNION SELECT session.id FROM session JOIN ours ON parent_id = ours.id)
SELECT sum(tokens_input + tokens_cache_read + tokens_cache_write) AS input,
       sum(tokens_output + tokens_reasoning) AS output, sum(tokens_cache_read) AS cached
FROM session WHERE id IN ours
"""
_NO_ANSWER = (AttributeError, GitError, LookupError, OSError, ValueError, subprocess.SubprocessError)


def build_edit_rule_variables(program: str, write_paths: tuple[str, ...] | None) -> dict[str, str]:
    """Variables that make it refuse an edit outside the contract, and loosen none of the user's denials.

    It edits without asking. Told to ask, it hangs, as a subagent's question never reaches the client.
    """
    with suppress(*_NO_ANSWER):
        if write_paths is not None:
            own = _ask(program, "debug", "config").get("permission", {})
            edits = own.get("edit", own.get("*", {}))
            denied = [
                p for p, action in ({"*": edits} if isinstance(edits, str) else edits).items() if action == "deny"
            ]
            if "*" not in denied:
                prefix = Git(".").line("rev-parse", "--show-prefix")
                allowed = [os.path.normpath(prefix + path + below) for path in write_paths for below in ("", "/*")]
                rules = {"*": "deny"} | dict.fromkeys(allowed, "allow") | dict.fromkeys(denied, "deny")
                # The last rule that matches wins. A key of our own comes after the user's, and keeps our order.
                earlier = json.loads(os.environ.get("OPENCODE_PERMISSION", "{}"))
                return {"OPENCODE_PERMISSION": json.dumps(earlier | {"edi?": rules})}
    return {}


def query_usage(program: str, session: str) -> list[int] | None:
    """Over ACP it reports its last step only. Its own database has every step, and the subagents."""
    with suppress(*_NO_ANSWER):
        if re.fullmatch(r"\w+", session):
            (found,) = _ask(program, "db", "--format", "json", _TOTALS.format(session))
            return [found["input"], found["output"], found["cached"]]
    return None


def read_live_usage(folder: str, session: str) -> list[int] | None:
    """The same during a turn, from the database in its usual place: starting the program each time costs too much."""
    with suppress(sqlite3.Error, ValueError):
        address = f"{Path(folder, 'opencode.db').as_uri()}?mode=ro"
        if re.fullmatch(r"\w+", session):
            with closing(sqlite3.connect(address, uri=True, timeout=0.1)) as database:
                return [figure or 0 for figure in database.execute(_TOTALS.format(session)).fetchone()]
    return None


def _ask(*argv: str) -> Any:
    return json.loads(subprocess.run(argv, capture_output=True, check=True, timeout=60).stdout)
