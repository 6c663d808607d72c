"""The runtime's configuration file."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rollproof_evidence import home
from rollproof_runtime import documents
from rollproof_runtime.documents import Arguments, Document, Text, Texts
from rollproof_runtime.git import GitError
from rollproof_runtime.workspace.repository import Repository

_BAD_CONFIG = "BAD_CONFIG"


class AgentSettings(Document):
    enabled: bool = True
    max_concurrent: int = Field(default=4, ge=1)
    watch: Literal["events", "scan"] = "events"


class Toolchain(Document):
    id: Text
    root: Text | None = None
    verifiers: dict[Text, Annotated[Arguments, Field(min_length=1)]] = {}


class ConfigFile(Document):
    version: Annotated[Literal[1], BeforeValidator(documents.whole_number)] = 1
    allowed_roots: Texts | None = None
    profile_dirs: Texts = ()
    agents: AgentSettings = AgentSettings()
    protected_paths: Texts = (".env", ".env.*")
    toolchains: tuple[Toolchain, ...] = ()

    @model_validator(mode="after")
    def _toolchain_ids_differ(self) -> Self:
        ids = [toolchain.id for toolchain in self.toolchains]
        for index, name in enumerate(ids):
            if name in ids[:index]:
                raise documents.invalid_at(("toolchains", index, "id"), f"there is a toolchain {name} already")
        return self


@dataclass(frozen=True)
class Config:
    """The file, with its paths made absolute."""

    file: ConfigFile
    path: Path | None
    digest: str
    allowed_roots: tuple[Path, ...]
    profile_dirs: tuple[Path, ...]

    def resolve(self, path: str) -> Path:
        return _resolve(path, self.path)

    def toolchain(self, toolchain_id: str) -> Toolchain | None:
        return next((each for each in self.file.toolchains if each.id == toolchain_id), None)


def state_dir() -> str:
    return str(home.data_dir() / "runtime")


def load(path: Path | None = None) -> Config:
    """With no path: runtime.yaml in the config folder if it is there, else the defaults."""
    default = home.config_dir() / "runtime.yaml"
    path = path.expanduser().absolute() if path else default if default.exists() else None
    content = documents.read(path, _BAD_CONFIG) if path else b""
    file = documents.parse(ConfigFile, content, path, _BAD_CONFIG, version=1) if path else ConfigFile()
    roots = _default_roots() if file.allowed_roots is None else file.allowed_roots
    return Config(
        file=file,
        path=path,
        digest=hashlib.sha256(content).hexdigest(),
        allowed_roots=tuple(_resolve(root, path) for root in roots),
        profile_dirs=tuple(_resolve(folder, path) for folder in file.profile_dirs),
    )


def _resolve(path: str, config: Path | None) -> Path:
    return Path(os.path.realpath(os.path.join(config.parent if config else "", os.path.expanduser(path))))


def _default_roots() -> tuple[str, ...]:
    try:
        return (Repository.around(os.getcwd()).top,)
    except GitError:
        return ()
