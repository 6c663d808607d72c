"""Split a program's arguments into options and operands, as getopt would."""

from collections.abc import Iterator


class Options:
    """A program's parsed arguments. Every list of option names here is one string, such as "-o --output"."""

    def __init__(
        self, args: list[str], value_options: str = "", *, attached_options: str = "", stop_at_operand: bool = False
    ) -> None:
        """Parse `args`, knowing only which options take a value.

        `value_options` take their value from the same word or the next. `attached_options` take the rest of their own
        word, and never the next word. With `stop_at_operand`, the first operand ends the options.
        """
        self._value_options = value_options.split()
        self._attached_options = attached_options.split()
        self.pairs: list[tuple[str, str]] = []
        """The name and value of each option, in order."""
        self.operands: list[str] = []
        remaining = iter(args)
        for word in remaining:
            if word == "--":
                self.operands += remaining
            elif word.startswith("--"):
                name, equals, value = word.partition("=")
                if name in self._value_options and not equals:
                    value = next(remaining, "")
                self.pairs.append((name, value))
            elif word.startswith("-") and word != "-":
                self._parse_short_options(word, remaining)
            else:
                self.operands.append(word)
                if stop_at_operand:
                    self.operands += remaining

    def _parse_short_options(self, word: str, remaining: Iterator[str]) -> None:
        for index in range(1, len(word)):
            name = f"-{word[index]}"
            if name in self._value_options:
                self.pairs.append((name, word[index + 1 :] or next(remaining, "")))
                return
            if name in self._attached_options:
                self.pairs.append((name, word[index + 1 :]))
                return
            self.pairs.append((name, ""))

    def values(self, names: str) -> list[str]:
        """Return the value of every use of these options."""
        wanted = names.split()
        return [value for name, value in self.pairs if name in wanted]

    def has(self, names: str) -> bool:
        """Return whether any of these options is given."""
        return bool(self.values(names))

    def value(self, names: str, default: str = "") -> str:
        """Return the value of the last use of these options."""
        values = self.values(names)
        return values[-1] if values else default

    def operand(self, index: int, default: str = "") -> str:
        return self.operands[index] if -len(self.operands) <= index < len(self.operands) else default
