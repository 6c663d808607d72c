"""Tell whether a script in package.json would rewrite files or never end, by itself or through others. No I/O."""

import fnmatch
import re
from collections.abc import Iterator, Mapping

_REWRITING_FLAG = re.compile(
    r"--(fix|write|apply|apply-unsafe|update|update-?[sS]napshots?|test-update-snapshots)(=true)?"
)
_REWRITING_SHORT_FLAGS = {"prettier": "-w", "gofmt": "-w", "sed": "-i", "jest": "-u", "vitest": "-u", "ava": "-u"}
_FORMATTER = re.compile(
    r"\b((deno|dprint|cargo|go|taplo) fmt|ruff format|black|isort|oxfmt|sort-package-json|gts fix|standard-version"
    r"|(npm|pnpm|yarn|changeset) version|lint-staged)(\s|$)"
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


def find_problem(scripts: Mapping[str, str], name: str) -> str | None:
    for command in _list_commands(scripts, name):
        words = command.split()
        programs = {re.sub(r"@.*", "", word.rpartition("/")[2]) for word in words}
        has_short_flag = any(flag in words for program, flag in _REWRITING_SHORT_FLAGS.items() if program in programs)
        is_formatter = _FORMATTER.search(command) and _CHECK_FLAGS.isdisjoint(words)
        if has_short_flag or is_formatter or any(map(_REWRITING_FLAG.fullmatch, words)):
            return "rewrites files"
        if {"--watch", "--watchAll"} & set(words) or "nodemon" in programs:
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
