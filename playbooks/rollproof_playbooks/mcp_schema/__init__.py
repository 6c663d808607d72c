"""An MCP server's surface (the tools and schemas that it advertises): snapshots, differences and requirements."""
