"""pr: push the checked head, and open its draft pull request unless there is one."""

from rollproof_evidence.model import Model
from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.proving.shell import Shell
from rollproof_playbooks.rollout.outcome import Outcome, Step
from rollproof_playbooks.rollout.plan import Plan
from rollproof_playbooks.rollout.rollout import Rollout


class Opened(Model):
    number: int
    url: str
    branch: str
    draft: bool


def observe(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    forge, head, branch = rollout.forge, str(plan.subject(Step.PR).commit), rollout.playbook.branch
    # An intent counts too: a kill may have come just after its push.
    ours = {record.subject.commit for record in rollout.records if record.step == Step.PR}
    there = forge.branch_head()
    if there is not None and there not in ours:
        summary = (
            f"{branch} is at {there[:12]}, which this rollout did not push. Nothing was overwritten. "
            "Bring that work into your source and delete the branch, or set forge.branch."
        )
        return Outcome(Verdict.FAIL, "BRANCH_MOVED", summary, basis=Basis.FORGE)
    if there != head:
        shell.commands.append(f"git push --force-with-lease={branch}:{there or ''} {head}:{branch}")
        forge.push(head, there)
    if forge.pull() is None:
        forge.open_draft(rollout.playbook.name)
    pull = forge.pull()
    if pull is None or pull.head != head:
        return Outcome(Verdict.UNKNOWN, "HEAD_NOT_SHOWN", f"The forge does not show {head[:12]}.", basis=Basis.FORGE)
    details = Opened(number=pull.number, url=pull.url, branch=branch, draft=pull.draft)
    return Outcome(
        Verdict.PASS, "PR_OPEN", f"Pull request {pull.number} is at {head[:12]}.", details, basis=Basis.FORGE
    )
