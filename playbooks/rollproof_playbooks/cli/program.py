"""The `rollproof` command."""

import difflib
import gc
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from invoke.config import Config
from invoke.exceptions import Exit, ParseError
from invoke.program import Program

import rollproof_evidence
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.cli.command import debug_log, show_error
from rollproof_playbooks.cli.tasks import ns

_CORE_FLAGS = ("help", "list", "list-format", "list-depth", "version", "complete", "print-completion-script", "dry")


class _OwnConfig(Config):
    prefix = "rollproof_invoke"  # With invoke's own prefix, ~/.invoke.py would be executed.


class _Program(Program):
    """Invoke's program, except that a bad call exits with 2. Invoke exits with 1, which here means FAIL."""

    def parse_core(self, argv: list[str] | None) -> None:
        dont_write_bytecode = sys.dont_write_bytecode
        with self._report_bad_call():
            super().parse_core(argv)
        # Invoke turns bytecode files off, and each run would then compile the MCP SDK again.
        sys.dont_write_bytecode = dont_write_bytecode

    def parse_tasks(self) -> None:
        with self._report_bad_call():
            super().parse_tasks()

    def parse_cleanup(self) -> None:
        with self._report_bad_call():
            # Otherwise `rollproof --config FILE serve` would set invoke's own option, and the file would be ignored.
            for flag in self.args.values():
                if flag.got_value and flag.name not in _CORE_FLAGS:
                    raise ValueError(f"--{flag.name} is not a flag here. A task's own flags come after its name.")
            super().parse_cleanup()

    def print_help(self) -> None:
        print(f"Usage: {self.binary} TASK [--json] [--debug] [flags]\n")
        print(f"For a task's flags: {self.binary} TASK --help\n")
        self.list_tasks()

    @contextmanager
    def _report_bad_call(self) -> Iterator[None]:
        try:
            yield
        except (ParseError, ValueError) as error:
            result = show_error(RollproofError("BAD_CALL", self._explain(error)), json="--json" in self.argv)
            raise Exit(code=result.exit_code) from None

    def _explain(self, error: Exception) -> str:
        """Reword one of invoke's parse errors, and suggest the nearest task or flag."""
        message = str(error).replace("invalid literal for int() with base 10:", "Expected a number, found")
        unknown = re.fullmatch(r"No idea what '(?P<word>.*)' is!", message)
        if unknown is None:
            return message
        flags = getattr(getattr(error, "context", None), "flags", {})
        nearest = difflib.get_close_matches(unknown["word"], [*ns.task_names, *flags], n=1)
        advice = f"Did you mean {nearest[0]}?" if nearest else f"See `{self.binary} --help`."
        return f"{unknown['word']} is not a task or a flag here. {advice}"


def main() -> None:
    gc.set_threshold(100_000)  # Imports and records create tens of thousands of objects, and none of them is garbage.
    argv = list(sys.argv)
    logging.getLogger("invoke").disabled = True  # Invoke's own debug log has the command line, unredacted.
    debug = False
    while argv[1:2] in (["--debug"], ["-d"]):  # Before the task's name, these would be invoke's flags.
        debug = True
        del argv[1]
    program = _Program(
        rollproof_evidence.__version__, ns, name="Rollproof", binary="rollproof", config_class=_OwnConfig
    )
    try:
        with debug_log(enabled=debug):
            program.run(argv)
    except BrokenPipeError:  # For example, `rollproof --help | head`.
        os._exit(128 + signal.SIGPIPE)
    except Exception as error:
        sys.exit(show_error(error, json="--json" in argv).exit_code)
    finally:
        gc.freeze()  # This skips the garbage collection at exit.
