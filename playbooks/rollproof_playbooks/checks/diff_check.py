"""The built-in check: `git diff --check` looks for whitespace errors and conflict markers in the change."""

import os
import re
from functools import cache

from rollproof_evidence.record import Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook.model import DIFF_CHECK
from rollproof_runtime.git import Git

# git prints the problem, and then the added line. This is a line whose only fault is its CR.
_CR_AT_END = re.compile(rb"^(?P<path>[^\n]+):\d+: trailing whitespace\.\n\+(?:[^\n]*[^ \t\r\n])?\r\n", re.MULTILINE)


def run(checkout: Checkout, subject: Subject, commands: CommandRunner) -> Item:
    repository = checkout.clone.repository
    git = checkout.git.with_settings(
        ("core.attributesFile", os.path.join(repository.common_dir, "info", "attributes")),
        *user_repo.read_settings(repository.git, r"^core\.whitespace$"),
    )
    arguments = ("diff", "--check", "--no-ext-diff", "--no-textconv", str(subject.base), str(subject.commit))
    result = git.try_run(*arguments)
    if not result.output:
        result.check_output()  # A nonzero exit with no findings means that git itself failed.
    findings = _without_crlf_endings(git, str(subject.commit), result.output)
    commands.command_lines.append(f"git {' '.join(arguments)}")
    log = commands.store_blob(f"{DIFF_CHECK}.log", findings)
    first_problem, _, _ = findings.partition(b"\n")
    item = Item(
        name=DIFF_CHECK,
        verdict=Verdict.FAIL if findings else Verdict.PASS,
        code=codes.CHECK_FAILED if findings else "PASSED",
        summary=first_problem.decode(errors="replace") or "No whitespace error or conflict marker.",
        exit_code=result.code if findings else 0,
        log=log.sha256,
        excerpt=commands.excerpt(log) or None,
    )
    commands.progress.item_finished(item)
    return item


def _without_crlf_endings(git: Git, head: str, findings: bytes) -> bytes:
    """Drop the findings that only object to a CR, in a file where most lines end with CRLF."""

    @cache
    def has_crlf_endings(path: bytes) -> bool:
        content = git.try_run("cat-file", "blob", f"{head}:{os.fsdecode(path)}").output
        return content.count(b"\r\n") * 2 > content.count(b"\n")

    return _CR_AT_END.sub(lambda match: b"" if has_crlf_endings(match["path"]) else match[0], findings)
