"""The keys of `e2e`. docs/flows.md is their reference."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from rollproof_playbooks.playbook.field_types import Pattern
from rollproof_runtime.documents import Arguments, Document, JsonObject, Seconds, Text, build_error_at

SCRATCH = "scratch"


def _check_saved_name(name: str) -> str:
    if name == SCRATCH or not name.replace("-", "_").isidentifier():
        raise ValueError(f"expected a name of letters, digits, _ and -, other than {SCRATCH}")
    return name


_SavedName = Annotated[Text, AfterValidator(_check_saved_name)]


class E2eCall(Document):
    tool: Text | None = None
    arguments: JsonObject = {}
    expect: JsonObject = {}
    expect_text: Pattern | None = None
    expect_error: bool = False
    prompt: Text | None = None
    resource: Text | None = None
    save: dict[_SavedName, Text] = {}
    save_text: dict[_SavedName, Pattern] = {}
    retry: Seconds | None = None

    @model_validator(mode="after")
    def _require_one_target(self) -> Self:
        if sum(map(bool, (self.tool, self.prompt, self.resource))) != 1:
            raise build_error_at((), "expected one of tool, prompt and resource")
        if self.resource and self.arguments:
            raise build_error_at(("arguments",), "a resource takes no arguments; put the values in its URI")
        return self


class Verifier(Document):
    toolchain: Text
    verifier: Text
    args: tuple[str, ...] = ()


class E2eSettings(Document):
    host: Literal["sdk", "claude", "codex", "opencode", "gemini"] = "sdk"
    model: Literal["scripted", "live"] = "scripted"
    command: Arguments = ()
    calls: tuple[E2eCall, ...] = ()
    profile: Text | None = None
    verify: Verifier | None = None
    root: Text | None = None
    timeout: Seconds = 60

    @model_validator(mode="after")
    def _require_one_flow(self) -> Self:
        if bool(self.calls) == bool(self.profile) or bool(self.profile) != bool(self.verify):
            raise build_error_at((), "expected either calls, or profile with verify")
        if self.host != "sdk" and self.calls and not any(call.tool for call in self.calls):
            raise build_error_at(("host",), "only a tool goes through a real host, and no call here is one")
        return self
