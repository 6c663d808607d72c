"""The MCP server. It keeps no state of its own."""
