"""Expand syntax nodes into a command's words: quotes, variables, braces, tildes, word splitting and globs."""

import os
import re
from collections.abc import Callable, Iterable

from tree_sitter import Node

from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, WORD_BREAK, Scope, is_known
from rollproof_runtime.guard.shell.syntax import ShellSyntaxError, drop_comments, node_text

MAX_WORDS = 100_000
_MAX_RANGE_SPAN = 100

# Tables for str.translate. While a word is being expanded, each quoted character that would otherwise be special is
# replaced with a private-use character.
_PROTECT = {ord(character): 0xF0000 + ord(character) for character in "*?[{},~"}
_QUOTED_EMPTY = "\U000f0103"
"""The marker for "", which is a word although it is empty."""
_RESTORE = {protected: chr(plain) for plain, protected in _PROTECT.items()} | {ord(_QUOTED_EMPTY): ""}
_RESTORE_FOR_GLOB = _RESTORE | {_PROTECT[ord(character)]: f"[{character}]" for character in "*?["}
# The value of an unquoted variable is split and globbed, but braces and tildes in it stay literal.
_SPLIT_UNQUOTED = {ord(character): chr(_PROTECT[ord(character)]) for character in "{},~"}
_SPLIT_UNQUOTED |= dict.fromkeys(b" \t\n", WORD_BREAK)

_EXPANSION_TYPES = {"simple_expansion", "expansion", "command_substitution", "arithmetic_expansion"}
_NUMERIC_VARIABLES = {"$", "!", "?", "#", "RANDOM", "BASHPID", "PPID", "SECONDS", "UID", "EUID", "EPOCHSECONDS"}
_VARIABLE_BY_TILDE = {"~": "HOME", "~+": "PWD", "~-": "OLDPWD"}
_PARAMETER = (
    r"(?s)\$\{?(?P<name>\w+|[@*$!?#])(?:\[(?P<index>[@*]|\d+)\])?"
    r"(?:(?P<operator>:?[-=?]|%%?|##?|//?)(?P<operand>.*))?(?:\}|(?<!\}))"
)
_BRACES = r"\{(?:(?P<choices>[^{},]*+,[^{}]*+)|(?P<first>-?\d+)\.\.(?P<last>-?\d+))\}"


class Expander:
    """The expansion of words in one scope, in the order that bash uses."""

    def __init__(self, scope: Scope, analyze_commands: Callable[[Node], str], *, expands_globs: bool) -> None:
        """`analyze_commands` analyzes the commands under a node, and returns their output."""
        self._scope = scope
        self._analyze_commands = analyze_commands
        self._expands_globs = expands_globs

    def expand_words(self, nodes: Iterable[Node]) -> list[str]:
        """Return the words that a command receives for these nodes."""
        raw_words: list[str] = []
        previous_end = -1
        for node in nodes:
            if node.start_byte == previous_end:  # The grammar splits some words, so nodes that touch are joined.
                raw_words[-1] += self._expand_node(node)
            else:
                raw_words.append(self._expand_node(node))
            previous_end = node.end_byte
        words = []
        for raw_word in raw_words:
            for variant in _expand_braces(raw_word):
                for field in self._expand_tilde(variant).split(WORD_BREAK):
                    if field:
                        words += self._expand_glob(field)
        return words

    def expand_value(self, node: Node | None) -> str:
        """Return the value of an assignment or a here-string, which is neither split nor globbed."""
        if node is None:
            return ""
        if node.type == "array":
            return WORD_BREAK.join(self.expand_words(drop_comments(node.named_children)))
        return self._expand_tilde(self._expand_node(node, splits=False)).translate(_RESTORE)

    def _expand_node(self, node: Node, *, splits: bool = True) -> str:
        """Expand quotes, variables and substitutions. Quoted special characters in the result are protected."""
        match node.type:
            case "concatenation" | "command_name" | "translated_string" | "variable_assignment":
                return "".join(self._expand_node(child, splits=splits) for child in node.children)
            case "raw_string":
                return _protect(node_text(node)[1:-1])
            case "ansi_c_string":
                return _protect(_decode_ansi_c(node_text(node)[2:-1]))
            case "string":
                return self._expand_double_quoted(node)
            case "process_substitution":
                self._analyze_commands(node)
                return "/dev/fd/63"
            case kind if kind in _EXPANSION_TYPES:
                return self._expand_dollar(node).translate(_SPLIT_UNQUOTED if splits else _PROTECT)
        if node.type != "brace_expression" and node.named_child_count:
            self._analyze_commands(node)
            return UNKNOWN
        text = node_text(node)
        return re.sub(r"(?s)\\(.)", lambda escape: _protect(escape[1]), text) if "\\" in text else text

    def _expand_double_quoted(self, node: Node) -> str:
        source = (node.text or b"").rstrip()
        pieces = []
        position = source.index(b'"') + 1
        for child in node.named_children:
            if child.type in _EXPANSION_TYPES:
                # The child's node may begin at the space before the dollar sign.
                start = source.index(b"$", child.start_byte - node.start_byte)
                pieces += [_unescape_double_quoted(source[position:start]), self._expand_dollar(child)]
                position = child.end_byte - node.start_byte
        text = "".join([*pieces, _unescape_double_quoted(source[position:-1])])
        if not text and source.endswith((b'$@"', b'[@]}"')):  # An empty array gives no word at all.
            return ""
        return _protect(text)

    def _expand_dollar(self, node: Node) -> str:
        """Expand a variable, a command substitution or an arithmetic expression."""
        if node.type == "command_substitution":
            return self._analyze_commands(node).rstrip("\n")
        if node.type == "arithmetic_expansion":
            self._analyze_commands(node)
            return UNKNOWN_NAME
        text = node_text(node).lstrip()
        parameter = re.fullmatch(_PARAMETER, text)
        if parameter is None:
            self._analyze_commands(node)
            return UNKNOWN_NAME if text.startswith("${#") else UNKNOWN  # ${#name} is a length.
        value = self._look_up_variable(parameter["name"], parameter["index"])
        operator = parameter["operator"]
        if not operator:
            return UNKNOWN if value is None else value
        if operator.endswith(("-", "=", "?")):
            # The operand is expanded in every case, because it may hold commands.
            default = "".join(self.expand_value(child) for child in node.named_children[1:])
            if operator.endswith("?"):
                return value or UNKNOWN
            if operator.startswith(":"):
                return value or default
            return default if value is None else value
        self._analyze_commands(node)
        if value is None or not is_known(value) or re.search(r"""[$`'"\\]""", parameter["operand"]):
            return UNKNOWN
        return _apply_pattern_operator(value, operator, parameter["operand"])

    def _look_up_variable(self, name: str, index: str | None) -> str | None:
        """Return the value of a variable, an argument or an array's element. Return None if the name is not set."""
        if name in _NUMERIC_VARIABLES:
            return UNKNOWN_NAME
        if name in ("@", "*"):
            return self._scope.get("@")
        if name.isdigit() and name != "0":
            index = str(int(name) - 1)
            name = "@"
        value = self._scope.get(name)
        if value is None or index in ("@", "*"):
            return value
        elements = value.split(WORD_BREAK)
        position = int(index or 0)
        if position < len(elements):
            return elements[position]
        return "" if is_known(value) else UNKNOWN

    def _expand_tilde(self, word: str) -> str:
        if not word.startswith("~"):
            return word
        prefix, slash, rest = word.partition("/")
        variable = _VARIABLE_BY_TILDE.get(prefix)
        folder = self._scope.get_or_unknown(variable) if variable else os.path.expanduser(prefix)
        return _protect(folder) + slash + rest

    def _expand_glob(self, field: str) -> list[str]:
        """Return the paths that the field matches or, if there are none, the field itself."""
        if self._expands_globs and ("*" in field or "?" in field or "[" in field) and is_known(field):
            import glob

            pattern = field.translate(_RESTORE_FOR_GLOB).replace("[^", "[!")
            if paths := glob.glob(pattern, root_dir=self._scope.folder):
                return sorted(paths)
        return [field.translate(_RESTORE)]


def _protect(quoted_text: str) -> str:
    return quoted_text.translate(_PROTECT) or _QUOTED_EMPTY


def _decode_ansi_c(text: str) -> str:
    """Decode the content of $'...'. The backslash of an unknown escape is kept."""
    escaped = text.encode("latin-1", "backslashreplace")
    return re.sub(rb"\\(?=[^\\'\"abfnrtvxuU0-7])", rb"\\\\", escaped).decode("unicode_escape", "replace")


def _unescape_double_quoted(source: bytes) -> str:
    if b"\\" in source:
        source = re.sub(rb'\\([$`"\\])', rb"\1", source)
    return source.decode(errors="replace")


def _expand_braces(word: str) -> list[str]:
    expanded = []
    pending = [word]
    while pending:
        word = pending.pop()
        braces = re.search(_BRACES, word) if "{" in word else None
        if braces is None:
            expanded.append(word)
            continue
        choices = braces["choices"].split(",") if braces["choices"] else _expand_range(braces["first"], braces["last"])
        pending += [word[: braces.start()] + choice + word[braces.end() :] for choice in reversed(choices)]
        if len(expanded) + len(pending) > MAX_WORDS:
            raise ShellSyntaxError(f"it expands to more than {MAX_WORDS:,} words")
    return expanded


def _expand_range(first: str, last: str) -> list[str]:
    """Return the numbers of {first..last}. A long or descending range gives one unknown name."""
    if not 0 <= int(last) - int(first) <= _MAX_RANGE_SPAN:
        return [UNKNOWN_NAME]
    width = len(first) if first.startswith("0") else 0
    return [str(number).zfill(width) for number in range(int(first), int(last) + 1)]


def _apply_pattern_operator(value: str, operator: str, pattern: str) -> str:
    """Evaluate ${name%pattern}, ${name#pattern} or ${name/old/new}, or the form with a doubled operator."""
    from fnmatch import fnmatchcase

    if operator.startswith("/"):
        old, _, new = pattern.partition("/")
        if re.search(r"^[#%]|[*?\[]|^$", old):  # Only the replacement of literal text is evaluated.
            return UNKNOWN
        return value.replace(old, new) if operator == "//" else value.replace(old, new, 1)
    # The shortest prefix (#) and the longest suffix (%%) are the first matches from the left.
    cuts = range(len(value) + 1)
    for cut in cuts if operator in ("#", "%%") else reversed(cuts):
        if operator.startswith("#") and fnmatchcase(value[:cut], pattern):
            return value[cut:]
        if operator.startswith("%") and fnmatchcase(value[cut:], pattern):
            return value[:cut]
    return value
