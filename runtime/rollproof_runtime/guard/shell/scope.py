"""What the guard knows about the shell's state at one point of a script."""

from collections.abc import Callable

from rollproof_runtime.guard.acts import COMPUTED

UNKNOWN = "\U000f0100"
"""The placeholder, inside a word, for text that is known only once the command runs."""
UNKNOWN_NAME = "\U000f0101"
"""The placeholder for unknown text with no slash, such as a process id, a date or part of a temporary name."""
WORD_BREAK = "\U000f0102"
"""The separator between two words, or two elements of an array."""

MAX_VARIABLES = 2000

Stream = Callable[[], str]
"""A command's input or output. It is a function, so the text is computed only if something depends on it."""


class ScriptLimitError(Exception):
    """The script is too large to analyze. The message completes "The guard cannot tell what this does: ..."."""


def unknown_stream() -> str:
    return UNKNOWN


def empty_stream() -> str:
    return ""


def is_known(text: str) -> bool:
    """Return whether the text is free of placeholders."""
    return UNKNOWN not in text and UNKNOWN_NAME not in text


def mask_unknown(text: str) -> str:
    """Replace each placeholder with "...", for use outside the shell analysis."""
    return text.replace(UNKNOWN, COMPUTED).replace(UNKNOWN_NAME, COMPUTED)


class Scope:
    """The shell's variables. A scope is immutable, so a subshell or a branch can diverge from its parent."""

    def __init__(self, environment: dict[str, str], variables: dict[str, str]) -> None:
        self._environment = environment
        self.variables = variables
        """The variables that the script has set. PWD holds the working folder, and @ holds the arguments."""

    @property
    def folder(self) -> str:
        return self.variables["PWD"]

    def get(self, name: str) -> str | None:
        return self.variables.get(name, self._environment.get(name))

    def get_or_unknown(self, name: str) -> str:
        """Return a variable's value, or UNKNOWN if the variable is unset or empty."""
        return self.get(name) or UNKNOWN

    def with_variables(self, variables: dict[str, str]) -> "Scope":
        if len(self.variables) > MAX_VARIABLES:
            raise ScriptLimitError(f"it sets more than {MAX_VARIABLES:,} variables")
        return Scope(self._environment, self.variables | variables) if variables else self

    def with_arguments(self, arguments: list[str]) -> "Scope":
        return self.with_variables({"@": WORD_BREAK.join(arguments)})

    def for_child_shell(self, exported: set[str]) -> "Scope":
        """Return the scope that a child shell inherits: the folder, the environment and the exported variables."""
        kept = {name: value for name, value in self.variables.items() if name in exported or name in self._environment}
        return Scope(self._environment, kept | {"PWD": self.folder})

    def merge(self, other: "Scope | None") -> "Scope":
        """Return the scope where two branches join. A variable on which they disagree becomes unknown."""
        if other is None or other is self:
            return self
        names = {name for name, _ in self.variables.items() ^ other.variables.items()}
        return self.with_variables({name: UNKNOWN for name in names if self.get(name) != other.get(name)})


def merge_scopes(*scopes: Scope | None) -> Scope | None:
    """Merge the scopes of several branches. None stands for a branch that cannot be taken."""
    merged = None
    for scope in scopes:
        if scope is not None:
            merged = scope.merge(merged)
    return merged


class ShellOutcome:
    """A command's output, and the scopes after its success and its failure. None means that it cannot end that way."""

    def __init__(self, on_success: Scope | None, on_failure: Scope | None, output: Stream = unknown_stream) -> None:
        self.on_success = on_success
        self.on_failure = on_failure
        self.output = output

    @property
    def scope_after(self) -> Scope | None:
        """The scope of the next command, or None if the script has exited."""
        return merge_scopes(self.on_success, self.on_failure)
