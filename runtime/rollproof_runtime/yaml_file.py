"""Read YAML within limits. Every scalar stays the text that was typed."""

from pathlib import Path

import yaml

from rollproof_evidence.errors import RollproofError, refuse_newer

MAX_DEPTH = 32
MAX_VALUES = 50_000
MAX_TEXT_LENGTH = 4 << 20
_MAX_VERSION_DIGITS = 9

Location = tuple[str | int, ...]


class Unquoted(str):
    """A scalar that was typed without quotes."""


class YamlFile:
    """The data of one YAML document, with the line of every value. Errors have the code `code`."""

    def __init__(self, content: bytes | str, path: Path, code: str, version: int | None = None) -> None:
        """`version` is the newest value of the file's `version` key that the caller understands."""
        self.path = path
        self._code = code
        self.lines: dict[Location, int] = {(): 1}
        self._value_count = 0
        self._text_length = 0
        self.data = self._load(content)
        file_version = self.data.get("version") if isinstance(self.data, dict) else None
        if version and isinstance(file_version, str) and file_version.isdecimal():
            refuse_newer(str(path), int(file_version[:_MAX_VERSION_DIGITS]), version)

    def _load(self, content: bytes | str) -> object:
        try:
            node = yaml.compose(content, Loader=yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = ", ".join(part for part in (error.context, error.problem) if part)
            if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
                problem += ". The file has a no-break space, which YAML does not treat as a space"
            raise self._build_error(line, f"not valid YAML: {problem}.") from error
        except yaml.reader.ReaderError as error:
            raise self._build_error(1, f"not UTF-8 text: {error.reason} at position {error.position}.") from error
        except RecursionError as error:
            raise self._build_error(1, f"nested deeper than the limit of {MAX_DEPTH} levels.") from error
        if node is None:
            raise self._build_error(1, "the file is empty.")
        return self._convert_node(node, ())

    def _convert_node(self, node: yaml.Node, location: Location) -> object:
        line = node.start_mark.line + 1
        self.lines.setdefault(location, line)
        self._value_count += 1
        if len(location) > MAX_DEPTH:
            raise self._build_error(line, f"nested deeper than the limit of {MAX_DEPTH} levels.")
        if self._value_count > MAX_VALUES:
            raise self._build_error(line, f"more than the limit of {MAX_VALUES:,} values, with aliases expanded.")
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert_node(item, (*location, index)) for index, item in enumerate(node.value)]
        self._count_text(node.value, line)
        if "\0" in node.value:
            raise self._build_error(line, "a value contains a NUL character.")
        if isinstance(node, yaml.ScalarNode) and node.style is None:
            return Unquoted(node.value) if node.value else None
        return node.value

    def _convert_mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, object]:
        merged: dict[str, object] = {}
        explicit: dict[str, object] = {}
        for key_node, value_node in node.value:
            key = key_node.value
            line = key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise self._build_error(line, "a key must be text. Put a value that starts with { in quotes.")
            self._count_text(key, line)
            if key in explicit:
                raise self._build_error(line, f"duplicate key {key}; it is also on line {self.lines[*location, key]}.")
            self.lines[*location, key] = line
            value = self._convert_node(value_node, (*location, key))
            if key == "<<" and isinstance(value, dict):
                merged |= value
            else:
                explicit[key] = value
        return merged | explicit

    def _count_text(self, text: str, line: int) -> None:
        self._text_length += len(text)
        if self._text_length > MAX_TEXT_LENGTH:
            raise self._build_error(
                line, f"more than the limit of {MAX_TEXT_LENGTH >> 20} MiB of text, with aliases expanded."
            )

    def _build_error(self, line: int, problem: str) -> RollproofError:
        return RollproofError(self._code, f"{self.path}:{line}: {problem}")
