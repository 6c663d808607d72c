"""pr: push the checked head, and open a draft pull request unless there is one."""

from rollproof_evidence.record import Basis, Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks import secret_scan
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import PrDetails
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.git import lfs
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.rollout import history
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.git import Git, escape_undecodable

_MAX_TITLE_LENGTH = 250


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    forge = rollout.forge
    branch = rollout.playbook.branch
    subject = status.subject(Step.PR)
    head = str(subject.commit)
    existing = forge.pull_request()
    if existing and existing.closed:
        summary = f"Pull request {existing.number} was closed. Reopen it, or set forge.branch to open another."
        return Outcome(Verdict.FAIL, "PR_CLOSED", summary, basis=Basis.FORGE)

    remote_head = forge.branch_head()
    if remote_head is None and existing and existing.merged:
        remote_head = existing.head
    # Intents count too, because a run may have been killed just after its push.
    our_pushes = {record.subject.commit for record in rollout.records if record.step == Step.PR}
    if remote_head is not None and remote_head not in our_pushes and not forge.has_merged(remote_head):
        summary = (
            f"{branch} is at {remote_head[:12]}, which this rollout did not push. Nothing was overwritten. "
            "Bring that work into your source and delete the branch, or set forge.branch."
        )
        return Outcome(Verdict.FAIL, codes.BRANCH_MOVED, summary, basis=Basis.FORGE)
    if remote_head != head:
        # The port was scanned too, but this process may know secrets that the port's process did not.
        allowed = rollout.playbook.change.allow_secrets
        secret_scan.refuse_secrets(rollout.clone.git, str(subject.base), head, rollout.store.redactor, allowed)
    lfs.upload_change(rollout.clone, forge.push_url, str(subject.base), head)
    if remote_head != head:
        commands.command_lines.append(f"git push --force-with-lease={branch}:{remote_head or ''} {head}:{branch}")
        forge.push(head, remote_head)
    if existing is None:
        forge.open_draft(_choose_title(rollout.clone.git, subject, rollout.playbook.name))

    pull_request = waiting.wait_for_pull_request(forge, lambda current: current.head == head)
    if pull_request is None or pull_request.head != head:
        summary = f"The forge does not show {head[:12]} as the pull request's head."
        return Outcome(Verdict.UNKNOWN, "HEAD_NOT_SHOWN", summary, basis=Basis.FORGE)
    is_new_head = remote_head != head or history.last_pushed(rollout.records) != subject
    details = PrDetails(
        number=pull_request.number,
        url=pull_request.url,
        branch=branch,
        draft=pull_request.draft,
        earlier_reviews=forge.reviews(head).ids if is_new_head else (),
    )
    summary = f"Pull request {pull_request.number} is at {head[:12]}."
    if pull_request.url.startswith("http"):
        summary += f" {pull_request.url}"
    return Outcome(Verdict.PASS, "PR_OPEN", summary, details, basis=Basis.FORGE)


def _choose_title(git: Git, subject: Subject, rollout_name: str) -> str:
    """Return the subject line of a single commit, or the rollout's name if there are several commits."""
    subject_lines = git.read_line("log", "--format=%s", f"{subject.base}..{subject.commit}").splitlines()
    title = subject_lines[0] if len(subject_lines) == 1 else rollout_name
    return escape_undecodable(title)[:_MAX_TITLE_LENGTH]
