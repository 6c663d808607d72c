BEGIN TRANSACTION;
CREATE TABLE agents (
        id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL, attempt_key TEXT, request TEXT,
        turn INTEGER NOT NULL, active INTEGER NOT NULL, body TEXT NOT NULL,
        UNIQUE (workspace_id, attempt_key));
INSERT INTO "agents" VALUES('agt_4039767d9bf633b3','ws_9fdd0904f74c22ca',NULL,'11715b8debb2a6f46e4b468a2948b8019c3d4720d0970bcf943570b85d4174e9',1,0,'{"id": "agt_4039767d9bf633b3", "workspace_id": "ws_9fdd0904f74c22ca", "checkout": "/tmp/release/rt/repo", "profile": "shell", "contract": {"expected_head": null, "write_paths": ["src"], "max_files": null, "toolchain_id": null, "max_wall_ms": null, "idle_timeout_ms": null}, "turn": 1, "status": "idle", "created_at": 1798884022.7592103, "started_at": 1798884022.8626142, "reason": "completed", "ended_at": 1798884022.8715713, "progress": {"scope": "WITHIN_SCOPE", "changed": ["src/a.txt"], "changed_count": 1, "session": "108369364c9e3e9613a5d9a0", "response": "", "response_bytes": 0, "usage": null, "failure": null, "detail": "", "last_activity": 1798884022.867639, "last_mutation": 1798884022.867639, "watch": "events"}}');
CREATE TABLE candidates (agent_id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "candidates" VALUES('agt_4039767d9bf633b3','{"scope": "WITHIN_SCOPE", "workspace": "", "head": "a8e060d09ebb6341828eaad3be2b5f9edcc9e9e6", "changed": {"src/a.txt": "100644:587be6b4c3f93f93c489c0111bba5596147a26cb|H 100644 78981922613b2afb6025042ff6bd878ac1994e85 0|"}, "foreign": {}, "unexpected": [], "unknown": {}, "ignored": [], "diff_hash": "a33c0be6e4419faceb7a51e01ba82e580f70f2ea2b715a75cfc5c76f075841fa", "not_in_patch": [], "concluded_at": 1798884022.8777707, "detail": ""}');
CREATE TABLE contacts (key TEXT PRIMARY KEY, contact TEXT NOT NULL, at REAL NOT NULL);
INSERT INTO "contacts" VALUES('33332603405eaf683014b7aa5aa554e2ed0d1817c979a90dee45d4069f266f8d','succeeded',1.79888402288556623455e+09);
CREATE TABLE verifier_writes (checkout BLOB NOT NULL, at REAL NOT NULL, body TEXT NOT NULL);
CREATE TABLE workspaces (id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "workspaces" VALUES('ws_9fdd0904f74c22ca','{"id": "ws_9fdd0904f74c22ca", "root": "/tmp/release/rt/repo", "checkout": "/tmp/release/rt/repo", "source": "/tmp/release/rt/repo", "base": null, "protected": []}');
CREATE INDEX agents_by_workspace ON agents (workspace_id);
CREATE INDEX active_agents ON agents (active) WHERE active;
CREATE INDEX writes_by_checkout ON verifier_writes (checkout, at);
COMMIT;
PRAGMA user_version = 1;
