"""Adapters: each turns a request into a command line, and a program's output into common events."""

from rollproof_runtime.providers.command import CommandProvider
from rollproof_runtime.providers.interface import Provider

ADAPTERS: dict[str, type[Provider]] = {"command": CommandProvider}
