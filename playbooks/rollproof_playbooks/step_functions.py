"""Import the functions that the table of steps names."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def load_function(reference: str) -> Callable[..., Any]:
    """Import a function that a spec names. Some steps need the MCP SDK, which is slow to import."""
    module, _, name = reference.partition(":")
    function: Callable[..., Any] = getattr(import_module(f"rollproof_playbooks.steps.{module}"), name)
    return function
