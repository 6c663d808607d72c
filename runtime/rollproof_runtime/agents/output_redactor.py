"""Keep secrets out of what a worker or a verifier prints, before it is stored or goes to the host's model."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollproof_evidence.redaction import Redactor


class OutputRedactor:
    """A redactor for the secrets of a command's environment and of our own. It loads its rules on first use."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        # The supervisor asks about the same response ten times a second.
        self.clean = lru_cache(maxsize=2)(self._clean)

    def has_secret(self, data: bytes) -> bool:
        """Return whether the data has the value of a secret variable."""
        return any(self._redactor.find_known(data))

    def _clean(self, text: str) -> str:
        return self._redactor.clean_excerpt(text) if text else text

    @cached_property
    def _redactor(self) -> "Redactor":
        from rollproof_evidence import redaction  # The caller waits for a supervisor to start.

        redaction.remember_secrets_in(self._environment)
        return redaction.create_process_redactor()
