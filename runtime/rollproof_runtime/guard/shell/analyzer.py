"""Follows a script as bash would run it, down every branch, and collects what its commands would do."""

import os
from collections.abc import Iterable
from itertools import zip_longest

from tree_sitter import Node

from rollproof_runtime.guard import acts
from rollproof_runtime.guard.shell import builtins, mentions_gate, programs, syntax
from rollproof_runtime.guard.shell.expansion import Expander
from rollproof_runtime.guard.shell.program_call import ProgramCall
from rollproof_runtime.guard.shell.scope import (
    UNKNOWN,
    WORD_BREAK,
    Scope,
    ShellOutcome,
    Stream,
    is_known,
    merge_scopes,
    unknown_stream,
)
from rollproof_runtime.guard.shell.syntax import DOCUMENT, ShellSyntaxError, node_text

MAX_COMMANDS = 50_000
_SEQUENCES = {"program", "do_group", "compound_statement", "else_clause", "variable_assignments"}
_SUBSHELLS = {"subshell", "command_substitution", "process_substitution"}
_SIMPLE = {"command", "declaration_command", "unset_command", "file_redirect"}
_WRITING = {">", ">>", ">|", "&>", "&>>", ">&"}


def analyze_command(command: str, folder: str, environment: dict[str, str], *, with_files: bool) -> list[acts.Act]:
    walk = _Walk(environment, with_files)
    try:
        walk.script(command, Scope(environment, {"PWD": folder, "OLDPWD": UNKNOWN}), unknown_stream)
    except (RecursionError, OverflowError) as error:
        why = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        walk.found.append(acts.Undecided(why, may_be_gated=mentions_gate(command)))
    return walk.found


class _Walk:
    def __init__(self, environment: dict[str, str], with_files: bool) -> None:
        self.environment = environment
        self.with_files = with_files
        self.found: list[acts.Act] = []
        self.exported: set[str] = set()
        self.folders: set[str] = set()
        self.repositories: set[str] = set()
        self.links: dict[str, str] = {}
        self._functions: dict[str, Node] = {}
        self._count = 0

    def script(self, text: str, scope: Scope, stdin: Stream) -> ShellOutcome:
        try:
            return self._node(syntax.parse(text), scope, stdin)
        except ShellSyntaxError as error:
            self.found.append(acts.Undecided(str(error), may_be_gated=mentions_gate(text)))
            return ShellOutcome(scope, scope)

    def program(self, words: list[str], scope: Scope, stdin: Stream) -> ShellOutcome:
        self._count += 1
        if self._count > MAX_COMMANDS:
            raise OverflowError(f"it runs more than {MAX_COMMANDS:,} commands")
        if not words:
            return ShellOutcome(scope, scope)
        run = ProgramCall(self, os.path.basename(words[0]), words[1:], scope, stdin)
        if builtin := builtins.READERS.get(words[0]):
            return builtin(run)
        output = programs.read(run) or unknown_stream
        return ShellOutcome(scope, scope if run.may_fail else None, output)

    def _node(self, node: Node, scope: Scope, stdin: Stream, redirects: tuple[Node, ...] = ()) -> ShellOutcome:
        """The grammar hangs `redirects` on a whole list or pipeline, but they belong to its last command."""
        kind, children = node.type, [child for child in node.named_children if child.type != "comment"]
        if kind == "redirected_statement":
            own = (*(child for child in children if child.type == "file_redirect"), *redirects)
            body = node.child_by_field_name("body")
            return self._node(body, scope, stdin, own) if body else self._simple([], scope, stdin, own)
        if kind in _SIMPLE:
            return self._simple([node] if kind == "file_redirect" else node.children, scope, stdin, redirects)
        if kind == "list":
            return self._list(node, scope, stdin, redirects)
        if kind == "pipeline":
            for child in children:
                stdin = self._node(child, scope, stdin, redirects if child is children[-1] else ()).output
            return ShellOutcome(scope, scope, stdin)
        if kind == "negated_command":
            outcome = self._node(children[0], scope, stdin, redirects)
            return ShellOutcome(outcome.failed, outcome.passed)
        stdin = self._redirected(redirects, scope, stdin)
        if kind in _SEQUENCES:
            return self._sequence(node.children, scope, stdin)
        if kind in _SUBSHELLS:
            return ShellOutcome(scope, scope, self._sequence(node.children, scope, stdin).output)
        if kind == "if_statement":
            return self._choice(node.children, scope, stdin)
        if kind == "variable_assignment":
            assigned = self._assigned(node, scope)
            scope = scope.having(assigned)
            return ShellOutcome(scope, scope if UNKNOWN in "".join(assigned.values()) else None)
        if kind == "function_definition":
            self._functions[node_text(children[0])] = node
        elif kind == "for_statement":
            scope = self._each(node, scope, stdin)
        elif kind in ("while_statement", "c_style_for_statement"):
            after = scope.either(self._sequence(children, scope, stdin).after)
            if after.variables != scope.variables:  # The next time round, what it changed is unknown.
                after = after.either(self._sequence(children, after, stdin).after)
            scope = after
        elif kind == "case_item":
            return self._sequence(node.children, scope, stdin)
        else:  # A case, a test or an expansion: any part of it may run.
            scope = merge_scopes(scope, *(self._node(child, scope, stdin).after for child in children)) or scope
        return ShellOutcome(scope, scope)

    def _sequence(self, nodes: list[Node], scope: Scope, stdin: Stream) -> ShellOutcome:
        outcome, outputs, has_ended = ShellOutcome(scope, None), [], False
        for node, following in zip_longest(nodes, nodes[1:]):
            if node.is_named and node.type != "comment":
                has_ended = has_ended or outcome.after is None
                scope = outcome.after or scope
                outcome = self._node(node, scope, stdin)
                outputs.append(outcome.output)
                if following and following.type == "&":
                    outcome = ShellOutcome(scope, scope)
                elif following and outcome.passed and _stops_on_failure(node, scope):
                    outcome = ShellOutcome(outcome.passed, None)
        passed, failed = (None, None) if has_ended else (outcome.passed, outcome.failed)
        return ShellOutcome(passed, failed, lambda: "".join(output() for output in outputs))

    def _list(self, node: Node, scope: Scope, stdin: Stream, redirects: tuple[Node, ...]) -> ShellOutcome:
        links: list[tuple[bool, Node]] = []
        while node.type == "list":  # It leans left, as deep as it is long.
            parts = [child for child in node.children if child.type != "comment"]
            links.append((parts[1].type == "&&", parts[2]))
            node = parts[0]
        outcome = self._node(node, scope, stdin)
        for on_success, node in reversed(links):
            start, skipped = (outcome.passed, outcome.failed) if on_success else (outcome.failed, outcome.passed)
            last = self._node(node, start or skipped or scope, stdin, redirects if node is links[0][1] else ())
            passed, failed = (last.passed, last.failed) if start else (None, None)
            if on_success:
                outcome = ShellOutcome(passed, merge_scopes(failed, skipped), _joined(outcome.output, last.output))
            else:
                outcome = ShellOutcome(merge_scopes(passed, skipped), failed)
        return outcome

    def _choice(self, nodes: list[Node], scope: Scope, stdin: Stream) -> ShellOutcome:
        kinds = [node.type for node in nodes]
        then = kinds.index("then")
        other = next((n for n, kind in enumerate(kinds) if kind in ("elif_clause", "else_clause")), len(nodes))
        test = self._sequence(nodes[:then], scope, stdin)
        taken = self._sequence(nodes[then:other], test.passed or scope, stdin).after
        left = test.failed
        if other < len(nodes) and kinds[other] == "elif_clause":
            left = self._choice([*nodes[other].children, *nodes[other + 1 :]], left or scope, stdin).after
        elif other < len(nodes):
            left = self._node(nodes[other], left or scope, stdin).after
        after = merge_scopes(test.passed and taken, test.failed and left)
        return ShellOutcome(after, after)

    def _each(self, node: Node, scope: Scope, stdin: Stream) -> Scope:
        name, body = node_text(node.named_children[0]), node.named_children[-1]
        if listed := node.children_by_field_name("value"):
            values = self._expander(scope).words(listed)
        else:
            values = (scope.get("@") or UNKNOWN).split(WORD_BREAK)
        if len(values) > MAX_COMMANDS // 25:
            values = [UNKNOWN]
        ends = [scope] * (not all(map(is_known, values)))  # There may be no round at all, or many.
        for value in values * (1 + len(ends)):
            scope = self._node(body, scope.having({name: value}), stdin).after or scope
            ends.append(scope)  # Any round may be the last.
        return merge_scopes(*ends) or scope

    def _simple(self, nodes: list[Node], scope: Scope, stdin: Stream, redirects: tuple[Node, ...]) -> ShellOutcome:
        redirects = (*(node for node in nodes if node.type == "file_redirect"), *redirects)
        parts = [node for node in nodes if node.type not in ("file_redirect", "variable_assignment", "comment")]
        parts += [node for redirect in redirects for node in _parted(redirect)[2]]
        words = self._expander(scope).words(sorted(parts, key=lambda node: node.start_byte))
        assigned: dict[str, str] = {}
        for node in nodes:
            if node.type == "variable_assignment":
                assigned |= self._assigned(node, scope.having(assigned))
        stdin = self._redirected(redirects, scope, stdin)
        self.exported.update(assigned if words and words[0] not in builtins.DECLARING else ())
        if words and (function := self._functions.pop(words[0], None)):  # Taken out, so that recursion ends.
            outcome = self._call(function, words[1:], scope.having(assigned), stdin)
            self._functions.setdefault(words[0], function)
        else:
            outcome = self.program(words, scope.having(assigned), stdin)
        if assigned and words and words[0] not in (*builtins.DECLARING, "export"):  # They were for it alone.
            after = (outcome.after or scope).having({name: scope.get(name) or UNKNOWN for name in assigned})
            return ShellOutcome(after, after, outcome.output)
        return outcome

    def _call(self, function: Node, words: list[str], scope: Scope, stdin: Stream) -> ShellOutcome:
        _, body, *redirects = (child for child in function.named_children if child.type != "comment")
        outcome = self._node(body, scope.with_arguments(words), stdin, tuple(redirects))
        after = (outcome.after or scope).having({"@": scope.get("@") or UNKNOWN})
        if "local " in node_text(body) or "return" in node_text(body):  # What it set may not last, or not be reached.
            after = after.either(scope)
        return ShellOutcome(after, after, outcome.output)

    def _assigned(self, node: Node, scope: Scope) -> dict[str, str]:
        target, value = node.children[0], node.child_by_field_name("value")
        name, text = node_text(target).partition("[")[0], self._expander(scope).value(value)
        if node.children[1].type == "+=":
            before = scope.get(name) or ""
            text = before + WORD_BREAK * bool(before and value and value.type == "array") + text
        return {name: text if target.type == "variable_name" else UNKNOWN}

    def _redirected(self, redirects: Iterable[Node], scope: Scope, stdin: Stream) -> Stream:
        for redirect in redirects:
            operator, target, _ = _parted(redirect)
            if target and node_text(target[0]).startswith(DOCUMENT):
                stdin = "".join(map(self._expander(scope).value, target)).removeprefix(DOCUMENT).__str__
                continue
            words = self._expander(scope).words(target)
            if operator == "<":
                stdin = programs.content(ProgramCall(self, operator, words, scope, stdin), words)
            elif operator in _WRITING and not (operator == ">&" and "".join(words).rstrip("-").isdigit()):
                ProgramCall(self, "a redirection", words, scope, stdin).writes(*words)
        return stdin

    def _expander(self, scope: Scope) -> Expander:
        return Expander(scope, lambda node: self._node(node, scope, unknown_stream).output(), globs=self.with_files)


def _stops_on_failure(node: Node, scope: Scope) -> bool:
    """`set -e` surely holds only for a plain command at the top."""
    is_plain = scope.get(builtins.STOPS) == builtins.STOPS and node.type == "command"
    return is_plain and node.parent is not None and node.parent.type == "program"


def _parted(redirect: Node) -> tuple[str, list[Node], list[Node]]:
    """Its operator, its target, and the command's further words, which the grammar takes for more targets."""
    operator = next(child.type for child in redirect.children if not child.is_named)
    nodes = redirect.children_by_field_name("destination")
    count = int(bool(nodes) and not operator.endswith("-"))
    while 0 < count < len(nodes) and nodes[count].start_byte == nodes[count - 1].end_byte:
        count += 1
    return operator, nodes[:count], nodes[count:]


def _joined(first: Stream, second: Stream) -> Stream:
    return unknown_stream if unknown_stream in (first, second) else lambda: first() + second()
