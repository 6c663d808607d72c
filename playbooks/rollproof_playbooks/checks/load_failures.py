"""Tell a test that failed from a test that could not be found or loaded, and so never ran. No I/O."""

import mmap
import posixpath
import re
from collections.abc import Collection

from rollproof_evidence.text import plain_text
from rollproof_playbooks.checks.test_reports import CaseResult, TestReport
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.playbook.model import Witness

_MAX_OUTPUT_BYTES = 4 << 20
_RUNNER_MESSAGES = re.compile(
    "|".join(
        (
            r"^ERROR: (file or directory )?not found: .*|^_+ ERROR collecting .*|\bno tests ran in .*",  # pytest
            r"^ImportError while loading conftest.*",
            r"unittest\.loader\._FailedTest.*|^Ran 0 tests.*",
            r"^(Error: )?No tests?( files?)? found.*|\bFailed Suites \d.*|Test suite failed to run.*",  # JavaScript
            r"^Could not find '.*|^npm (error|ERR!) Missing script.*|^ ?Exception during run: .*",
            r"^FAIL\s.*\[(build|setup) failed\].*|^no Go files in .*",
            r"^error: (could not compile|no test target named) .*",  # cargo
            # An interpreter that cannot find the script or module that it was told to run:
            r"^\S*sh: (0: cannot open .*|[^:\n]+: No such file or directory)|^\s*requireStack: \[\]",
            r"^\S*python[\d.]*: (can't open file|No module named|Error while finding module) .*",
            r"^\S*ruby: No such file .*|^Can't open perl script .*|^Could not open input file: .*",
            r"^make(\[\d+\])?: \*\*\* No rule to make target .*",
        )
    ),
    re.MULTILINE,
)
_SCRIPT_LOAD_ERRORS = re.compile(
    r"^(ModuleNotFoundError|ImportError|SyntaxError): .*\s*\Z"
    r"|^(# )?(Error( \[ERR_MODULE_NOT_FOUND\])?: Cannot find (module|package)|SyntaxError: The requested module) .*",
    re.MULTILINE,
)
_NOT_FOUND = re.compile(r"no such file|not found|can(not|'t) (open|find)|could not (open|find)|not exist", re.I)
_TEST_PATH = re.compile(r"(^|[/._-])(tests?|specs?|conftest)([/._-]|$)|Tests?\.", re.IGNORECASE)


def explain(
    witness: Witness, raw_output: bytes | mmap.mmap, report: TestReport | None, new_files: Collection[str]
) -> str | None:
    """Return why the witness's test did not run on the base, or None if nothing shows that.

    `new_files` are the files that the head has and the base lacks.
    """
    results = {case.result for case in report.cases} if report else set()
    if CaseResult.FAILED in results:
        return None
    if report and CaseResult.ERROR in results:
        return f"the report has an error for {report.failures()[0]}, and no failed test."
    output = plain_text(raw_output[-_MAX_OUTPUT_BYTES:].decode(errors="replace"))
    if missing := _find_missing_test(format_command(witness.run), output, new_files):
        return f"the base has no {missing}. Add it to the witness's `files`."
    message = _RUNNER_MESSAGES.search(output)
    if not message and witness.files:  # With no files, an import of the new code can be the whole test.
        message = _SCRIPT_LOAD_ERRORS.search(output)
    return message[0].strip(" _⎯\n") if message else None


def _find_missing_test(command: str, output: str, new_files: Collection[str]) -> str | None:
    """Return a test or a script that the command needs and the base lacks.

    Any other missing file may be the change itself, as in `grep -q x new.conf`.
    """
    interpreter = r"\b(sh|bash|dash|zsh|python[\d.]*|node|tsx|ruby|perl|php|lua|bats|source)"
    scripts = {posixpath.normpath(match[2]) for match in re.finditer(rf"{interpreter}(?: +-\S+)* +([\w./-]+)", command)}
    words = set(map(posixpath.normpath, re.findall(r"[\w./-]+", command)))
    error_lines = "\n".join(line for line in output.splitlines() if _NOT_FOUND.search(line))
    for path in sorted(new_files):
        is_needed = path in words or posixpath.basename(path) in error_lines
        if path in scripts or (is_needed and _TEST_PATH.search(path)):
            return path
    return None
