"""The runtime's state, in one SQLite file that servers and supervisors share."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rollproof_evidence.errors import refuse_newer
from rollproof_runtime.agents.records import (
    Agent,
    Candidate,
    Contract,
    ProviderHealth,
    Reason,
    TurnProgress,
    TurnStatus,
    Workspace,
)
from rollproof_runtime.providers.interface import Failure, Usage
from rollproof_runtime.workspace.scope import ScopeState

_FORMAT_VERSION = 2
"""Version 1 has the same tables. Its agents have no `cost`."""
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
    "CREATE TABLE contacts (key TEXT PRIMARY KEY, contact TEXT NOT NULL, at REAL NOT NULL)",
)

VerifierWrites = dict[str, tuple[str, str]]
"""Each path's identity before and after."""


class AgentStore:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._connections = threading.local()

    def agent_folder(self, agent_id: str) -> str:
        return os.path.join(self.folder, "agents", agent_id)

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """One transaction, with every other writer kept out from its start."""
        database = self._database
        database.execute("BEGIN IMMEDIATE")
        with database:
            yield

    def save_workspace(self, workspace: Workspace) -> None:
        self._database.execute("REPLACE INTO workspaces VALUES (?, ?)", (workspace.id, _to_json(workspace)))

    def workspace(self, workspace_id: str) -> Workspace | None:
        row = self._one("SELECT body FROM workspaces WHERE id = ?", workspace_id)
        return Workspace(**_from_json(row[0])) if row else None

    def workspaces(self) -> list[Workspace]:
        return [Workspace(**_from_json(body)) for (body,) in self._database.execute("SELECT body FROM workspaces")]

    def delete_workspace(self, workspace_id: str) -> None:
        self._database.execute("DELETE FROM workspaces WHERE id = ?", (workspace_id,))

    def add(self, agent: Agent, attempt_key: str | None, request: str) -> None:
        row = (agent.id, agent.workspace_id, attempt_key, request, agent.turn, agent.active, _to_json(agent))
        self._database.execute("INSERT INTO agents VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def attempt(self, workspace_id: str, attempt_key: str) -> tuple[Agent, str] | None:
        """The agent that this key started, and the digest of its request."""
        query = "SELECT body, request FROM agents WHERE workspace_id = ? AND attempt_key = ?"
        row = self._one(query, workspace_id, attempt_key)
        return (_parse_agent(row[0]), row[1]) if row else None

    def begin_turn(self, agent: Agent) -> None:
        query = "UPDATE agents SET turn = ?, active = 1, body = ? WHERE id = ?"
        self._database.execute(query, (agent.turn, _to_json(agent), agent.id))

    def update(self, agent: Agent) -> bool:
        """False if this turn has ended already."""
        query = "UPDATE agents SET active = ?, body = ? WHERE id = ? AND turn = ? AND active"
        return self._database.execute(query, (agent.active, _to_json(agent), agent.id, agent.turn)).rowcount > 0

    def end_turn(self, agent: Agent, candidate: Candidate) -> None:
        with self.exclusively():
            if self.update(agent):
                self._database.execute("REPLACE INTO candidates VALUES (?, ?)", (agent.id, _to_json(candidate)))

    def agent(self, agent_id: str) -> Agent | None:
        row = self._one("SELECT body FROM agents WHERE id = ?", agent_id)
        return _parse_agent(row[0]) if row else None

    def agents(self, workspace_id: str | None = None, limit: int = -1) -> tuple[list[Agent], int]:
        """The newest first, and how many there are in all."""
        where, arguments = ("WHERE workspace_id = ?", (workspace_id,)) if workspace_id else ("", ())
        rows = self._database.execute(f"SELECT body FROM agents {where} ORDER BY rowid DESC LIMIT {limit:d}", arguments)
        return [_parse_agent(body) for (body,) in rows], self._one(f"SELECT count(*) FROM agents {where}", *arguments)[
            0
        ]

    def active(self) -> list[Agent]:
        return [_parse_agent(body) for (body,) in self._database.execute("SELECT body FROM agents WHERE active")]

    def delete_agent(self, agent_id: str) -> None:
        self._database.execute("DELETE FROM agents WHERE id = ?", (agent_id,))
        self._database.execute("DELETE FROM candidates WHERE agent_id = ?", (agent_id,))

    def candidate(self, agent_id: str) -> Candidate | None:
        row = self._one("SELECT body FROM candidates WHERE agent_id = ?", agent_id)
        if row is None:
            return None
        fields = _from_json(row[0])
        return Candidate(**fields | {"scope": ScopeState(fields["scope"])})

    def add_verifier_writes(self, checkout: str, writes: VerifierWrites) -> None:
        row = (os.fsencode(checkout), time.time(), json.dumps(writes))
        self._database.execute("INSERT INTO verifier_writes VALUES (?, ?, ?)", row)

    def verifier_writes(self, checkout: str, since: float) -> list[VerifierWrites]:
        query = "SELECT body FROM verifier_writes WHERE checkout = ? AND at >= ? ORDER BY rowid"
        return [_from_json(body) for (body,) in self._database.execute(query, (os.fsencode(checkout), since))]

    def delete_verifier_writes(self, before: float) -> None:
        self._database.execute("DELETE FROM verifier_writes WHERE at < ?", (before,))

    def save_provider_health(self, key: str, contact: ProviderHealth) -> None:
        self._database.execute("REPLACE INTO contacts VALUES (?, ?, ?)", (key, contact, time.time()))

    def contact(self, key: str, since: float) -> tuple[ProviderHealth, float] | None:
        row = self._one(
            "SELECT contact, at FROM contacts WHERE key = ? AND at BETWEEN ? AND ?", key, since, time.time()
        )
        return (ProviderHealth(row[0]), row[1]) if row else None

    def _one(self, query: str, *arguments: object) -> Any:
        return self._database.execute(query, arguments).fetchone()

    @property
    def _database(self) -> sqlite3.Connection:
        if not hasattr(self._connections, "own"):
            self._connections.own = _connect(self.folder)
        own: sqlite3.Connection = self._connections.own
        return own


def _connect(folder: str) -> sqlite3.Connection:
    path = os.path.join(folder, "state.db")
    if not os.path.exists(path):
        _create_database(folder, path)
    database = sqlite3.connect(path, timeout=60, isolation_level=None)
    found = database.execute("PRAGMA user_version").fetchone()[0]
    refuse_newer(path, found, _FORMAT_VERSION)
    if found < _FORMAT_VERSION:
        database.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
    database.execute("PRAGMA synchronous = NORMAL")
    return database


def _create_database(folder: str, path: str) -> None:
    """Made whole and then linked into place: SQLite does not wait for a lock to turn WAL on."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    draft = f"{path}.{os.urandom(6).hex()}"
    database = sqlite3.connect(draft, isolation_level=None)
    try:
        script = (
            "BEGIN",
            *_TABLES,
            f"PRAGMA user_version = {_FORMAT_VERSION}",
            "COMMIT",
            "PRAGMA journal_mode = WAL",
        )
        database.executescript(";".join(script))
        database.close()
        os.link(draft, path)
    except FileExistsError:
        return
    finally:
        os.unlink(draft)


def _to_json(value: object) -> str:
    return json.dumps(value, default=vars)


def _from_json(body: str) -> Any:
    return json.loads(body, object_hook=lambda o: {k: tuple(v) if isinstance(v, list) else v for k, v in o.items()})


def _parse_agent(body: str) -> Agent:
    fields = _from_json(body)
    progress = fields["progress"]
    progress["scope"] = ScopeState(progress["scope"])
    progress["usage"] = progress["usage"] and Usage(**progress["usage"])
    progress["failure"] = progress["failure"] and Failure(progress["failure"])
    return Agent(
        **fields
        | {
            "contract": Contract(**fields["contract"]),
            "status": TurnStatus(fields["status"]),
            "reason": fields["reason"] and Reason(fields["reason"]),
            "progress": TurnProgress(**progress),
        }
    )
