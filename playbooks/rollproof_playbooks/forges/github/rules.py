"""What a branch's protection and rulesets demand. Reading them needs no admin rights."""

from dataclasses import dataclass

from rollproof_playbooks.forges.github.api import Api, RequestRefusedError
from rollproof_playbooks.forges.interface import RequiredCheck

METHODS = ("merge", "squash", "rebase")


@dataclass(frozen=True)
class BranchRules:
    checks: tuple[RequiredCheck, ...]
    workflows: tuple[str, ...]
    methods: tuple[str, ...]
    has_queue: bool


def read(api: Api, branch: str) -> BranchRules:
    protection = api.get("repos.get_branch", branch=branch).get("protection") or {}
    demanded = protection.get("required_status_checks") or {}
    if demanded.get("enforcement_level") == "off":
        demanded = {}
    checks = [_required(check["context"], check.get("app_id")) for check in demanded.get("checks") or ()]
    checks += map(RequiredCheck, demanded.get("contexts") or ())
    try:
        rules = api.every("repos.get_branch_rules", branch=branch)
    except RequestRefusedError as error:
        # An older Enterprise has no rulesets, and nor has a private repository on a free plan.
        if error.status != 404 and "upgrade to github" not in error.reason.lower():
            raise
        rules = []
    workflows, methods = [], set(METHODS)
    for rule in rules:
        settings = rule.get("parameters") or {}
        checks += [_required(c["context"], c.get("integration_id")) for c in settings.get("required_status_checks", ())]
        workflows += [workflow["path"] for workflow in settings.get("workflows", ())]
        methods &= set(settings.get("allowed_merge_methods") or METHODS)
    kinds = {rule["type"] for rule in rules}
    if "required_linear_history" in kinds or (protection.get("required_linear_history") or {}).get("enabled"):
        methods.discard("merge")
    pinned = {check.name for check in checks if check.app}
    checks = [check for check in checks if check.app or check.name not in pinned]
    return BranchRules(
        tuple(checks), tuple(workflows), tuple(m for m in METHODS if m in methods), "merge_queue" in kinds
    )


def _required(name: str, app: int | None) -> RequiredCheck:
    return RequiredCheck(name, app if app and app > 0 else None)
