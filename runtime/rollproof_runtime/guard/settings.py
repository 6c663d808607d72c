"""The guard's mode and agent names. They are the hook's flags, so only the host's settings file stores them."""

READ_ONLY_VARIABLE = "DEVLOOPS_MAIN_AGENT_READONLY"
HOSTS = ("claude", "codex", "gemini", "pi", "opencode")
DEFAULT_HOST = "claude"
DEFAULT_DELEGATES = ("dev-loop",)
DEFAULT_HELPERS = ("developer", "fixer", "review", "quality")


class GuardSettings:
    def __init__(
        self,
        host: str = DEFAULT_HOST,
        *,
        read_only: bool = False,
        delegates: tuple[str, ...] = DEFAULT_DELEGATES,
        helpers: tuple[str, ...] = DEFAULT_HELPERS,
    ) -> None:
        if host not in HOSTS:
            raise ValueError(f"--host must be one of {', '.join(HOSTS)}, not {host!r}.")
        if not delegates:
            raise ValueError("--delegates needs at least one name.")
        self.host = host
        self.read_only = read_only
        self.delegates = delegates
        self.helpers = helpers

    @classmethod
    def from_flags(cls, flags: list[str], *, read_only: bool = False) -> "GuardSettings":
        """Parse the hook's command line. Raise ValueError for a bad flag."""
        values = {
            "--host": DEFAULT_HOST,
            "--delegates": ",".join(DEFAULT_DELEGATES),
            "--helpers": ",".join(DEFAULT_HELPERS),
        }
        words = iter(flags)
        for word in words:
            if word == "--read-only":
                read_only = True
                continue
            flag, equals, attached_value = word.partition("=")
            if flag not in values:
                raise ValueError(f"{word} is not a flag of rollproof-guard.")
            value = attached_value if equals else next(words, None)
            if value is None:
                raise ValueError(f"{flag} needs a value.")
            values[flag] = value
        return cls(
            values["--host"],
            read_only=read_only,
            delegates=_split_names(values["--delegates"]),
            helpers=_split_names(values["--helpers"]),
        )

    def to_flags(self) -> list[str]:
        """Return the hook's flags for these settings. Default agent names are left out."""
        flags = ["--host", self.host]
        if self.read_only:
            flags.append("--read-only")
        if self.delegates != DEFAULT_DELEGATES:
            flags += ["--delegates", ",".join(self.delegates)]
        if self.helpers != DEFAULT_HELPERS:
            flags += ["--helpers", ",".join(self.helpers)]
        return flags


def is_read_only_requested(environment: dict[str, str]) -> bool:
    """Return whether the environment turns the read-only mode on."""
    return environment.get(READ_ONLY_VARIABLE, "").strip().lower() in ("1", "true", "yes", "on")


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())
