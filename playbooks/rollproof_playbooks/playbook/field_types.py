"""The types of the values in a playbook, with their validation."""

import re
import shlex
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from rollproof_playbooks.step_specs import steps_where
from rollproof_runtime.documents import Scalar, Text, Texts

NOT_ALLOWED_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|^[-/]|(\.lock|[./])$|\.lock/")

MAX_NAME_LENGTH = 100

_SHELL = ("sh", "-c")
_CRITERION_STEPS = [step.value for step in steps_where(lambda spec: spec.in_criteria)]


def format_command(argv: tuple[str, ...]) -> str:
    """Return a command as it was written in the playbook."""
    if argv[:-1] == _SHELL:
        return argv[-1]
    return shlex.join(argv)


def has_pipe(script: str) -> bool:
    return re.search(r"(?<![|>])\|(?!\|)", _remove_quoted_text(script)) is not None


def has_several_statements(script: str) -> bool:
    return re.search(r"[;\n]|(?<![&<>|])&(?![&>])", _remove_quoted_text(script).strip(" \t\r\n;")) is not None


def _remove_quoted_text(script: str) -> str:
    """Remove escaped characters, comments and quoted text. Text with a command substitution stays."""
    quoted = r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#[^\n]*"""
    return re.sub(quoted, lambda match: match[0] if re.match(r'(?s)".*(\$\(|`)', match[0]) else "", script)


def expand_command(value: object) -> object:
    """Accept a bare command as short for `{run: COMMAND}`."""
    return {"run": value} if isinstance(value, str | list) else value


def wrap_in_list(value: object) -> object:
    """Accept a single command in place of a list of commands."""
    return [value] if isinstance(value, str | dict) else value


def _parse_argv(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not value.strip():
        raise ValueError("expected a command")
    return (*_SHELL, value)


def _check_relative_path(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in path.split("/"):
        raise ValueError("expected a relative path that stays inside the repository, with no ..")
    return path


def _check_relative_paths(paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_check_relative_path, paths))


def _check_pattern(text: str) -> str:
    try:
        re.compile(text.encode())
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return text


def _check_ref_name(name: str) -> str:
    if NOT_ALLOWED_IN_A_REF.search(name):
        raise ValueError("expected a name that git allows for a branch: no spaces, '..' or any of ~^:?*[\\")
    return name


def _check_step_name(name: str) -> str:
    if name not in _CRITERION_STEPS:
        raise ValueError(f"expected one of these steps: {', '.join(_CRITERION_STEPS)}")
    return name


Argv = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(_parse_argv, json_schema_input_type=str | list[Scalar])
]
Pattern = Annotated[Text, AfterValidator(_check_pattern)]
RelativePath = Annotated[Text, AfterValidator(_check_relative_path)]
RelativePaths = Annotated[Texts, AfterValidator(_check_relative_paths)]
RefName = Annotated[Text, Field(max_length=200), AfterValidator(_check_ref_name)]
RolloutName = Annotated[Text, Field(max_length=MAX_NAME_LENGTH)]
EnvironmentName = RolloutName
StepName = Annotated[
    str, AfterValidator(_check_step_name), WithJsonSchema({"enum": _CRITERION_STEPS, "type": "string"})
]
