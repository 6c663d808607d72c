# yaml-language-server: $schema=../../docs/playbook.schema.json
# A Python MCP server, the package `notes`, whose `search` tool gains a `limit`. It takes its port
# as an argument, and wants the bearer token in NOTES_TOKEN.
version: 1
upstream: {remote: origin, branch: main}
change:
  exclude: [notebooks]
setup:
  - run: python3 -m venv .venv && .venv/bin/pip install -e . pytest
    inputs: [pyproject.toml]
checks:
  test:
    run: .venv/bin/python -m pytest --junitxml=report.xml
    report: report.xml
witnesses:
  limit-holds:
    run: .venv/bin/python -m pytest tests/test_search.py --junitxml=report.xml
    files: [tests/test_search.py]
    report: report.xml
    failingTest: test_limit
forge: {kind: local}
environments:
  local:
    start: [.venv/bin/python, -m, notes, "{port}"]
    url: http://127.0.0.1:8100/mcp
    token: {env: NOTES_TOKEN}
schema:
  require: [search.limit]
e2e:
  calls:
    - {tool: search, arguments: {query: note, limit: 1}, expect: {count: 1}}
    - {tool: search, arguments: {query: note, limit: many}, expectError: true}
criteria:
  - {text: The limit was ignored and now holds., witnesses: [limit-holds]}
  - {text: Callers that pass no limit keep working., checks: [test], steps: [schema]}
