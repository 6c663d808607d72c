"""Build and start a private copy of a commit's server, and examine it before the merge."""
