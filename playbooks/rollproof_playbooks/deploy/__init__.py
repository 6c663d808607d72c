"""Serve a commit, prove that it is serving, and roll it back. Everything here works on a `Target`."""
