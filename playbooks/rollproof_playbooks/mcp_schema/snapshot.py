"""A snapshot of a server's surface, which can be saved and compared."""

import json
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.redaction import Redactor
from rollproof_evidence.text import count_of
from rollproof_playbooks import codes
from rollproof_playbooks.state_file import StateFile

Items = tuple[dict[str, Any], ...]


class ProblemKind(StrEnum):
    INVALID = "invalid"
    REFUSED = "refused"
    NO_ANSWER = "no answer"
    NO_TOOLS_LIST = "no tools list"
    LATER_PAGE = "later page"
    AFTER_EMPTY_CURSOR = "after empty cursor"
    FAILS_WITH_FEATURES = "fails with features"
    NULL_CURSOR = "null cursor"
    STRAY_OUTPUT = "stray output"
    REDIRECT = "redirect"
    SSE_ONLY = "sse only"


class ReadingProblem(Model):
    """Something that was noticed while the surface was read, and that the lists themselves do not show."""

    kind: ProblemKind
    path: str
    item: str | None = None
    detail: str = ""


class Snapshot(StateFile):
    """Everything that a server advertises at one moment. Version 1 had only tools. What is None was not recorded."""

    version: int = 2
    server_name: str | None
    server_version: str | None
    protocol: str
    """The protocol version that was negotiated."""
    tools: Items
    speaks_legacy: bool | None = None
    """Whether the server accepts the `initialize` handshake, which hosts on older SDKs need. None if not tested."""
    legacy_tools: Items | None = None
    """The tools that the server lists after the `initialize` handshake, if they differ from `tools`."""
    conditional_tools: Items | None = None
    """The further tools that a client gets if it offers roots, sampling and elicitation."""
    prompts: Items | None = None
    resources: Items | None = None
    resource_templates: Items | None = None
    capabilities: dict[str, Any] | None = None
    instructions: str | None = None
    problems: tuple[ReadingProblem, ...] = ()

    @property
    def for_legacy_hosts(self) -> Items:
        """The tools that a host sees if it uses the `initialize` handshake."""
        return self.tools if self.legacy_tools is None else self.legacy_tools

    @property
    def is_sse_only(self) -> bool:
        return any(problem.kind is ProblemKind.SSE_ONLY for problem in self.problems)

    def describe(self) -> str:
        """Count what the server has, as in "3 tools, 1 prompt"."""
        others = {"prompt": self.prompts, "resource": self.resources, "resource template": self.resource_templates}
        counts = (count_of(len(items), noun) for noun, items in others.items() if items)
        return ", ".join([count_of(len(self.tools), "tool"), *counts])

    def without_data(self) -> Self:
        """Leave out the resources that a template covers. They come and go while one commit is serving."""
        starts = (template["uriTemplate"].partition("{")[0] for template in self.resource_templates or ())
        prefixes = tuple(filter(None, starts))
        return self._keep_resources(lambda uri: not uri.startswith(prefixes))

    def without_data_since(self, proved: "Snapshot | None") -> Self:
        """Leave out the resources that the server has gained since it was proved."""
        if proved is None or proved.resources is None:
            return self.without_data()
        return self._keep_resources({resource["uri"] for resource in proved.resources}.__contains__)

    def _keep_resources(self, is_kept: Callable[[str], bool]) -> Self:
        kept = self.resources and tuple(resource for resource in self.resources if is_kept(resource["uri"]))
        return self.model_copy(update={"resources": kept})

    def redacted(self, redactor: Redactor) -> Self:
        content = json.dumps(self.model_dump()).encode()
        cleaned = redactor.clean(content)
        return self if cleaned == content else self.from_json(cleaned, "The server's surface")

    @classmethod
    def from_file(cls, path: Path) -> Self:
        if not path.is_file():
            raise RollproofError("BAD_SURFACE", f"{path}: no such file. `schema --save` writes one.")
        return cls.from_json(path.read_bytes(), str(path))

    @classmethod
    def from_json(cls, content: bytes, name: str) -> Self:
        """Parse a saved snapshot. `name` says where the content came from, for the error message."""
        bad_file = RollproofError("BAD_SURFACE", f"{name}: expected a file that `schema --save` wrote.")
        try:
            snapshot = cls.parse(content, name)
        except RollproofError as error:
            if error.code != codes.BAD_STATE:
                raise
            raise bad_file from error
        named = (
            *snapshot.tools,
            *(snapshot.legacy_tools or ()),
            *(snapshot.conditional_tools or ()),
            *(snapshot.prompts or ()),
        )
        identifiers = [item.get("name") for item in named] + [item.get("uri") for item in snapshot.resources or ()]
        identifiers += [item.get("uriTemplate") for item in snapshot.resource_templates or ()]
        if not all(isinstance(identifier, str) for identifier in identifiers):
            raise bad_file
        return snapshot

    def to_json(self) -> bytes:
        return json.dumps(self.model_dump(), indent=2).encode() + b"\n"
