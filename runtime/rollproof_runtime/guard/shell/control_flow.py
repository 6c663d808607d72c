"""Follow sequences, `&&` and `||` lists, conditions and loops down every branch, and merge the branches' scopes."""

from itertools import zip_longest
from typing import Protocol

from tree_sitter import Node

from rollproof_runtime.guard.shell import builtins
from rollproof_runtime.guard.shell.scope import Scope, ShellOutcome, Stream, is_known, merge_scopes, unknown_stream
from rollproof_runtime.guard.shell.syntax import drop_comments


class NodeVisitor(Protocol):
    """The function that analyzes one node of the syntax tree."""

    def __call__(self, node: Node, scope: Scope, stdin: Stream, redirects: tuple[Node, ...] = ()) -> ShellOutcome: ...


def follow_sequence(visit: NodeVisitor, nodes: list[Node], scope: Scope, stdin: Stream) -> ShellOutcome:
    """Follow commands that run one after another. Commands after an `exit` are analyzed too."""
    outcome = ShellOutcome(scope, None)
    outputs = []
    has_exited = False
    for node, next_node in zip_longest(nodes, nodes[1:]):
        if not node.is_named or node.type == "comment":
            continue
        if scope_after := outcome.scope_after:
            scope = scope_after
        else:
            has_exited = True
        outcome = visit(node, scope, stdin)
        outputs.append(outcome.output)
        if next_node and next_node.type == "&":  # A background command does not change this shell.
            outcome = ShellOutcome(scope, scope)
        elif next_node and outcome.on_success and _exits_on_failure(node, scope):
            outcome = ShellOutcome(outcome.on_success, None)
    if has_exited:
        outcome = ShellOutcome(None, None)
    return ShellOutcome(outcome.on_success, outcome.on_failure, lambda: "".join(output() for output in outputs))


def follow_list(
    visit: NodeVisitor, node: Node, scope: Scope, stdin: Stream, redirects: tuple[Node, ...]
) -> ShellOutcome:
    """Follow commands that are joined by `&&` and `||`. The redirections belong to the last command."""
    # The tree nests to the left and is as deep as the list is long, so it is flattened without recursion.
    steps: list[tuple[str, Node]] = []
    while node.type == "list":
        node, operator_node, command, *_ = drop_comments(node.children)
        steps.append((operator_node.type, command))
    outcome = visit(node, scope, stdin)
    while steps:
        operator, command = steps.pop()
        if_run = outcome.on_success if operator == "&&" else outcome.on_failure
        if_skipped = outcome.on_failure if operator == "&&" else outcome.on_success
        step = visit(command, if_run or if_skipped or scope, stdin, () if steps else redirects)
        if if_run is None:  # The command cannot run, so it does not affect the scope.
            step = ShellOutcome(None, None, step.output)
        if operator == "&&":
            output = _concatenate(outcome.output, step.output)
            outcome = ShellOutcome(step.on_success, merge_scopes(step.on_failure, if_skipped), output)
        else:
            outcome = ShellOutcome(merge_scopes(step.on_success, if_skipped), step.on_failure)
    return outcome


def follow_if(visit: NodeVisitor, nodes: list[Node], scope: Scope, stdin: Stream) -> Scope | None:
    """Follow both branches of an `if` or `elif`. Return the scope after it, or None if every branch exits."""
    kinds = [node.type for node in nodes]
    then_start = kinds.index("then")
    then_end = next((index for index, kind in enumerate(kinds) if kind in ("elif_clause", "else_clause")), len(nodes))
    condition = follow_sequence(visit, nodes[:then_start], scope, stdin)
    after_then = follow_sequence(visit, nodes[then_start:then_end], condition.on_success or scope, stdin).scope_after
    after_else = condition.on_failure
    if then_end < len(nodes):
        clause, *later_clauses = nodes[then_end:]
        else_scope = condition.on_failure or scope
        if clause.type == "elif_clause":
            after_else = follow_if(visit, [*clause.children, *later_clauses], else_scope, stdin)
        else:
            after_else = visit(clause, else_scope, stdin).scope_after
    return merge_scopes(after_then if condition.on_success else None, after_else if condition.on_failure else None)


def follow_for(visit: NodeVisitor, body: Node, variable: str, values: list[str], scope: Scope, stdin: Stream) -> Scope:
    """Follow a loop's body once for each value, and return the scope after the loop."""
    final_scopes = []
    if not all(map(is_known, values)):  # An unknown value may stand for no iteration, or for many.
        final_scopes.append(scope)
        values = values + values
    for value in values:
        scope = visit(body, scope.with_variables({variable: value}), stdin).scope_after or scope
        final_scopes.append(scope)  # Any iteration may be the last.
    return merge_scopes(*final_scopes) or scope


def follow_while(visit: NodeVisitor, nodes: list[Node], scope: Scope, stdin: Stream) -> Scope:
    """Follow a loop that runs an unknown number of times, and return the scope after the loop."""
    after = scope.merge(follow_sequence(visit, nodes, scope, stdin).scope_after)
    if after.variables != scope.variables:  # In later iterations, the variables that the loop changes are unknown.
        after = after.merge(follow_sequence(visit, nodes, after, stdin).scope_after)
    return after


def _exits_on_failure(node: Node, scope: Scope) -> bool:
    """Return whether `set -e` is sure to apply, which is true only for a simple command at the top level."""
    if not builtins.is_errexit_on(scope) or node.type != "command":
        return False
    return node.parent is not None and node.parent.type == "program"


def _concatenate(first: Stream, second: Stream) -> Stream:
    if unknown_stream in (first, second):
        return unknown_stream
    return lambda: first() + second()
