"""Walk a script as bash would run it, down every branch, and collect what its commands would do."""

import os
from collections.abc import Iterable

from tree_sitter import Node

from rollproof_runtime.guard.acts import Act, Undecided
from rollproof_runtime.guard.shell import builtins, control_flow, mentions_gate, programs, syntax
from rollproof_runtime.guard.shell.expansion import Expander
from rollproof_runtime.guard.shell.program_call import ProgramCall
from rollproof_runtime.guard.shell.scope import (
    UNKNOWN,
    WORD_BREAK,
    Scope,
    ScriptLimitError,
    ShellOutcome,
    Stream,
    merge_scopes,
    unknown_stream,
)
from rollproof_runtime.guard.shell.syntax import HEREDOC_PREFIX, ShellSyntaxError, drop_comments, node_text

MAX_COMMANDS = 50_000
_MAX_LOOP_VALUES = MAX_COMMANDS // 25
_SEQUENCE_TYPES = {"program", "do_group", "compound_statement", "else_clause", "variable_assignments", "case_item"}
_SUBSHELL_TYPES = {"subshell", "command_substitution", "process_substitution"}
_SIMPLE_COMMAND_TYPES = {"command", "declaration_command", "unset_command"}
_WRITING_OPERATORS = {">", ">>", ">|", "&>", "&>>", ">&"}


def analyze_command(command: str, folder: str, environment: dict[str, str], *, checks_files: bool) -> list[Act]:
    """Return what a shell command would do. `checks_files` says whether a file rule applies to the caller."""
    walker = _ScriptWalker(environment, checks_files)
    try:
        walker.analyze_script(command, Scope(environment, {"PWD": folder, "OLDPWD": UNKNOWN}), unknown_stream)
    except RecursionError:
        walker.acts.append(Undecided("it is nested too deeply", may_be_gated=mentions_gate(command)))
    except ScriptLimitError as error:
        walker.acts.append(Undecided(str(error), may_be_gated=mentions_gate(command)))
    return walker.acts


class _Redirection:
    """The parts of a redirection's node."""

    def __init__(self, node: Node) -> None:
        self.operator = next(child.type for child in node.children if not child.is_named)
        nodes = node.children_by_field_name("destination")
        count = 0
        if nodes and not self.operator.endswith("-"):  # An operator such as >&- has no target.
            count = 1
            while count < len(nodes) and nodes[count].start_byte == nodes[count - 1].end_byte:
                count += 1
        self.target = nodes[:count]
        self.trailing_arguments = nodes[count:]
        """The command's arguments after the target, which the grammar mistakes for more targets."""


class _ScriptWalker:
    """The SimulatedShell that walks the syntax tree."""

    def __init__(self, environment: dict[str, str], checks_files: bool) -> None:
        self.environment = environment
        self.checks_files = checks_files
        self.acts: list[Act] = []
        self.exported: set[str] = set()
        self.new_folders: set[str] = set()
        self.new_repositories: set[str] = set()
        self.new_links: dict[str, str] = {}
        self._functions: dict[str, Node] = {}
        self._command_count = 0

    def analyze_script(self, script: str, scope: Scope, stdin: Stream) -> ShellOutcome:
        try:
            return self._visit(syntax.parse_script(script), scope, stdin)
        except ShellSyntaxError as error:
            self.acts.append(Undecided(str(error), may_be_gated=mentions_gate(script)))
            return ShellOutcome(scope, scope)

    def analyze_program(self, argv: list[str], scope: Scope, stdin: Stream) -> ShellOutcome:
        self._command_count += 1
        if self._command_count > MAX_COMMANDS:
            raise ScriptLimitError(f"it runs more than {MAX_COMMANDS:,} commands")
        if not argv:
            return ShellOutcome(scope, scope)
        call = ProgramCall(self, os.path.basename(argv[0]), argv[1:], scope, stdin)
        if handle_builtin := builtins.HANDLERS.get(argv[0]):
            return handle_builtin(call)
        output = programs.handle_call(call) or unknown_stream
        return ShellOutcome(scope, scope if call.may_fail else None, output)

    def _visit(self, node: Node, scope: Scope, stdin: Stream, redirects: tuple[Node, ...] = ()) -> ShellOutcome:
        """Analyze one node, with the redirections that apply to it.

        The grammar attaches redirections to a whole list or pipeline, but they belong to the last command.
        """
        kind = node.type
        if kind in _SIMPLE_COMMAND_TYPES:
            return self._visit_simple_command(node.children, scope, stdin, redirects)
        if kind == "file_redirect":
            return self._visit_simple_command([node], scope, stdin, redirects)
        if kind == "list":
            return control_flow.follow_list(self._visit, node, scope, stdin, redirects)
        children = drop_comments(node.named_children)
        if kind == "redirected_statement":
            redirects = (*(child for child in children if child.type == "file_redirect"), *redirects)
            if body := node.child_by_field_name("body"):
                return self._visit(body, scope, stdin, redirects)
            return self._visit_simple_command([], scope, stdin, redirects)
        if kind == "pipeline":
            for child in children:
                stdin = self._visit(child, scope, stdin, redirects if child is children[-1] else ()).output
            return ShellOutcome(scope, scope, stdin)
        if kind == "negated_command":
            outcome = self._visit(children[0], scope, stdin, redirects)
            return ShellOutcome(on_success=outcome.on_failure, on_failure=outcome.on_success)

        stdin = self._apply_redirects(redirects, scope, stdin)
        if kind in _SEQUENCE_TYPES:
            return control_flow.follow_sequence(self._visit, node.children, scope, stdin)
        if kind in _SUBSHELL_TYPES:
            output = control_flow.follow_sequence(self._visit, node.children, scope, stdin).output
            return ShellOutcome(scope, scope, output)
        if kind == "if_statement":
            scope_after = control_flow.follow_if(self._visit, node.children, scope, stdin)
            return ShellOutcome(scope_after, scope_after)
        if kind == "variable_assignment":
            assigned = self._evaluate_assignment(node, scope)
            scope = scope.with_variables(assigned)
            may_fail = UNKNOWN in "".join(assigned.values())
            return ShellOutcome(scope, scope if may_fail else None)
        if kind == "function_definition":
            self._functions[node_text(children[0])] = node
        elif kind == "for_statement":
            scope = self._visit_for_loop(node, scope, stdin)
        elif kind in ("while_statement", "c_style_for_statement"):
            scope = control_flow.follow_while(self._visit, children, scope, stdin)
        else:  # This is a `case`, a test or an expansion, and any part of it may run.
            branch_scopes = [self._visit(child, scope, stdin).scope_after for child in children]
            scope = merge_scopes(scope, *branch_scopes) or scope
        return ShellOutcome(scope, scope)

    def _visit_for_loop(self, node: Node, scope: Scope, stdin: Stream) -> Scope:
        variable = node_text(node.named_children[0])
        body = node.named_children[-1]
        if value_nodes := node.children_by_field_name("value"):
            values = self._make_expander(scope).expand_words(value_nodes)
        else:
            values = scope.get_or_unknown("@").split(WORD_BREAK)
        if len(values) > _MAX_LOOP_VALUES:
            values = [UNKNOWN]
        return control_flow.follow_for(self._visit, body, variable, values, scope, stdin)

    def _visit_simple_command(
        self, nodes: list[Node], scope: Scope, stdin: Stream, redirects: tuple[Node, ...]
    ) -> ShellOutcome:
        redirects = (*(node for node in nodes if node.type == "file_redirect"), *redirects)
        word_nodes = [node for node in nodes if node.type not in ("file_redirect", "variable_assignment", "comment")]
        for redirect in redirects:
            word_nodes += _Redirection(redirect).trailing_arguments
        argv = self._make_expander(scope).expand_words(sorted(word_nodes, key=lambda node: node.start_byte))
        assigned: dict[str, str] = {}
        for node in nodes:
            if node.type == "variable_assignment":
                assigned |= self._evaluate_assignment(node, scope.with_variables(assigned))
        stdin = self._apply_redirects(redirects, scope, stdin)
        exports_assignments = bool(argv) and argv[0] not in builtins.DECLARING_COMMANDS
        if exports_assignments:
            self.exported.update(assigned)
        if argv and argv[0] in self._functions:
            outcome = self._call_function(argv[0], argv[1:], scope.with_variables(assigned), stdin)
        else:
            outcome = self.analyze_program(argv, scope.with_variables(assigned), stdin)
        if assigned and exports_assignments and argv[0] != "export":  # The assignments were for this command alone.
            previous_values = {name: scope.get_or_unknown(name) for name in assigned}
            scope_after = (outcome.scope_after or scope).with_variables(previous_values)
            return ShellOutcome(scope_after, scope_after, outcome.output)
        return outcome

    def _call_function(self, name: str, args: list[str], scope: Scope, stdin: Stream) -> ShellOutcome:
        function = self._functions.pop(name)  # The function is undefined while it runs, so that recursion ends.
        _, body, *redirects = drop_comments(function.named_children)
        outcome = self._visit(body, scope.with_arguments(args), stdin, tuple(redirects))
        self._functions.setdefault(name, function)
        scope_after = (outcome.scope_after or scope).with_variables({"@": scope.get_or_unknown("@")})
        if "local " in node_text(body) or "return" in node_text(body):  # An assignment may be local, or be skipped.
            scope_after = scope_after.merge(scope)
        return ShellOutcome(scope_after, scope_after, outcome.output)

    def _evaluate_assignment(self, node: Node, scope: Scope) -> dict[str, str]:
        """Return the assigned variable with its new value. An assignment to one element makes an array unknown."""
        target, operator = node.children[:2]
        name, _, _ = node_text(target).partition("[")
        value_node = node.child_by_field_name("value")
        value = self._make_expander(scope).expand_value(value_node)
        if operator.type == "+=" and (old_value := scope.get(name)):
            appends_elements = value_node is not None and value_node.type == "array"
            value = old_value + WORD_BREAK + value if appends_elements else old_value + value
        return {name: value if target.type == "variable_name" else UNKNOWN}

    def _apply_redirects(self, redirects: Iterable[Node], scope: Scope, stdin: Stream) -> Stream:
        """Record the writes of output redirections, and return the command's input after input redirections."""
        for redirection in map(_Redirection, redirects):
            if redirection.target and node_text(redirection.target[0]).startswith(HEREDOC_PREFIX):
                stdin = self._expand_heredoc(redirection.target, scope)
                continue
            names = self._make_expander(scope).expand_words(redirection.target)
            duplicates_descriptor = redirection.operator == ">&" and "".join(names).rstrip("-").isdigit()
            if redirection.operator == "<":
                stdin = programs.stream_files(names, stdin)
            elif redirection.operator in _WRITING_OPERATORS and not duplicates_descriptor:
                ProgramCall(self, "a redirection", names, scope, stdin).record_writes(*names)
        return stdin

    def _expand_heredoc(self, nodes: list[Node], scope: Scope) -> Stream:
        """Return a here-document's text. It is expanded even if nothing reads it, because it may hold commands."""
        text = "".join(map(self._make_expander(scope).expand_value, nodes)).removeprefix(HEREDOC_PREFIX)
        return lambda: text

    def _make_expander(self, scope: Scope) -> Expander:
        def analyze_commands(node: Node) -> str:
            return self._visit(node, scope, unknown_stream).output()

        return Expander(scope, analyze_commands, expands_globs=self.checks_files)
