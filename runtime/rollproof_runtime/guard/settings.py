"""The mode and the names. They are the hook's own flags, so they live in the host's settings and nowhere else."""

READ_ONLY_VARIABLE = "DEVLOOPS_MAIN_AGENT_READONLY"
HOSTS = ("claude", "codex", "gemini", "pi", "opencode")
DEFAULT_DELEGATES = ("dev-loop",)
DEFAULT_HELPERS = ("developer", "fixer", "review", "quality")


class GuardSettings:
    def __init__(
        self,
        host: str = HOSTS[0],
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
        values = {
            "--host": HOSTS[0],
            "--delegates": ",".join(DEFAULT_DELEGATES),
            "--helpers": ",".join(DEFAULT_HELPERS),
        }
        words = iter(flags)
        for word in words:
            flag, equals, attached = word.partition("=")
            if word == "--read-only":
                read_only = True
            elif flag not in values:
                raise ValueError(f"{word} is not a flag of rollproof-guard.")
            elif (value := attached if equals else next(words, None)) is None:
                raise ValueError(f"{flag} needs a value.")
            else:
                values[flag] = value
        delegates, helpers = split_names(values["--delegates"]), split_names(values["--helpers"])
        return cls(values["--host"], read_only=read_only, delegates=delegates, helpers=helpers)

    def flags(self) -> list[str]:
        flags = ["--host", self.host] + ["--read-only"] * self.read_only
        flags += ["--delegates", ",".join(self.delegates)] * (self.delegates != DEFAULT_DELEGATES)
        return flags + ["--helpers", ",".join(self.helpers)] * (self.helpers != DEFAULT_HELPERS)


def split_names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def is_read_only_requested(environment: dict[str, str]) -> bool:
    return environment.get(READ_ONLY_VARIABLE, "").strip().lower() in ("1", "true", "yes", "on")
