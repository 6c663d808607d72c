"""The rules, with no I/O.

1. No agent approves or attests. Every agent passes the gate to take a pull request out of draft or to merge it.
2. In the read-only mode, only the delegate and its helpers change a repository, a pull request, a rollout
   or the hook's settings. Everyone else is held to the main agent's rules.
3. The main agent starts no helper, and no worker but a delegate: their own calls would go through.
4. What cannot be decided is for the person. A denial outranks that.
"""

from rollproof_runtime.guard import acts
from rollproof_runtime.guard.settings import GuardSettings

MAIN, SUBAGENT, DELEGATE, HELPER = "main", "generic subagent", "delegate", "helper"
IN_WORKTREE, IN_GIT_FOLDER, HOLDS_REPOSITORY, IN_HOOK_SETTINGS = (
    "it is in a repository, and git does not ignore it",
    "it is git's own",
    "it holds a repository",
    "the hook's settings are there",
)
_WORKER_MARK = "agt_"  # Checks, verifiers, hosts and servers that we start carry other marks.
_IMPLEMENTING = ("implement", "fix", "refactor", "rewrite", "commit", "edit", "modify", "rename")
_PREAMBLE = ("", "please", "now", "your", "task", "job", "is", "to", "you", "need", "must", "should")
_COMMAND_RULES = {
    acts.GitChange: "READ_ONLY_GIT",
    acts.PullRequestChange: "READ_ONLY_PR",
    acts.TaskChange: "READ_ONLY_TASK",
}


class Objection:
    def __init__(self, rule: str, reason: str, *, asks: bool = False) -> None:
        self.rule = rule
        self.reason = reason
        self.asks = asks

    def __str__(self) -> str:
        return f"Rollproof guard [{self.rule}]: {self.reason}"


def role(settings: GuardSettings, subagent: str | None, environment: dict[str, str]) -> str:
    marks = environment.get("ROLLPROOF_MARK", "").split(":")
    if environment.get("DEVLOOPS_RUN_ID", "").strip() or any(mark.startswith(_WORKER_MARK) for mark in marks):
        return DELEGATE
    if subagent is None:
        return MAIN
    if _is_among(subagent, settings.delegates):
        return DELEGATE
    return HELPER if _is_among(subagent, settings.helpers) else SUBAGENT


def is_confined(settings: GuardSettings, caller: str) -> bool:
    return settings.read_only and caller in (MAIN, SUBAGENT)


def judge(
    found: list[acts.Act], settings: GuardSettings, caller: str, protected: tuple[acts.Write, str] | None
) -> Objection | None:
    """All but the gate. `protected` is a write that lands where the main agent may not write, and why."""
    confined = is_confined(settings, caller)
    hand_over = (
        f"Hand the change to the `{settings.delegates[0]}` subagent."
        if caller == MAIN
        else f"Report back, so that the main agent hands the change to `{settings.delegates[0]}`."
    )
    who = "the main agent" if caller == MAIN else "a generic subagent"
    question = None
    for act in found:
        if isinstance(act, acts.HumanOnlyTask):
            return Objection("HUMAN_APPROVAL", f"No agent may give a person's word. Ask the person to {act}.")
        if isinstance(act, acts.Undecided) and (confined or act.may_be_gated):
            advice = "Spell it out with plain words and paths." + f" Or: {hand_over}" * (not act.may_be_gated)
            question = question or Objection("UNDECIDED", f"Cannot tell what this does: {act.why}. {advice}", asks=True)
        if not confined:
            continue
        if isinstance(act, acts.CommandAct):
            return Objection(_COMMAND_RULES[type(act)], f"This would {act}, and {who} is read-only. {hand_over}")
        if isinstance(act, acts.Handoff) and (why := _against(act, settings)):
            return Objection("DELEGATION", f"This would {act}, {why}. {hand_over}")
        if protected and protected[0] is act:
            if protected[1] == IN_HOOK_SETTINGS:
                return Objection("GUARD_SETTINGS", f"This would {act}: {protected[1]}. Ask the person to change them.")
            drafts = "Drafts can go outside the repository, or to an ignored path."
            reason = f"This would {act}: {protected[1]}. {who.capitalize()} is read-only. {hand_over} {drafts}"
            return Objection("READ_ONLY_FILE", reason)
    return question


def at_gate(act: acts.Gated, refusal: str) -> Objection:
    if act.step == "merge":
        rule, needs = "MERGE_GATE", "a passing review and a person's approval"
    else:
        rule, needs = "DRAFT_GATE", "a passing review"
    return Objection(rule, f"This would {act}, which needs {needs} of its exact current head. {refusal}")


def _against(handoff: acts.Handoff, settings: GuardSettings) -> str | None:
    if _is_among(handoff.name, settings.delegates):
        return None
    if handoff.is_worker:
        return "which is not named as a delegate"
    if _is_among(handoff.name, settings.helpers):
        return "which only the delegate may start"
    if handoff.in_worktree:
        return "in a new worktree"
    # Only to spare a futile run: whatever it is told, a generic subagent's changes are denied.
    opening = (word.strip("*#:,.") for word in handoff.task[:200].lower().split())
    if next((word for word in opening if word not in _PREAMBLE), "") in _IMPLEMENTING:
        return "which may read but not implement"
    return None


def _is_among(agent: str, known: tuple[str, ...]) -> bool:
    return agent in known or agent.rpartition(":")[2] in known
