"""Work out what a shell command would do from its syntax tree, without running the command."""

import re

_GATED_COMMAND_PATTERN = (
    r"\bpr\b.{0,99}\b(ready|merge)\b|PullRequest(Ready|Auto|\()|pulls/.{0,99}/merge"
    r"|rollproof.{0,99}\b(approve|attest)\b"
)


def mentions_gate(text: str) -> bool:
    """Return whether text may hold a gated command.

    Text that the guard cannot analyze matters for an agent that may write only if this is true.
    """
    return bool(re.search(_GATED_COMMAND_PATTERN, text))
