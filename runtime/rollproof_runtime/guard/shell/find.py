"""The handler for find."""

import os
import re
from functools import partial
from itertools import pairwise, takewhile

from rollproof_runtime.guard import debug
from rollproof_runtime.guard.acts import Replace
from rollproof_runtime.guard.shell.program_call import ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, Stream
from rollproof_runtime.guard.shell.wrappers import MAX_ITEMS, analyze_for_items

_TIMEOUT_SECONDS = 3
_EXEC_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
# The actions that print, with the number of arguments that each takes. Those that start with -f print to a file.
_OUTPUT_ACTIONS = {
    "-print": 0,
    "-print0": 0,
    "-ls": 0,
    "-printf": 1,
    "-fprint": 1,
    "-fprint0": 1,
    "-fls": 1,
    "-fprintf": 2,
}
_ACTIONS = (*_EXEC_ACTIONS, *_OUTPUT_ACTIONS, "-delete")
_HARMLESS_WORDS = """-a -and -o -or -not -true -false -prune -quit -print0 -depth -maxdepth -mindepth -xdev -mount
    -follow -name -iname -path -ipath -wholename -iwholename -regex -iregex -regextype -lname -type -xtype -empty -size
    -perm -executable -readable -writable -user -group -uid -gid -links -inum -samefile -newer -newermt -daystart
    -mtime -mmin -ctime -cmin -atime -amin"""


class _FindCommand:
    """The parsed arguments of find."""

    def __init__(self, args: list[str]) -> None:
        self.link_flags = list(takewhile(lambda word: word in ("-H", "-L", "-P"), args))
        args = args[len(self.link_flags) :]
        roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), args))
        self.roots = roots or ["."]
        self.terms: list[list[str]] = []
        """The expression. An action and its arguments are one term, and every other word is a term of its own."""
        remaining = iter(args[len(roots) :])
        for word in remaining:
            term = [word, *(next(remaining, "") for _ in range(_OUTPUT_ACTIONS.get(word, 0)))]
            while word in _EXEC_ACTIONS and term[-1] != ";" and term[-2:] != ["{}", "+"]:
                term.append(next(remaining, ";"))
            self.terms.append(term)
        self.actions = [term for term in self.terms if term[0] in _ACTIONS]

    def build_listing_expression(self, action: list[str] | None) -> list[str]:
        """Return an expression that only prints the paths that reach `action`, or all the matches for None."""
        expression = []
        for term in self.terms:
            if term is action:
                expression.append("-print0")
            elif term[0] in _ACTIONS:
                expression.append("-true")
            else:
                expression += term
        if action is None:
            return ["(", *(expression or ["-true"]), ")", "-print0"]
        return expression


def handle_find(call: ProgramCall) -> Stream | None:
    """Record what the actions would do to the matching paths. Return the output if find only prints the paths."""
    find = _FindCommand(call.args)
    for action in find.actions:
        name = action[0]
        if name.startswith("-f"):
            call.record_writes(action[1])
        elif name not in _OUTPUT_ACTIONS:
            analyze_for_items(call, partial(_list_matches, call, find, action), partial(_analyze_action, call, action))
    if find.actions not in ([], [["-print"]], [["-print0"]]):
        return None
    print_action = find.actions[0] if find.actions else None
    terminator = "\0" if print_action == ["-print0"] else "\n"
    return lambda: "".join(path + terminator for path in _list_matches(call, find, print_action))


def _analyze_action(call: ProgramCall, action: list[str], paths: list[str]) -> None:
    name, *words = action
    runs_in_parent_folder = name.endswith("dir")
    if name == "-delete":
        call.record_writes(*paths, kind=Replace)
    elif words[-1] == "+" and not runs_in_parent_folder:
        call.analyze_child(words[:-2] + paths)
    else:
        for path in paths:
            folder, target = os.path.split(path) if runs_in_parent_folder else ("", path)
            call.in_folder(folder).analyze_child([word.replace("{}", target) for word in words[:-1]])


def _list_matches(call: ProgramCall, find: _FindCommand, action: list[str] | None) -> list[str]:
    """Run the system's find with every action removed, and return the matches. Fall back to the starting folders."""
    if not call.shell.checks_files or UNKNOWN in "".join([call.scope.folder, *find.roots]):
        return [UNKNOWN]
    import subprocess

    expression = find.build_listing_expression(action)
    if not all(map(_is_harmless_word, expression)):
        return find.roots
    try:
        listing = subprocess.run(
            ["find", *find.link_flags, *find.roots, *expression],
            cwd=call.scope.folder,
            env=call.shell.environment | {"PATH": os.defpath},  # Never run a `find` that the project provides.
            input=b"",
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        debug(f"find failed, so its starting folders are judged instead: {error}")
        return find.roots
    paths = os.fsdecode(listing.stdout).split("\0")[:-1]
    if len(paths) > MAX_ITEMS:
        return find.roots
    if paths:
        return paths
    # As with a glob that matches nothing yet, the pattern is judged in place of its matches.
    patterns = [value for test, value in pairwise(expression) if test in ("-name", "-iname")]
    return [os.path.join(root, pattern) for root in find.roots for pattern in patterns] or find.roots


def _is_harmless_word(word: str) -> bool:
    """Return whether a word is safe to pass to find. Another find may have more actions, such as the -rm of bfs."""
    if UNKNOWN in word:
        return False
    return word in _HARMLESS_WORDS.split() or not re.fullmatch(r"--?[a-zA-Z][\w-]*", word)
