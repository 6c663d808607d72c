"""A relay between a real host and a server, so that their traffic can be recorded and judged."""
