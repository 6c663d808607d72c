"""The HTML page that a reviewer reads."""
