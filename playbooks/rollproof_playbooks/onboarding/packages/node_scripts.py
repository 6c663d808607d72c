"""Tell whether a script in package.json would rewrite files or never end, by itself or through others. No I/O."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping

_REWRITING_FLAG = r"--(fix|write|apply|apply-unsafe|update|update-?[sS]napshots?|test-update-snapshots)(=true)?"
_REWRITING_SHORT_FLAGS = {
    "prettier": r"-[a-z]*w[a-z]*",
    "gofmt": "-w",
    "sed": r"-[a-zA-Z]*i.*|--in-place.*",
    "perl": r"-\w*i.*",
}
_WATCHING = re.compile(
    r"--watch(All)?(?!=false)\b|\b(nodemon|(vitest|tsx) (watch|dev))\b|\b(tsc|rollup|mocha|vitest)\b.* -w(\s|$)"
)
_OTHER_PACKAGES = re.compile(
    r"\b(turbo|lerna|nx|workspaces?)\b|\b(npm|pnpm|bun)\b.* (-r|-ws?|-F|-C|--recursive|--filter|--prefix)\b|\bcd "
)
_FORMATTER = re.compile(
    r"\b((deno|dprint|cargo|go|taplo) fmt|ruff format|black|isort|oxfmt|sort-package-json|standard-version"
    r"|(gts|ultracite|syncpack) (fix|format)|(npm|pnpm|yarn|changeset) version|lint-staged)(\s|$)"
)
_CHECK_FLAGS = {"--check", "--diff", "--dry-run", "--list-different", "--check-only"}
_SCRIPT_RUNNERS = {
    "npm",
    "pnpm",
    "yarn",
    "bun",
    "run-s",
    "run-p",
    "npm-run-all",
    "npm-run-all2",
    "concurrently",
    "turbo",
}


def find_problem(scripts: Mapping[str, str], name: str, members: Iterable[Mapping[str, str]] = ()) -> str | None:
    """`members` has the scripts of the packages below this one, which a script may run through the workspace."""
    commands = list(_list_commands(scripts, name))
    if any(map(_OTHER_PACKAGES.search, commands)):
        words = {word for command in commands for word in command.split()}
        commands += [
            command
            for member in members
            for called in words & member.keys()
            for command in _list_commands(member, called)
        ]
    for command in commands:
        words = set(command.split())
        programs = {re.sub(r"@.*", "", word.rpartition("/")[2]) for word in words}
        flags = [flag for program, flag in _REWRITING_SHORT_FLAGS.items() if program in programs]
        has_flag = any(re.fullmatch(flag, word) for flag in (_REWRITING_FLAG, *flags) for word in words)
        updates_snapshots = "-u" in words and programs.isdisjoint(("python", "python3", "sort", "env", "set", "diff"))
        if has_flag or updates_snapshots or (_FORMATTER.search(command) and _CHECK_FLAGS.isdisjoint(words)):
            return "rewrites files"
        if _WATCHING.search(command):
            return "does not end"
    return None


def _list_commands(scripts: Mapping[str, str], name: str) -> Iterator[str]:
    """Yield the commands of a script, of its pre and post scripts, and of every script that those run."""
    pending = [name]
    for current in pending:  # The list grows during the loop.
        called = [f"pre{current}", f"post{current}"]
        for command in re.split(r"[;&|\n]+", re.sub(r"""["'()]""", " ", scripts[current])):
            yield command
            words = command.split()
            if not _SCRIPT_RUNNERS.isdisjoint(words) or {"node", "--run"} <= set(words):
                patterns = (re.sub(r"^(npm|pnpm|yarn|bun):", "", word) for word in words)
                called += [other for pattern in patterns for other in fnmatch.filter(scripts, pattern)]
        pending += [other for other in dict.fromkeys(called) if other in scripts and other not in pending]
