"""Rollproof's tasks. Add them to your own tasks.py with `from rollproof_playbooks import ns`."""

from rollproof_playbooks.cli.tasks import ns

__all__ = ["ns"]
