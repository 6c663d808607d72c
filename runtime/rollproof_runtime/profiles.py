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
from rollproof_runtime.providers.programs import PROGRAMS

_BAD_PROFILE = "BAD_PROFILE"
_FRONT_MATTER = re.compile(r"(\s*)---[ \t]*\n(.*?)^[ \t]*---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_USER_ONLY_KEYS = {"command": "command", "auth": "auth", "env": "env", "pass_env": "passEnv"}


def _refuse_leading_dash(text: str) -> str:
    if text.startswith("-"):
        raise ValueError("it goes on a command line, so it may not start with a dash")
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
    def _command_is_given(self) -> Self:
        if not (self.command or PROGRAMS[self.provider].command):
            raise documents.invalid_at(("command",), f"provider {self.provider} needs a command")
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


def catalogue(config: Config, workspace: str | None) -> ProfileCatalogue:
    """The first profile of a name wins: the configured folders, the user's, the workspace's, then the built-in ones."""
    users = [*config.profile_dirs, (Path.home() / ".devspace" / "agents").resolve()]
    folders = dict.fromkeys(users, True)
    if workspace:
        folders.setdefault(Path(workspace, ".devspace", "agents"), False)
    found: dict[str, Profile] = {}
    taken: dict[str, Path] = {}
    problems = [f"{folder}: no such folder." for folder in config.profile_dirs if not folder.is_dir()]
    for folder, trusted in folders.items():
        for path in sorted(folder.glob("*.md")):
            name = path.stem
            try:
                profile = _read_profile(path, within=None if trusted else workspace)
                name = profile.name
                if name in taken:
                    raise RollproofError(_BAD_PROFILE, f"{path}: the name {name} is taken by {taken[name]}.")
                if not profile.settings.disabled:
                    found[name] = profile
            except RollproofError as error:
                problems.append(error.message)
            taken.setdefault(name, path)
    for name, program in PROGRAMS.items() if config.path is None else ():
        if name not in taken and program.command and shutil.which(program.command[0]):
            found[name] = Profile(name, FrontMatter(provider=name, description=f"{name}, with its own defaults."), "")
    return ProfileCatalogue(found, problems)


def _read_profile(path: Path, within: str | None) -> Profile:
    if within and not path.resolve().is_relative_to(within):
        raise RollproofError(_BAD_PROFILE, f"{path}: a link that leads out of the workspace.")
    try:
        text = documents.read(path, _BAD_PROFILE).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise RollproofError(_BAD_PROFILE, f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    if not (parts := _FRONT_MATTER.match(text)):
        raise RollproofError(_BAD_PROFILE, f"{path}:1: expected YAML front matter between two --- lines.")
    settings = documents.parse(FrontMatter, "\n" * (parts[1].count("\n") + 1) + parts[2], path, _BAD_PROFILE)
    if within and (used := [key for field, key in _USER_ONLY_KEYS.items() if field in settings.model_fields_set]):
        raise RollproofError(_BAD_PROFILE, f"{path}: a workspace's profile may not use {', '.join(used)}.")
    return Profile(settings.name or path.stem, settings, parts[3].strip())
