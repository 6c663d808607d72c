# yaml-language-server: $schema=../../docs/playbook.schema.json
# A TypeScript MCP server that gains a `search` tool. It is tested with Vitest, and listens on PORT.
version: 1
upstream: {remote: origin, branch: main}
setup:
  - npm ci
checks:
  test:
    run: npx vitest run --reporter=default --reporter=json --outputFile=report.json
    report: report.json
  types: {run: npx tsc --noEmit, timeout: 10m}
witnesses:
  search-exists:
    run: npx vitest run test/search.test.ts --reporter=json --outputFile=report.json
    files: [test/search.test.ts]
    report: report.json
    failingTest: finds a note by its title
preview:
  build: npx tsc
  start: [node, dist/server.js]
  env: {PORT: "{port}"}
  url: "http://127.0.0.1:{port}/mcp"
forge: {kind: local}
environments:
  local:
    build: npx tsc
    start: [node, dist/server.js]
    env: {PORT: "{port}"}
    url: http://127.0.0.1:3100/mcp
schema:
  require: [search, search.query]
  annotations:
    search: {readOnlyHint: true}
e2e:
  calls:
    - {tool: search, arguments: {query: welcome}, expectText: Welcome}
criteria:
  - {text: Search was missing and now works., witnesses: [search-exists]}
  - {text: Nothing else broke., checks: [test, types], steps: [ci]}
  - {text: A client can search on the running server., steps: [schema, e2e]}
