"""The surface that an MCP server advertises."""
