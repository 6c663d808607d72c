"""The commands of a playbook, in their long form."""

from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SerializationInfo,
    field_serializer,
    model_validator,
)

from rollproof_playbooks.playbook.field_types import (
    Argv,
    RelativePath,
    RelativePaths,
    expand_command,
    has_pipe,
    has_several_statements,
    wrap_in_list,
)
from rollproof_runtime.documents import Document, Scalar, Seconds, Texts, Variables

STRICT_SHELL = ("bash", "--noprofile", "--norc", "-e", "-o", "pipefail", "-c")


class Command(Document):
    run: Argv
    timeout: Seconds = 1800
    env: Variables = {}


class Script(Command):
    """A setup, check, witness or build. If it is written as a string, any failing line or pipe stage fails it."""

    _is_string: bool = PrivateAttr(default=False)

    @property
    def text(self) -> str | None:
        """The shell script, or None if the command is a list of arguments."""
        return self.run[-1] if self._is_string else None

    @model_validator(mode="wrap")
    @classmethod
    def _note_string(cls, data: object, handler: ModelWrapValidatorHandler[Self]) -> Self:
        script = handler(data)
        if isinstance(data, dict):
            script._is_string = isinstance(data.get("run"), str)
        return script

    @field_serializer("run")
    def _serialize_run(self, run: tuple[str, ...], info: SerializationInfo) -> tuple[str, ...]:
        """Name the strict shell only where it can change the result, so that other definitions keep their digests."""
        if info.context == STRICT_SHELL and self.text and (has_pipe(self.text) or has_several_statements(self.text)):
            return (*STRICT_SHELL, self.text)
        return run


class Setup(Script):
    inputs: RelativePaths = ()


class Check(Script):
    needs: Texts = ()
    report: RelativePath | None = None


_SetupOrRun = Annotated[Setup, BeforeValidator(expand_command, json_schema_input_type=str | list[Scalar] | Setup)]
CheckOrRun = Annotated[Check, BeforeValidator(expand_command, json_schema_input_type=str | list[Scalar] | Check)]
CommandOrRun = Annotated[Command, BeforeValidator(expand_command, json_schema_input_type=str | list[Scalar] | Command)]
Setups = Annotated[
    tuple[_SetupOrRun, ...], BeforeValidator(wrap_in_list, json_schema_input_type=_SetupOrRun | list[_SetupOrRun])
]
