"""The agent store: one SQLite file that servers and supervisors share."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from rollproof_evidence.errors import refuse_newer
from rollproof_runtime.agents.records import (
    Agent,
    Candidate,
    Contract,
    ProviderHealth,
    TerminalReason,
    TurnProgress,
    TurnStatus,
    Workspace,
)
from rollproof_runtime.providers.interface import FailureKind, Usage
from rollproof_runtime.workspace.scope import ScopeState

SUPERVISOR_LOG = "supervisor.log"
"""The file in an agent's folder that receives the stderr of its supervisors."""

_FORMAT_VERSION = 2
"""Version 1 has the same tables. Its agents have no `cost`."""
_LOCK_TIMEOUT_SECONDS = 60
_DAMAGE_MESSAGES = ("no such table", "no such column", "unsupported file format", "Could not decode to UTF-8")
"""The kinds of damage that sqlite3 reports as an OperationalError, which otherwise means a lock or a full disk."""
_TABLES = (
    "CREATE TABLE workspaces (id TEXT PRIMARY KEY, body TEXT NOT NULL)",
    """CREATE TABLE agents (
        id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL, attempt_key TEXT, request TEXT,
        turn INTEGER NOT NULL, active INTEGER NOT NULL, body TEXT NOT NULL,
        UNIQUE (workspace_id, attempt_key))""",
    "CREATE INDEX agents_by_workspace ON agents (workspace_id)",
    "CREATE INDEX active_agents ON agents (active) WHERE active",
    "CREATE TABLE candidates (agent_id TEXT PRIMARY KEY, body TEXT NOT NULL)",
    "CREATE TABLE verifier_writes (checkout BLOB NOT NULL, at REAL NOT NULL, body TEXT NOT NULL)",
    "CREATE INDEX writes_by_checkout ON verifier_writes (checkout, at)",
    "CREATE TABLE contacts (key TEXT PRIMARY KEY, contact TEXT NOT NULL, at REAL NOT NULL)",  # Provider health.
)

_Row = TypeVar("_Row")

VerifierWrites = dict[str, tuple[str, str]]
"""The paths that one verifier run changed, each with its identity before and after."""


class DamagedStoreError(Exception):
    """The store's file is not a database, or has malformed pages or rows.

    This is not a RollproofError, so it reaches the top level as an unexpected error. Its note says what to do.
    """

    def __init__(self, path: str, cause: Exception) -> None:
        super().__init__(f"The agent store cannot be read ({type(cause).__name__}: {cause}).")
        self.add_note(
            f"{path} is damaged. Stop the servers that use it, and move it away with its -wal and -shm files. "
            "Rollproof then creates a new store, without the earlier agents and workspaces."
        )


class AgentStore:
    """Workspaces, agents, Candidates, verifier writes and provider health. Each thread has its own connection."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._path = os.path.join(folder, "state.db")
        self._thread_local = threading.local()

    def agent_folder(self, agent_id: str) -> str:
        return os.path.join(self.folder, "agents", agent_id)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block as one transaction, which keeps every other writer out from its start."""
        self._execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def save_workspace(self, workspace: Workspace) -> None:
        self._execute("REPLACE INTO workspaces VALUES (?, ?)", workspace.id, _to_json(workspace))

    def workspace(self, workspace_id: str) -> Workspace | None:
        return self._select_one(_parse_workspace, "SELECT body FROM workspaces WHERE id = ?", workspace_id)

    def workspaces(self) -> list[Workspace]:
        return self._select(_parse_workspace, "SELECT body FROM workspaces")

    def delete_workspace(self, workspace_id: str) -> None:
        self._execute("DELETE FROM workspaces WHERE id = ?", workspace_id)

    def add_agent(self, agent: Agent, attempt_key: str | None, request_digest: str) -> None:
        row = (agent.id, agent.workspace_id, attempt_key, request_digest, agent.turn, agent.active, _to_json(agent))
        self._execute("INSERT INTO agents VALUES (?, ?, ?, ?, ?, ?, ?)", *row)

    def find_attempt(self, workspace_id: str, attempt_key: str) -> tuple[Agent, str] | None:
        """Return the agent that this attempt key started, and the digest of its request."""
        query = "SELECT body, request FROM agents WHERE workspace_id = ? AND attempt_key = ?"
        return self._select_one(_parse_attempt, query, workspace_id, attempt_key)

    def begin_turn(self, agent: Agent) -> None:
        query = "UPDATE agents SET turn = ?, active = 1, body = ? WHERE id = ?"
        self._execute(query, agent.turn, _to_json(agent), agent.id)

    def update_turn(self, agent: Agent) -> bool:
        """Save the agent's latest turn. Return False, and save nothing, if that turn has already ended."""
        query = "UPDATE agents SET active = ?, body = ? WHERE id = ? AND turn = ? AND active"
        return self._execute(query, agent.active, _to_json(agent), agent.id, agent.turn) > 0

    def end_turn(self, agent: Agent, candidate: Candidate) -> None:
        """Save an ended turn together with its Candidate, unless another process has ended the turn first."""
        with self.transaction():
            if self.update_turn(agent):
                self._execute("REPLACE INTO candidates VALUES (?, ?)", agent.id, _to_json(candidate))

    def agent(self, agent_id: str) -> Agent | None:
        return self._select_one(_parse_agent, "SELECT body FROM agents WHERE id = ?", agent_id)

    def agents(self, workspace_id: str | None = None, limit: int = -1) -> tuple[list[Agent], int]:
        """Return up to `limit` agents, the newest first, and the number of agents in all."""
        where = "WHERE workspace_id = ?" if workspace_id else ""
        parameters = [workspace_id] if workspace_id else []
        query = f"SELECT body FROM agents {where} ORDER BY rowid DESC LIMIT {limit:d}"
        agents = self._select(_parse_agent, query, *parameters)
        (total,) = self._select(int, f"SELECT count(*) FROM agents {where}", *parameters)
        return agents, total

    def active_agents(self) -> list[Agent]:
        return self._select(_parse_agent, "SELECT body FROM agents WHERE active")

    def delete_agent(self, agent_id: str) -> None:
        self._execute("DELETE FROM agents WHERE id = ?", agent_id)
        self._execute("DELETE FROM candidates WHERE agent_id = ?", agent_id)

    def candidate(self, agent_id: str) -> Candidate | None:
        return self._select_one(_parse_candidate, "SELECT body FROM candidates WHERE agent_id = ?", agent_id)

    def add_verifier_writes(self, checkout: str, writes: VerifierWrites) -> None:
        row = (os.fsencode(checkout), time.time(), json.dumps(writes))
        self._execute("INSERT INTO verifier_writes VALUES (?, ?, ?)", *row)

    def verifier_writes(self, checkout: str, since: float) -> list[VerifierWrites]:
        """Return what each verifier run in the checkout has written since a time, the oldest run first."""
        query = "SELECT body FROM verifier_writes WHERE checkout = ? AND at >= ? ORDER BY rowid"
        return self._select(_parse_verifier_writes, query, os.fsencode(checkout), since)

    def delete_verifier_writes(self, before: float) -> None:
        self._execute("DELETE FROM verifier_writes WHERE at < ?", before)

    def save_provider_health(self, identity_key: str, health: ProviderHealth) -> None:
        self._execute("REPLACE INTO contacts VALUES (?, ?, ?)", identity_key, health, time.time())

    def provider_health(self, identity_key: str, since: float) -> tuple[ProviderHealth, float] | None:
        """Return what the latest turn showed about a provider and when, unless that was before `since`."""
        query = "SELECT contact, at FROM contacts WHERE key = ? AND at BETWEEN ? AND ?"
        return self._select_one(_parse_provider_health, query, identity_key, since, time.time())

    def _execute(self, query: str, *parameters: object) -> int:
        """Run a statement, and return the number of rows that it changed."""
        with self._detect_damage():
            return self._connection.execute(query, parameters).rowcount

    def _select(self, parse_row: Callable[..., _Row], query: str, *parameters: object) -> list[_Row]:
        """Run a query, and pass the columns of each row to `parse_row`."""
        with self._detect_damage():
            rows = self._connection.execute(query, parameters).fetchall()
        try:
            return [parse_row(*row) for row in rows]
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedStoreError(self._path, error) from error

    def _select_one(self, parse_row: Callable[..., _Row], query: str, *parameters: object) -> _Row | None:
        rows = self._select(parse_row, query, *parameters)
        return rows[0] if rows else None

    @contextmanager
    def _detect_damage(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            # sqlite3 raises the base class for a malformed file, and UnicodeDecodeError if its message quotes garbage.
            if type(error) in (sqlite3.DatabaseError, UnicodeDecodeError) or str(error).startswith(_DAMAGE_MESSAGES):
                raise DamagedStoreError(self._path, error) from error
            raise

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._thread_local, "connection"):
            self._thread_local.connection = _connect(self._path)
        connection: sqlite3.Connection = self._thread_local.connection
        return connection


def _connect(path: str) -> sqlite3.Connection:
    if not os.path.exists(path):
        _create_database(path)
    connection = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    refuse_newer(path, version, _FORMAT_VERSION)
    if version < _FORMAT_VERSION:
        connection.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


def _create_database(path: str) -> None:
    """Build the database under another name and link it into place: SQLite does not wait for a lock to turn WAL on."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    draft = f"{path}.{os.urandom(6).hex()}"
    connection = sqlite3.connect(draft, isolation_level=None)
    try:
        statements = (
            "BEGIN",
            *_TABLES,
            f"PRAGMA user_version = {_FORMAT_VERSION}",
            "COMMIT",
            "PRAGMA journal_mode = WAL",
        )
        connection.executescript(";".join(statements))
        connection.close()
        with suppress(FileExistsError):  # Another process created the database first.
            os.link(draft, path)
    finally:
        os.unlink(draft)


def _to_json(record: object) -> str:
    return json.dumps(record, default=vars)


def _from_json(body: str) -> Any:
    return json.loads(body, object_hook=_lists_to_tuples)


def _lists_to_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _parse_workspace(body: str) -> Workspace:
    return Workspace(**_from_json(body))


def _parse_agent(body: str) -> Agent:
    fields = _from_json(body)
    fields["contract"] = Contract(**fields["contract"])
    fields["status"] = TurnStatus(fields["status"])
    fields["progress"] = _parse_progress(fields["progress"])
    if fields["reason"] is not None:
        fields["reason"] = TerminalReason(fields["reason"])
    return Agent(**fields)


def _parse_progress(fields: dict[str, Any]) -> TurnProgress:
    fields["scope"] = ScopeState(fields["scope"])
    if fields["usage"] is not None:
        fields["usage"] = Usage(**fields["usage"])
    if fields["failure"] is not None:
        fields["failure"] = FailureKind(fields["failure"])
    return TurnProgress(**fields)


def _parse_attempt(body: str, request_digest: str) -> tuple[Agent, str]:
    return _parse_agent(body), request_digest


def _parse_candidate(body: str) -> Candidate:
    fields = _from_json(body)
    fields["scope"] = ScopeState(fields["scope"])
    return Candidate(**fields)


def _parse_verifier_writes(body: str) -> VerifierWrites:
    return {path: (before, after) for path, (before, after) in dict(json.loads(body)).items()}


def _parse_provider_health(health: str, observed_at: float) -> tuple[ProviderHealth, float]:
    return ProviderHealth(health), observed_at
