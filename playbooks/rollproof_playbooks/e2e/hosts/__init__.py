"""The agent programs that can act as an MCP host: one module for each, and a registry."""
