"""Gather the facts that the policy needs about one tool call, and apply the policy.

Each source of facts is imported only when the call needs it, to keep start-up short.
"""

from rollproof_runtime.guard import policy
from rollproof_runtime.guard.acts import Act, Gated, Write
from rollproof_runtime.guard.hosts import HookCall
from rollproof_runtime.guard.settings import GuardSettings


class Decision:
    """The caller's role, the effects of the call, and the guard's objection if it has one."""

    def __init__(self, role: str, acts: list[Act], objection: policy.Objection | None) -> None:
        self.role = role
        self.acts = acts
        self.objection = objection


def decide(call: HookCall, settings: GuardSettings, environment: dict[str, str]) -> Decision:
    """Judge one tool call."""
    role = policy.determine_role(settings, call.subagent, environment)
    is_read_only = policy.is_read_only(settings, role)
    acts = call.acts
    if call.command is not None:
        from rollproof_runtime.guard.shell import analyzer

        acts = analyzer.analyze_command(call.command, call.folder, environment, checks_files=is_read_only)
    protected = _find_protected_write(acts, environment) if is_read_only else None
    objection = policy.judge_acts(acts, settings, role, protected)
    if objection is None or objection.asks_user:
        objection = _check_gates(acts, environment) or objection
    return Decision(role, acts, objection)


def _find_protected_write(acts: list[Act], environment: dict[str, str]) -> policy.ProtectedWrite | None:
    writes = [act for act in acts if isinstance(act, Write)]
    if not writes:
        return None
    from rollproof_runtime.guard import paths

    return paths.find_protected_write(writes, environment)


def _check_gates(acts: list[Act], environment: dict[str, str]) -> policy.Objection | None:
    for act in acts:
        if isinstance(act, Gated):
            from rollproof_runtime.guard import gate

            if refusal := gate.find_refusal(act, environment):
                return policy.deny_at_gate(act, refusal)
    return None
