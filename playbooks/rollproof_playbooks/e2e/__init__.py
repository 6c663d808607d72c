"""Acting as a host: flows of calls against an MCP server."""
