"""pr: push the checked head, and open its draft pull request unless there is one."""

from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import PrDetails
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus, last_pushed
from rollproof_runtime.git import readable

_LONGEST_TITLE = 250


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    forge, subject, branch = rollout.forge, status.subject(Step.PR), rollout.playbook.branch
    head, earlier = str(subject.commit), forge.pull_request()
    if earlier and earlier.closed:
        summary = f"Pull request {earlier.number} was closed. Reopen it, or set forge.branch to open another."
        return Outcome(Verdict.FAIL, "PR_CLOSED", summary, basis=Basis.FORGE)
    # An intent counts too: a kill may have come just after its push.
    ours = {record.subject.commit for record in rollout.records if record.step == Step.PR}
    there = forge.branch_head() or (earlier.head if earlier and earlier.merged else None)
    if there is not None and there not in ours:
        summary = (
            f"{branch} is at {there[:12]}, which this rollout did not push. Nothing was overwritten. "
            "Bring that work into your source and delete the branch, or set forge.branch."
        )
        return Outcome(Verdict.FAIL, "BRANCH_MOVED", summary, basis=Basis.FORGE)
    if there != head:
        commands.command_lines.append(f"git push --force-with-lease={branch}:{there or ''} {head}:{branch}")
        forge.push(head, there)
    if earlier is None:
        subjects = rollout.clone.git.line("log", "--format=%s", f"{subject.base}..{head}").splitlines()
        forge.open_draft(readable(subjects[0] if len(subjects) == 1 else rollout.playbook.name)[:_LONGEST_TITLE])
    pull = waiting.wait_for_pull_request(forge, lambda pull: pull.head == head)
    if pull is None or pull.head != head:
        return Outcome(Verdict.UNKNOWN, "HEAD_NOT_SHOWN", f"The forge does not show {head[:12]}.", basis=Basis.FORGE)
    is_new = there != head or last_pushed(rollout.records) != subject
    reviews = forge.reviews(head).ids if is_new else ()
    details = PrDetails(number=pull.number, url=pull.url, branch=branch, draft=pull.draft, earlier_reviews=reviews)
    link = f" {pull.url}" if pull.url.startswith("http") else ""
    summary = f"Pull request {pull.number} is at {head[:12]}.{link}"
    return Outcome(Verdict.PASS, "PR_OPEN", summary, details, basis=Basis.FORGE)
