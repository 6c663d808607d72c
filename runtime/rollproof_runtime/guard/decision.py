"""Observes what the policy needs to know of one call, and no more."""

from rollproof_runtime.guard import acts, policy
from rollproof_runtime.guard.hosts import HookCall
from rollproof_runtime.guard.settings import GuardSettings


class Decision:
    def __init__(self, caller: str, found: list[acts.Act], objection: policy.Objection | None) -> None:
        self.caller = caller
        self.found = found
        self.objection = objection


def decide(call: HookCall, settings: GuardSettings, environment: dict[str, str]) -> Decision:
    caller = policy.role(settings, call.subagent, environment)
    confined = policy.is_confined(settings, caller)
    found = call.found
    if call.command is not None:
        from rollproof_runtime.guard.shell import analyzer

        found = analyzer.analyze_command(call.command, call.folder, environment, with_files=confined)
    protected = None
    if confined and (writes := [act for act in found if isinstance(act, acts.Write)]):
        from rollproof_runtime.guard import paths

        protected = paths.find_protected_write(writes, environment)
    objection = policy.judge(found, settings, caller, protected)
    if objection is None or objection.asks:
        for act in found:
            if isinstance(act, acts.Gated):
                from rollproof_runtime.guard import gate

                if refusal := gate.find_refusal(act, environment):
                    return Decision(caller, found, policy.at_gate(act, refusal))
    return Decision(caller, found, objection)
