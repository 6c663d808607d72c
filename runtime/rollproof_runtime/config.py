"""The runtime's configuration file."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rollproof_evidence import home
from rollproof_evidence.diagnostics import debug
from rollproof_evidence.home import expand_path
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
    version: Annotated[Literal[1], BeforeValidator(documents.parse_whole_number)] = 1
    allowed_roots: Texts | None = None
    profile_dirs: Texts = ()
    agents: AgentSettings = AgentSettings()
    protected_paths: Texts = (".env", ".env.*")
    toolchains: tuple[Toolchain, ...] = ()

    @model_validator(mode="after")
    def _refuse_duplicate_toolchain_ids(self) -> Self:
        ids = [toolchain.id for toolchain in self.toolchains]
        for index, toolchain_id in enumerate(ids):
            if toolchain_id in ids[:index]:
                problem = f"another toolchain already has the id {toolchain_id}"
                raise documents.build_error_at(("toolchains", index, "id"), problem)
        return self


@dataclass(frozen=True)
class Config:
    """The loaded configuration, with its paths made absolute. `path` is None if there is no file."""

    file: ConfigFile
    path: Path | None
    digest: str
    allowed_roots: tuple[Path, ...]
    profile_dirs: tuple[Path, ...]

    def resolve(self, path: str) -> Path:
        """Return a configured path as an absolute path with no links. A relative path starts at the file's folder."""
        return _resolve(path, self.path)

    def find_toolchain(self, toolchain_id: str) -> Toolchain | None:
        for toolchain in self.file.toolchains:
            if toolchain.id == toolchain_id:
                return toolchain
        return None


def state_dir() -> str:
    """Return the folder that holds the agent store, the agents' files and the worktrees."""
    return str(home.data_dir() / "runtime")


def load(path: Path | None = None) -> Config:
    """Load a configuration file. With no path, load runtime.yaml from the config folder, or else use the defaults."""
    default_path = home.config_dir() / "runtime.yaml"
    if path:
        path = expand_path(path).absolute()
    elif default_path.exists():
        path = default_path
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


def _resolve(path: str, config_path: Path | None) -> Path:
    folder = config_path.parent if config_path else ""
    return Path(os.path.realpath(os.path.join(folder, os.path.expanduser(path))))


def _default_roots() -> tuple[str, ...]:
    """Return the repository around the working directory, or no root if there is no repository."""
    try:
        return (Repository.discover(os.getcwd()).top,)
    except GitError as error:
        debug(f"There is no default allowed root: {error.message}")
        return ()
