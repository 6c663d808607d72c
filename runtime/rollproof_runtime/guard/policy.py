"""The guard's rules. This module does no I/O.

1. No agent may approve or attest. Every agent must pass the gate to take a pull request out of draft or to merge it.
2. In the read-only mode, only the delegate and its helpers may change a repository, a pull request, a rollout
   or the hook's settings. Every other agent follows the main agent's rules.
3. The main agent may not start a helper, or a worker that is not a delegate, because their own calls would be allowed.
4. The user decides what the guard cannot. A denial takes precedence over such a question.
"""

from rollproof_runtime.guard.acts import (
    Act,
    CommandAct,
    Gated,
    GitChange,
    Handoff,
    HumanOnlyTask,
    PullRequestChange,
    TaskChange,
    Undecided,
    Write,
)
from rollproof_runtime.guard.settings import GuardSettings

# The roles that a caller can have.
MAIN = "main"
SUBAGENT = "generic subagent"
DELEGATE = "delegate"
HELPER = "helper"

# The reasons why a path is protected.
IN_WORKTREE = "it is in a repository, and git does not ignore it"
IN_GIT_FOLDER = "it is in a git folder"
CONTAINS_REPOSITORY = "it contains a repository"
IN_HOOK_SETTINGS = "it holds the hook's settings"

GUARD_ERROR = "GUARD_ERROR"
"""The rule that is named when the guard itself fails."""

_WORKER_MARK_PREFIX = "agt_"  # The checks, verifiers, hosts and servers that Rollproof starts have other marks.
_IMPLEMENTING_VERBS = ("implement", "fix", "refactor", "rewrite", "commit", "edit", "modify", "rename")
_PREAMBLE_WORDS = ("", "please", "now", "your", "task", "job", "is", "to", "you", "need", "must", "should")
_MAX_PROMPT_OPENING_LENGTH = 200
_COMMAND_RULES = {GitChange: "READ_ONLY_GIT", PullRequestChange: "READ_ONLY_PR", TaskChange: "READ_ONLY_TASK"}


class Objection:
    """A denial of a tool call or, with `asks_user`, a question for the user."""

    def __init__(self, rule: str, reason: str, *, asks_user: bool = False) -> None:
        self.rule = rule
        self.reason = reason
        self.asks_user = asks_user

    def __str__(self) -> str:
        return f"Rollproof guard [{self.rule}]: {self.reason}"


class ProtectedWrite:
    """A write to a path that a read-only agent may not change, and the reason why the path is protected."""

    def __init__(self, write: Write, reason: str) -> None:
        self.write = write
        self.reason = reason


def determine_role(settings: GuardSettings, subagent: str | None, environment: dict[str, str]) -> str:
    """Return the caller's role. `subagent` is the caller's subagent type, or None for the host's main thread."""
    marks = environment.get("ROLLPROOF_MARK", "").split(":")
    is_worker = any(mark.startswith(_WORKER_MARK_PREFIX) for mark in marks)
    if is_worker or environment.get("DEVLOOPS_RUN_ID", "").strip():
        return DELEGATE
    if subagent is None:
        return MAIN
    if _is_listed(subagent, settings.delegates):
        return DELEGATE
    return HELPER if _is_listed(subagent, settings.helpers) else SUBAGENT


def is_read_only(settings: GuardSettings, role: str) -> bool:
    """Return whether the read-only rules apply to a caller with this role."""
    return settings.read_only and role in (MAIN, SUBAGENT)


def judge_acts(
    acts: list[Act], settings: GuardSettings, role: str, protected: ProtectedWrite | None
) -> Objection | None:
    """Apply every rule but the gates. Return the first denial or, if there is none, the first question."""
    read_only = is_read_only(settings, role)
    question = None
    for act in acts:
        if isinstance(act, HumanOnlyTask):
            return Objection("HUMAN_APPROVAL", f"Only a person may approve or attest. Ask the user to {act}.")
        if isinstance(act, Undecided):
            if question is None and (read_only or act.may_be_gated):
                question = _ask_about(act, settings, role)
        elif read_only and (denial := _apply_read_only_rules(act, settings, role, protected)):
            return denial
    return question


def deny_at_gate(act: Gated, refusal: str) -> Objection:
    """Return the denial for an act whose gate is closed. `refusal` is the look-up's reason."""
    if act.step == "merge":
        rule = "MERGE_GATE"
        requirement = "a passing review and a person's approval"
    else:
        rule = "DRAFT_GATE"
        requirement = "a passing review"
    return Objection(rule, f"This would {act}, which needs {requirement} of its exact current head. {refusal}")


def _ask_about(act: Undecided, settings: GuardSettings, role: str) -> Objection:
    reason = f"The guard cannot tell what this does: {act.reason}. Rewrite it with literal commands and paths."
    if not act.may_be_gated:  # The delegate has to pass the gates too, so a handoff would not help.
        reason += f" Or: {_advise_handoff(settings, role)}"
    return Objection("UNDECIDED", reason, asks_user=True)


def _apply_read_only_rules(
    act: Act, settings: GuardSettings, role: str, protected: ProtectedWrite | None
) -> Objection | None:
    caller = "the main agent" if role == MAIN else "a generic subagent"
    if isinstance(act, CommandAct):
        reason = f"This would {act}, and {caller} is read-only. {_advise_handoff(settings, role)}"
        return Objection(_COMMAND_RULES[type(act)], reason)
    if isinstance(act, Handoff) and (problem := _find_handoff_problem(act, settings)):
        return Objection("DELEGATION", f"This would {act}, {problem}. {_advise_handoff(settings, role)}")
    if protected is None or protected.write is not act:
        return None
    if protected.reason == IN_HOOK_SETTINGS:
        return Objection("GUARD_SETTINGS", f"This would {act}: {protected.reason}. Ask the user to change them.")
    return Objection(
        "READ_ONLY_FILE",
        f"This would {act}: {protected.reason}. {caller.capitalize()} is read-only. {_advise_handoff(settings, role)} "
        "Drafts can go outside the repository, or to an ignored path.",
    )


def _advise_handoff(settings: GuardSettings, role: str) -> str:
    delegate = settings.delegates[0]
    if role == MAIN:
        return f"Hand the change to the `{delegate}` subagent."
    return f"Report back, so that the main agent hands the change to `{delegate}`."


def _find_handoff_problem(handoff: Handoff, settings: GuardSettings) -> str | None:
    """Return a clause that says why a read-only agent may not make this handoff, or None if it may."""
    if _is_listed(handoff.name, settings.delegates):
        return None
    if handoff.is_worker:
        return "which is not named as a delegate"
    if _is_listed(handoff.name, settings.helpers):
        return "which only the delegate may start"
    if handoff.in_worktree:
        return "in a new worktree"
    # This only saves a futile run. A generic subagent's changes are denied whatever its prompt says.
    if _opens_with_implementing_verb(handoff.prompt):
        return "which may read but not implement"
    return None


def _opens_with_implementing_verb(prompt: str) -> bool:
    for token in prompt[:_MAX_PROMPT_OPENING_LENGTH].lower().split():
        word = token.strip("*#:,.")
        if word not in _PREAMBLE_WORDS:
            return word in _IMPLEMENTING_VERBS
    return False


def _is_listed(agent: str, names: tuple[str, ...]) -> bool:
    """Return whether an agent type is in `names`, with or without its `PLUGIN:` prefix."""
    return agent in names or agent.split(":")[-1] in names
