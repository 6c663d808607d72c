"""From syntax to a command's words: quotes, variables, braces, tildes, splitting and globs, in bash's order."""

import os
import re
from collections.abc import Callable, Iterable

from tree_sitter import Node

from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, WORD_BREAK, Scope, is_known
from rollproof_runtime.guard.shell.syntax import ShellSyntaxError, node_text

MAX_WORDS = 100_000
# While a word is expanded, each quoted character that would be special is swapped for a private one.
_QUOTED = {ord(character): 0xF0000 + ord(character) for character in "*?[{},~"}
_EMPTY = "\U000f0103"
_PLAIN = {hidden: chr(plain) for plain, hidden in _QUOTED.items()} | {ord(_EMPTY): ""}
_AS_PATTERN = _PLAIN | {_QUOTED[ord(character)]: f"[{character}]" for character in "*?["}
_FROM_VARIABLE = {ord(each): chr(_QUOTED[ord(each)]) for each in "{},~"} | dict.fromkeys(b" \t\n", WORD_BREAK)
_EXPANSIONS = {"simple_expansion", "expansion", "command_substitution", "arithmetic_expansion"}
_NUMBERS = {"$", "!", "?", "#", "RANDOM", "BASHPID", "PPID", "SECONDS", "UID", "EUID", "EPOCHSECONDS"}


class Expander:
    def __init__(self, scope: Scope, substitute: Callable[[Node], str], *, globs: bool) -> None:
        """`substitute` reads the commands under a node, and returns their output."""
        self._scope = scope
        self._substitute = substitute
        self._globs = globs

    def words(self, nodes: Iterable[Node]) -> list[str]:
        raw: list[str] = []
        end = -1
        for node in nodes:  # The grammar parts some words, so those that touch are joined.
            raw.append((raw.pop() if node.start_byte == end else "") + self._raw(node))
            end = node.end_byte
        fields = (
            field for word in raw for each in _braces(word) for field in self._home(each).split(WORD_BREAK) if field
        )
        return [word for field in fields for word in self._matches(field)]

    def value(self, node: Node | None) -> str:
        """Of an assignment or a here-string, which is neither split nor globbed."""
        if node is not None and node.type == "array":
            return WORD_BREAK.join(self.words(each for each in node.named_children if each.type != "comment"))
        return self._home(self._raw(node, splits=False)).translate(_PLAIN) if node else ""

    def _raw(self, node: Node, *, splits: bool = True) -> str:
        match node.type:
            case "concatenation" | "command_name" | "translated_string" | "variable_assignment":
                return "".join(self._raw(child, splits=splits) for child in node.children)
            case "raw_string":
                return _quoted(node_text(node)[1:-1])
            case "ansi_c_string":
                escaped = node_text(node)[2:-1].encode("latin-1", "backslashreplace")
                return _quoted(
                    re.sub(rb"\\(?=[^\\'\"abfnrtvxuU0-7])", rb"\\\\", escaped).decode("unicode_escape", "replace")
                )
            case "string":
                return self._string(node)
            case "process_substitution":
                self._substitute(node)
                return "/dev/fd/63"
            case kind if kind in _EXPANSIONS:
                return self._expanded(node).translate(_FROM_VARIABLE if splits else _QUOTED)
        if node.type != "brace_expression" and node.named_child_count:
            self._substitute(node)
            return UNKNOWN
        text = node_text(node)
        return re.sub(r"(?s)\\(.)", lambda found: _quoted(found[1]), text) if "\\" in text else text

    def _string(self, node: Node) -> str:
        source = (node.text or b"").rstrip()
        pieces, done = [], source.index(b'"') + 1
        for child in node.named_children:
            if child.type in _EXPANSIONS:  # Its node may begin at the space before it.
                start = source.index(b"$", child.start_byte - node.start_byte)
                pieces += [_unescaped(source[done:start]), self._expanded(child)]
                done = child.end_byte - node.start_byte
        text = "".join([*pieces, _unescaped(source[done:-1])])
        return _quoted(text) if text or not source.endswith((b'$@"', b'[@]}"')) else ""

    def _expanded(self, node: Node) -> str:
        if node.type == "command_substitution":
            return self._substitute(node).rstrip("\n")
        text = node_text(node).lstrip()
        found = re.fullmatch(
            r"(?s)\$\{?(\w+|[@*$!?#])(?:\[([@*]|\d+)\])?(?:(:?[-=?]|%%?|##?|//?)(.*))?(?:\}|(?<!\}))", text
        )
        if node.type == "arithmetic_expansion" or not found:
            self._substitute(node)
            return UNKNOWN_NAME if node.type == "arithmetic_expansion" or text.startswith("${#") else UNKNOWN
        value, operator = self._variable(found[1], found[2]), found[3]
        if not operator:
            return UNKNOWN if value is None else value
        if operator[-1] in "-=?":
            default = "".join(self.value(child) for child in node.named_children[1:])
            if operator[-1] == "?":
                return value or UNKNOWN
            return default if value is None or (not value and operator[0] == ":") else value
        self._substitute(node)
        if value is None or not is_known(value) or re.search(r"""[$`'"\\]""", found[4]):
            return UNKNOWN
        return _edited(value, operator, found[4])

    def _variable(self, name: str, index: str | None) -> str | None:
        if name in _NUMBERS:
            return UNKNOWN_NAME
        if name.isdigit() and name != "0":
            name, index = "@", str(int(name) - 1)
        elif name in "@*":
            name, index = "@", "@"
        value = self._scope.get(name)
        if value is None or index in ("@", "*"):
            return value
        elements, position = value.split(WORD_BREAK), int(index or 0)
        return elements[position] if position < len(elements) else "" if is_known(value) else UNKNOWN

    def _home(self, word: str) -> str:
        if not word.startswith("~"):
            return word
        name, slash, rest = word.partition("/")
        variable = {"~": "HOME", "~+": "PWD", "~-": "OLDPWD"}.get(name)
        return _quoted((self._scope.get(variable) or UNKNOWN) if variable else os.path.expanduser(name)) + slash + rest

    def _matches(self, field: str) -> list[str]:
        if self._globs and ("*" in field or "?" in field or "[" in field) and is_known(field):
            import glob

            if found := glob.glob(field.translate(_AS_PATTERN).replace("[^", "[!"), root_dir=self._scope.folder):
                return sorted(found)
        return [field.translate(_PLAIN)]


def _quoted(text: str) -> str:
    return text.translate(_QUOTED) or _EMPTY


def _unescaped(source: bytes) -> str:
    return (re.sub(rb'\\([$`"\\])', rb"\1", source) if b"\\" in source else source).decode(errors="replace")


def _braces(word: str) -> list[str]:
    done, waiting = [], [word]
    while waiting:
        word = waiting.pop()
        found = "{" in word and re.search(r"\{(?:([^{},]*+,[^{}]*+)|(-?\d+)\.\.(-?\d+))\}", word)
        if not found:
            done.append(word)
            continue
        choices = found[1].split(",") if found[1] else _numbers(found[2], found[3])
        waiting += [word[: found.start()] + choice + word[found.end() :] for choice in reversed(choices)]
        if len(done) + len(waiting) > MAX_WORDS:
            raise ShellSyntaxError(f"it expands to more than {MAX_WORDS:,} words")
    return done


def _numbers(first: str, last: str) -> list[str]:
    if not 0 <= int(last) - int(first) <= 100:
        return [UNKNOWN_NAME]
    return [str(number).zfill(len(first) * first.startswith("0")) for number in range(int(first), int(last) + 1)]


def _edited(value: str, operator: str, pattern: str) -> str:
    """${name%pattern}, ${name#pattern} and ${name/old/new}."""
    from fnmatch import fnmatchcase

    if operator[0] == "/":
        old, _, new = pattern.partition("/")
        return UNKNOWN if re.search(r"^[#%]|[*?\[]|^$", old) else value.replace(old, new, 1 if operator == "/" else -1)
    cuts = range(len(value) + 1)
    for cut in cuts if operator in ("#", "%%") else reversed(cuts):
        kept, dropped = (value[cut:], value[:cut]) if operator[0] == "#" else (value[:cut], value[cut:])
        if fnmatchcase(dropped, pattern):
            return kept
    return value
