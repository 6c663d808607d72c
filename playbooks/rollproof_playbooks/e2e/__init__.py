"""End-to-end tests of an MCP server: flows of calls, and the hosts that make them."""
