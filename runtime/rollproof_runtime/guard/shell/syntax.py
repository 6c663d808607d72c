"""tree-sitter-bash's tree for a script, once the script is rid of the forms that its grammar misreads.

Some of those give no error and swallow a command. Each is found in the tree and respelt as bash would read it,
and the script is parsed again. A here-document becomes an input redirection from DOCUMENT and its quoted text.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

DOCUMENT = "/dev/document/"
MAX_BYTES = 2_000_000
MAX_DOCUMENTS = 200
MAX_PIPES = 4000
_ROUNDS = 30
_PARSER = Parser(Language(tree_sitter_bash.language()))
_SUSPECTS = re.compile(
    rb"\\.|\$\$|\$(?![({'\[])(?:[A-Za-z_]\w*|[\d@*#?!-])?|[\n`]|<<<|<>|=[=~]|\[(?=\s)|\{\w+\}(?=[<>])"
    rb"|\btime(?: -p)? +(?=[({]|(?:for|while|if) )|\bfor \w+(?= do\b)",
    re.DOTALL,
)
_OPENING = rb"""(?<!<)<<(?!<)(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^ \t\n;&|<>()'"\\])+)"""
_REST_OF_LINE = rb"""(?s)(?>(?:\\.|\$'(?>(?:\\.|[^'\\])*)'|'[^']*'|"(?>(?:\\.|[^"\\])*)"|[ \t]#[^\n]*|[^\n])*)"""
_BACKTICKS = rb"(?s)`((?>(?:\\.|[^`\\])*))`"
_TEXT = {"word", "string", "string_content", "regex", "expansion", "extglob_pattern"}
_ONE_LINE = {
    "command",
    "declaration_command",
    "file_redirect",
    "redirected_statement",
    "unset_command",
    "variable_assignments",
}

_Edit = tuple[int, int, bytes]


class ShellSyntaxError(Exception):
    """The message completes "Cannot tell what this does: ..."."""


def node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


@lru_cache(maxsize=64)
def parse(script: str) -> Node:
    source = script.encode(errors="replace")
    if len(source) > MAX_BYTES:
        raise ShellSyntaxError(f"the command is longer than {MAX_BYTES:,} bytes")
    # The parser's memory grows with the square of a pipeline's length, if that ends in an error.
    lines = re.split(rb"(?<![|\s\\])[ \t]*\n", source) if source.count(b"|") > MAX_PIPES else ()
    if any(line.count(b"|") > MAX_PIPES for line in lines):
        raise ShellSyntaxError(f"it has more than {MAX_PIPES:,} pipes in a row")
    source += b"\n"
    for _ in range(_ROUNDS):
        source = _without_documents(source)
        root = _PARSER.parse(source).root_node
        pieces, done = [], 0
        for start, end, replacement in dict.fromkeys(_respellings(root, source)) or sorted(_missing_commands(root)):
            if start >= done:
                pieces += [source[done:start], replacement]
                done = end
        if not pieces:
            if root.has_error:
                break
            return root
        source = b"".join([*pieces, source[done:]])
    raise ShellSyntaxError("it does not parse as bash")


def _missing_commands(node: Node) -> Iterator[_Edit]:
    """The grammar wants a command after `A=1 2>file`."""
    children = node.children if node.has_error else []
    for first, second, third in zip(children, children[1:], children[2:], strict=False):
        if (first.type, second.type) == ("variable_assignment", "file_redirect") and third.has_error:
            yield first.end_byte, first.end_byte, b" && :"
    for child in children:
        yield from _missing_commands(child)


def _at(root: Node, position: int) -> tuple[Node, str]:
    """The smallest node there, and the type of its parent."""
    node = root.descendant_for_byte_range(position, position + 1) or root
    parent = node.parent
    return node, parent.type if parent else ""


def _respellings(root: Node, source: bytes) -> Iterator[_Edit]:
    for suspect in _SUSPECTS.finditer(source):
        (start, end), text = suspect.span(), suspect[0]
        if text == b"$$" or (text[0] == ord("\\") and not text[1:].isspace()):
            continue
        node, parent = _at(root, start)
        kind = node.type
        if kind in ("raw_string", "ansi_c_string", "comment"):
            continue
        if text == b"\\\n":  # It would part the word that it joins.
            yield start, end, b""
        elif text[0] == ord("\\"):  # An escaped space is dropped, unless plain text comes before it.
            yield from [(start, end, b"'%s'" % text[1:])] * (kind not in _TEXT)
        elif text == b"\n" and kind == "word" and node.start_byte <= start and parent != "expansion":
            if source[end : end + 1] == b"\\":  # A line that starts with a backslash would join the last.
                yield end, end, b" "
        elif text == b"\n" and kind in _ONE_LINE:  # After some pipelines, the next line is read as arguments.
            before = [child.end_byte for child in node.children if child.end_byte <= start and child.type != "comment"]
            yield from ((last, last, b";") for last in before[-1:])
        elif text == b"$" and kind == "$":  # It stands for itself, or begins $"text".
            is_prefix = source[end : end + 1] == b'"' and parent not in ("string", "simple_expansion")
            yield start, end, b"" if is_prefix else b"\\$"
        elif kind == "$" and parent != "simple_expansion":  # The second variable of $a/$b/c.
            yield start, end, b"${%s}" % text[1:]
        elif text == b"`" and kind in ("`", "$`") and (found := re.compile(_BACKTICKS).match(source, start)):
            yield start, found.end(), b"$( %s\n)" % (re.sub(rb"\\([`$\\])", rb"\1", found[1]).strip() or b":")
        elif text == b"<<<" and kind in ("<<<", "<<", "<"):
            yield start, len(source) - len(source[end:].lstrip(b" \t")), b"< %s''" % DOCUMENT.encode()
        elif text == b"<>" and kind == "<":
            yield start, end, b">>"
        elif text in (b"==", b"=~") and kind == text.decode() and parent in ("command", "ERROR"):
            yield start, end, b"'%s'" % text  # All that follows would be read as a pattern.
        elif text == b"[" and kind == "[" and parent in ("test_command", "ERROR"):
            yield start, end, b"test"
        elif kind == "for":  # `for name do`
            yield end, end, b";"
        elif kind == "word" and (text.startswith(b"{") or (text.startswith(b"time") and parent == "command_name")):
            yield from [(start, end, b"")] * (node.start_byte == start)  # {name}>file, and `time` before a block.


def _without_documents(source: bytes) -> bytes:
    if b"<<" not in source:
        return source
    position = 0
    for _ in range(MAX_DOCUMENTS + 1):
        openings = list(re.compile(_OPENING).finditer(source, position))
        root = _PARSER.parse(source).root_node if openings else None
        opening = next((each for each in openings if root and _is_redirection(root, each.start())), None)
        if opening is None:
            return source
        source, position = _lifted(source, opening), opening.start()
    raise ShellSyntaxError(f"it has more than {MAX_DOCUMENTS} here-documents")


def _is_redirection(root: Node, position: int) -> bool:
    node, parent = _at(root, position)
    return node.type in ("<<", "<<-", "<") and parent != "binary_expression"


def _lifted(source: bytes, opening: re.Match[bytes]) -> bytes:
    word, tabs = opening[2], rb"\t*" if opening[1] else b""
    delimiter = re.escape(re.sub(rb"""['"\\]""", b"", word))
    rest = re.compile(_REST_OF_LINE).match(source, opening.end())
    start = rest.end() + 1 if rest else len(source)
    closing = re.compile(rb"(?m)^%s%s\n" % (tabs, delimiter)).search(source, start)
    closing = closing or re.compile(rb"(?m)^%s%s(?=\))|\Z" % (tabs, delimiter)).search(source, start)
    end, after = closing.span() if closing else (start, start)
    body = re.sub(rb"(?m)^\t+", b"", source[start:end]) if tabs else source[start:end]
    quoted = b"'%s'" % body.replace(b"'", b"'\"'\"'") if re.search(rb"""['"\\]""", word) else _expanding(body)
    redirection = b"< %s%s" % (DOCUMENT.encode(), quoted)
    return source[: opening.start()] + redirection + source[opening.end() : start] + source[after:]


def _expanding(body: bytes) -> bytes:
    """As a string in double quotes. In a document a quote is plain text, except inside a substitution."""
    pieces, done = [], 0
    special = re.compile(rb'(?s)\\[^"]|[\\"]|\$[({]|%s' % _BACKTICKS.removeprefix(b"(?s)"))
    while found := special.search(body, done):
        end = _end_of_substitution(body, found) if found[0].startswith(b"$") else found.end()
        pieces += [body[done : found.start()], b"\\" * (found[0] in (b'"', b"\\")), body[found.start() : end]]
        done = end
    return b'"%s"' % b"".join([*pieces, body[done:]])


def _end_of_substitution(body: bytes, opening: re.Match[bytes]) -> int:
    end = opening.end()
    for _ in range(_ROUNDS):
        if not (end := body.find(b")" if opening[0] == b"$(" else b"}", end) + 1):
            break
        if not _PARSER.parse(b': "%s"' % body[opening.start() : end]).root_node.has_error:
            return end
    raise ShellSyntaxError("a substitution in a here-document does not parse")
