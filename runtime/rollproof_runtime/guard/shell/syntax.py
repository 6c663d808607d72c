"""Parse a script with tree-sitter-bash, after rewriting the forms that its grammar misreads.

Some of those forms give no parse error and hide a command. Each form is found in the tree and replaced with an
equivalent that the grammar reads as bash does, and the script is parsed again. A here-document becomes an input
redirection whose target is HEREDOC_PREFIX followed by the document's quoted text.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

HEREDOC_PREFIX = "/dev/document/"
MAX_BYTES = 2_000_000
MAX_HEREDOCS = 200
MAX_PIPES = 4000
_MAX_PARSE_ATTEMPTS = 30
_PARSER = Parser(Language(tree_sitter_bash.language()))
# Text that the grammar may misread, depending on where it appears.
_SUSPECT_TEXT = re.compile(
    rb"\\.|\$\$|\$(?![({'\[])(?:[A-Za-z_]\w*|[\d@*#?!-])?|[\n`]|<<<|<>|=[=~]|\[(?=\s)|\{\w+\}(?=[<>])"
    rb"|\btime(?: -p)? +(?=[({]|(?:for|while|if) )|\bfor \w+(?= do\b)",
    re.DOTALL,
)
# Most scripts need none of these three patterns, so they are compiled on first use.
_HEREDOC_OPENING = rb"""(?<!<)<<(?!<)(?P<dash>-?)[ \t]*(?P<word>(?:'[^'\n]*'|"[^"\n]*"|\\.|[^ \t\n;&|<>()'"\\])+)"""
_REST_OF_LINE = rb"""(?s)(?>(?:\\.|\$'(?>(?:\\.|[^'\\])*)'|'[^']*'|"(?>(?:\\.|[^"\\])*)"|[ \t]#[^\n]*|[^\n])*)"""
_BACKTICKS = rb"(?s)`(?P<command>(?>(?:\\.|[^`\\])*))`"
_TEXT_TYPES = {"word", "string", "string_content", "regex", "expansion", "extglob_pattern"}
_SINGLE_LINE_TYPES = {
    "command",
    "declaration_command",
    "file_redirect",
    "redirected_statement",
    "unset_command",
    "variable_assignments",
}


class ShellSyntaxError(Exception):
    """A script cannot be parsed or expanded. The message completes "The guard cannot tell what this does: ..."."""


class _Edit(NamedTuple):
    """The replacement of a range of bytes in the source."""

    start: int
    end: int
    replacement: bytes


def node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def drop_comments(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if node.type != "comment"]


@lru_cache(maxsize=64)
def parse_script(script: str) -> Node:
    """Return the root of the script's syntax tree. Raise ShellSyntaxError if the script is invalid or too large."""
    source = script.encode(errors="replace")
    _check_size(source)
    source += b"\n"
    for _ in range(_MAX_PARSE_ATTEMPTS):
        source = _rewrite_heredocs(source)
        root = _PARSER.parse(source).root_node
        edits = list(dict.fromkeys(_fix_misread_forms(root, source))) or sorted(_fix_missing_commands(root))
        if not edits:
            if root.has_error:
                break
            return root
        source = _apply_edits(source, edits)
    raise ShellSyntaxError("it does not parse as bash")


def _check_size(source: bytes) -> None:
    if len(source) > MAX_BYTES:
        raise ShellSyntaxError(f"the command is longer than {MAX_BYTES:,} bytes")
    # If a pipeline ends in a syntax error, the parser's memory grows with the square of the pipeline's length.
    if source.count(b"|") > MAX_PIPES:
        lines = re.split(rb"(?<![|\s\\])[ \t]*\n", source)
        if any(line.count(b"|") > MAX_PIPES for line in lines):
            raise ShellSyntaxError(f"it has more than {MAX_PIPES:,} pipes in a row")


def _apply_edits(source: bytes, edits: list[_Edit]) -> bytes:
    """Apply the edits in order. Skip an edit that overlaps an earlier edit."""
    pieces = []
    position = 0
    for edit in edits:
        if edit.start >= position:
            pieces += [source[position : edit.start], edit.replacement]
            position = edit.end
    return b"".join([*pieces, source[position:]])


def _fix_missing_commands(node: Node) -> Iterator[_Edit]:
    """Yield edits that add the command that the grammar expects in `A=1 2>file`."""
    if not node.has_error:
        return
    children = node.children
    for first, second, third in zip(children, children[1:], children[2:], strict=False):
        if first.type == "variable_assignment" and second.type == "file_redirect" and third.has_error:
            yield _Edit(first.end_byte, first.end_byte, b" && :")
    for child in children:
        yield from _fix_missing_commands(child)


def _find_node_at(root: Node, position: int) -> Node:
    """Return the smallest node that covers a byte."""
    return root.descendant_for_byte_range(position, position + 1) or root


def _get_parent_type(node: Node) -> str:
    parent = node.parent
    return parent.type if parent else ""


def _fix_misread_forms(root: Node, source: bytes) -> Iterator[_Edit]:
    for suspect in _SUSPECT_TEXT.finditer(source):
        text = suspect[0]
        if text == b"$$" or (text.startswith(b"\\") and not text[1:].isspace()):
            continue  # The pattern matches these only to step over them.
        node = _find_node_at(root, suspect.start())
        if node.type in ("raw_string", "ansi_c_string", "comment"):
            continue
        edit = _fix_newline(node, source, suspect.start()) if text == b"\n" else _fix_token(node, source, suspect)
        if edit is not None:
            yield edit


def _fix_newline(node: Node, source: bytes, position: int) -> _Edit | None:
    """Return the edit for a newline that the grammar does not treat as the end of a command."""
    if node.type == "word" and node.start_byte <= position and _get_parent_type(node) != "expansion":
        next_line = position + 1
        if source.startswith(b"\\", next_line):  # The grammar joins such a line to the line before it.
            return _Edit(next_line, next_line, b" ")
    elif node.type in _SINGLE_LINE_TYPES:  # After some pipelines, the grammar reads the next line as arguments.
        ends = [child.end_byte for child in drop_comments(node.children) if child.end_byte <= position]
        if ends:
            return _Edit(ends[-1], ends[-1], b";")
    return None


def _fix_token(node: Node, source: bytes, suspect: re.Match[bytes]) -> _Edit | None:
    """Return the edit for suspect text other than a newline, or None if the grammar has read it correctly."""
    start, end = suspect.span()
    text = suspect[0]
    kind = node.type
    parent = _get_parent_type(node)
    if text == b"\\\n":  # The grammar splits a word at a line continuation.
        return _Edit(start, end, b"")
    if text.startswith(b"\\"):  # The grammar drops an escaped space, unless plain text comes before it.
        return None if kind in _TEXT_TYPES else _Edit(start, end, b"'%s'" % text[1:])
    if text == b"$" and kind == "$":  # This is a literal dollar sign, or the start of $"text".
        starts_string = source.startswith(b'"', end) and parent not in ("string", "simple_expansion")
        return _Edit(start, end, b"" if starts_string else b"\\$")
    if kind == "$" and parent != "simple_expansion":  # The grammar misses the second variable in $a/$b/c.
        return _Edit(start, end, b"${%s}" % text[1:])
    if text == b"`" and kind in ("`", "$`"):
        return _rewrite_backticks(source, start)
    if text == b"<<<" and kind in ("<<<", "<<", "<"):  # A here-string is rewritten like a here-document.
        word_start = len(source) - len(source[end:].lstrip(b" \t"))
        return _Edit(start, word_start, b"< %s''" % HEREDOC_PREFIX.encode())
    if text == b"<>" and kind == "<":
        return _Edit(start, end, b">>")
    if text in (b"==", b"=~") and kind == text.decode() and parent in ("command", "ERROR"):
        return _Edit(start, end, b"'%s'" % text)  # The grammar would read everything after it as a pattern.
    if text == b"[" and kind == "[" and parent in ("test_command", "ERROR"):
        return _Edit(start, end, b"test")
    if kind == "for":  # The grammar needs a semicolon in `for name do`.
        return _Edit(end, end, b";")
    is_named_descriptor = text.startswith(b"{")  # As in {name}>file.
    is_time_before_block = text.startswith(b"time") and parent == "command_name"
    if kind == "word" and node.start_byte == start and (is_named_descriptor or is_time_before_block):
        return _Edit(start, end, b"")
    return None


def _rewrite_backticks(source: bytes, start: int) -> _Edit | None:
    """Return the edit that turns a substitution in backticks into the $(...) form."""
    match = re.compile(_BACKTICKS).match(source, start)
    if match is None:
        return None
    command = re.sub(rb"\\([`$\\])", rb"\1", match["command"]).strip() or b":"
    return _Edit(start, match.end(), b"$( %s\n)" % command)


def _rewrite_heredocs(source: bytes) -> bytes:
    if b"<<" not in source:
        return source
    position = 0
    for _ in range(MAX_HEREDOCS + 1):
        opening = _find_heredoc_opening(source, position)
        if opening is None:
            return source
        source = _rewrite_heredoc(source, opening)
        position = opening.start()
    raise ShellSyntaxError(f"it has more than {MAX_HEREDOCS} here-documents")


def _find_heredoc_opening(source: bytes, position: int) -> re.Match[bytes] | None:
    """Return the next `<<WORD` that is a redirection, and not quoted text or a bit shift."""
    candidates = list(re.compile(_HEREDOC_OPENING).finditer(source, position))
    if not candidates:
        return None
    root = _PARSER.parse(source).root_node
    for candidate in candidates:
        node = _find_node_at(root, candidate.start())
        if node.type in ("<<", "<<-", "<") and _get_parent_type(node) != "binary_expression":
            return candidate
    return None


def _rewrite_heredoc(source: bytes, opening: re.Match[bytes]) -> bytes:
    """Move a here-document's body into a redirection at the place of its opening."""
    strips_tabs = bool(opening["dash"])
    delimiter = re.sub(rb"""['"\\]""", b"", opening["word"])
    closing_pattern = (rb"(?m)^\t*" if strips_tabs else rb"(?m)^") + re.escape(delimiter)
    rest_of_line = re.compile(_REST_OF_LINE).match(source, opening.end())
    body_start = rest_of_line.end() + 1 if rest_of_line else len(source)
    closing = re.compile(closing_pattern + rb"\n").search(source, body_start)
    if closing is None:  # Bash also ends the document at `WORD)` in a substitution, or at the end of the script.
        closing = re.compile(closing_pattern + rb"(?=\))|\Z").search(source, body_start)
    body_end, closing_end = closing.span() if closing else (body_start, body_start)
    body = source[body_start:body_end]
    if strips_tabs:
        body = re.sub(rb"(?m)^\t+", b"", body)
    is_literal = delimiter != opening["word"]  # A quoted delimiter turns expansion off.
    quoted_body = b"'%s'" % body.replace(b"'", b"'\"'\"'") if is_literal else _double_quote_body(body)
    redirection = b"< %s%s" % (HEREDOC_PREFIX.encode(), quoted_body)
    return source[: opening.start()] + redirection + source[opening.end() : body_start] + source[closing_end:]


def _double_quote_body(body: bytes) -> bytes:
    """Return a here-document's body in double quotes. A quote in the body is plain text, except in a substitution."""
    special = re.compile(rb'(?s)\\[^"]|[\\"]|\$[({]|%s' % _BACKTICKS.removeprefix(b"(?s)"))
    pieces = []
    position = 0
    while match := special.search(body, position):
        end = _find_substitution_end(body, match) if match[0].startswith(b"$") else match.end()
        pieces.append(body[position : match.start()])
        if match[0] in (b'"', b"\\"):
            pieces.append(b"\\")
        pieces.append(body[match.start() : end])
        position = end
    return b'"%s"' % b"".join([*pieces, body[position:]])


def _find_substitution_end(body: bytes, opening: re.Match[bytes]) -> int:
    """Return the position after the first closing bracket at which the substitution parses."""
    bracket = b")" if opening[0] == b"$(" else b"}"
    end = opening.end()
    for _ in range(_MAX_PARSE_ATTEMPTS):
        bracket_position = body.find(bracket, end)
        if bracket_position < 0:
            break
        end = bracket_position + 1
        if not _PARSER.parse(b': "%s"' % body[opening.start() : end]).root_node.has_error:
            return end
    raise ShellSyntaxError("a substitution in a here-document does not parse")
