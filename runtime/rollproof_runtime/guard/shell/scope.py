"""What is known of the shell at one point of a script."""

from collections.abc import Callable

from rollproof_runtime.guard.acts import COMPUTED

UNKNOWN = "\U000f0100"
"""Stands in a word for what only running the command would tell."""
UNKNOWN_NAME = "\U000f0101"
"""The same, where it is known to hold no slash: a process id, a date, the random part of a temporary name."""
WORD_BREAK = "\U000f0102"
"""Between two words, or two elements of an array."""

MAX_VARIABLES = 2000

Stream = Callable[[], str]
"""A command's input or output, worked out only if something depends on it."""


def unknown_stream() -> str:
    return UNKNOWN


def is_known(text: str) -> bool:
    return UNKNOWN not in text and UNKNOWN_NAME not in text


def mask_unknown(text: str) -> str:
    return text.replace(UNKNOWN, COMPUTED).replace(UNKNOWN_NAME, COMPUTED)


class Scope:
    """Never changed, so that a subshell or a branch can go its own way."""

    def __init__(self, environment: dict[str, str], variables: dict[str, str]) -> None:
        self._environment = environment
        self.variables = variables
        """Those that the script has set. The folder is PWD."""

    @property
    def folder(self) -> str:
        return self.variables["PWD"]

    def get(self, name: str) -> str | None:
        return self.variables.get(name, self._environment.get(name))

    def having(self, variables: dict[str, str]) -> "Scope":
        if len(self.variables) > MAX_VARIABLES:
            raise OverflowError(f"it sets more than {MAX_VARIABLES:,} variables")
        return Scope(self._environment, self.variables | variables) if variables else self

    def keeping(self, names: set[str]) -> "Scope":
        kept = {name: value for name, value in self.variables.items() if name in names or name in self._environment}
        return Scope(self._environment, kept | {"PWD": self.folder})

    def with_arguments(self, words: list[str]) -> "Scope":
        return self.having({"@": WORD_BREAK.join(words)})

    def either(self, other: "Scope | None") -> "Scope":
        """Where two ways meet, what they disagree on is unknown."""
        if other is None or other is self:
            return self
        names = {name for name, _ in self.variables.items() ^ other.variables.items()}
        return self.having({name: UNKNOWN for name in names if self.get(name) != other.get(name)})


def merge_scopes(*scopes: Scope | None) -> Scope | None:
    merged = None
    for scope in filter(None, scopes):
        merged = scope.either(merged)
    return merged


class ShellOutcome:
    """The scope after success and after failure. None where that cannot happen."""

    def __init__(self, passed: Scope | None, failed: Scope | None, output: Stream = unknown_stream) -> None:
        self.passed = passed
        self.failed = failed
        self.output = output

    @property
    def after(self) -> Scope | None:
        return merge_scopes(self.passed, self.failed)
