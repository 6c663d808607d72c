"""The process boundary: start a command, and know that all of it has ended."""
