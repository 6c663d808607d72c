"""Worker profiles: Markdown files with YAML front matter, as DevSpace writes them."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rollproof_evidence.errors import RollproofError
from rollproof_runtime import documents
from rollproof_runtime.config import Config
from rollproof_runtime.documents import Arguments, Document, Text, Texts, Variables
from rollproof_runtime.providers.registry import PROGRAMS

_BAD_PROFILE = "BAD_PROFILE"
_FRONT_MATTER = re.compile(
    r"(?P<leading>\s*)---[ \t]*\n(?P<yaml>.*?)^[ \t]*---[ \t]*$(?P<body>.*)", re.DOTALL | re.MULTILINE
)
_USER_ONLY_KEYS = {"command": "command", "auth": "auth", "env": "env", "pass_env": "passEnv"}
"""The fields that a profile inside a workspace may not set, each with its key in the file."""


def _refuse_leading_dash(text: str) -> str:
    if text.startswith("-"):
        raise ValueError("must not start with a dash, because the value goes on a command line")
    return text


def _refuse_unknown_provider(name: str) -> str:
    if name not in PROGRAMS:
        raise ValueError(f"expected one of {', '.join(PROGRAMS)}")
    return name


_FlagValue = Annotated[Text, AfterValidator(_refuse_leading_dash)]


class FrontMatter(Document):
    name: Text | None = None
    description: str = ""
    provider: Annotated[Text, AfterValidator(_refuse_unknown_provider)]
    model: _FlagValue | None = None
    effort: _FlagValue | None = None
    thinking: _FlagValue | None = None
    disabled: bool = False
    format: Text | None = Field(default=None, alias="schema")
    command: Arguments = ()
    auth: Literal["none", "provider"] = "provider"
    env: Variables = {}
    pass_env: Texts = ()

    @model_validator(mode="after")
    def _require_command(self) -> Self:
        if not (self.command or PROGRAMS[self.provider].command):
            raise documents.build_error_at(("command",), f"provider {self.provider} needs a command")
        return self


@dataclass(frozen=True)
class Profile:
    name: str
    settings: FrontMatter
    body: str


@dataclass(frozen=True)
class ProfileCatalogue:
    profiles: dict[str, Profile]
    problems: list[str]
    """A message for each profile or folder that could not be used."""


def load_catalogue(config: Config, workspace: str | None) -> ProfileCatalogue:
    """Load every profile.

    The first profile with a name wins. The order is the configured folders, the user's folder, the workspace's folder
    and then the built-in profiles, which exist only if there is no configuration file.
    """
    profiles: dict[str, Profile] = {}
    path_by_name: dict[str, Path] = {}
    problems = [f"{folder}: no such folder." for folder in config.profile_dirs if not folder.is_dir()]
    user_folders = [*config.profile_dirs, (Path.home() / ".devspace" / "agents").resolve()]
    folders = list(user_folders)
    if workspace:
        folders.append(Path(workspace, ".devspace", "agents"))
    for folder in dict.fromkeys(folders):  # A folder that is listed twice is read once.
        for path in sorted(folder.glob("*.md")):
            name = path.stem
            try:
                profile = _read_profile(path, workspace=None if folder in user_folders else workspace)
                name = profile.name
                if name in path_by_name:
                    raise RollproofError(_BAD_PROFILE, f"{path}: the name {name} is taken by {path_by_name[name]}.")
                if not profile.settings.disabled:
                    profiles[name] = profile
            except RollproofError as error:
                problems.append(error.message)
            path_by_name.setdefault(name, path)
    if config.path is None:
        for name, program in PROGRAMS.items():
            if name not in path_by_name and program.command and shutil.which(program.command[0]):
                settings = FrontMatter(provider=name, description=f"{name}, with its own defaults.")
                profiles[name] = Profile(name, settings, body="")
    return ProfileCatalogue(profiles, problems)


def _read_profile(path: Path, workspace: str | None) -> Profile:
    """Parse a profile. `workspace` is given for a profile that comes from a workspace, which is not trusted."""
    if workspace and not path.resolve().is_relative_to(workspace):
        raise RollproofError(_BAD_PROFILE, f"{path}: this is a link that leads out of the workspace.")
    try:
        text = documents.read(path, _BAD_PROFILE).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise RollproofError(_BAD_PROFILE, f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    parts = _FRONT_MATTER.match(text)
    if not parts:
        raise RollproofError(_BAD_PROFILE, f"{path}:1: expected YAML front matter between two --- lines.")
    padding = "\n" * (parts["leading"].count("\n") + 1)  # So that an error gives the line number in the whole file.
    settings = documents.parse(FrontMatter, padding + parts["yaml"], path, _BAD_PROFILE)
    user_only_keys = [key for field, key in _USER_ONLY_KEYS.items() if field in settings.model_fields_set]
    if workspace and user_only_keys:
        raise RollproofError(_BAD_PROFILE, f"{path}: a workspace's profile may not use {', '.join(user_only_keys)}.")
    return Profile(settings.name or path.stem, settings, parts["body"].strip())
