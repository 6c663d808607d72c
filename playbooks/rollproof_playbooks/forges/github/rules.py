"""Read what a branch's protection and rulesets require. Reading them needs no admin rights."""

from dataclasses import dataclass

from rollproof_evidence.diagnostics import debug
from rollproof_playbooks.forges.github.api import GitHubApi
from rollproof_playbooks.forges.github.errors import RequestRefusedError
from rollproof_playbooks.forges.github.replies import BranchProtection, BranchReply, RulesetRule, RulesetWorkflow
from rollproof_playbooks.forges.interface import RequiredCheck

_MERGE_METHODS = ("merge", "squash", "rebase")


@dataclass(frozen=True)
class BranchRules:
    checks: tuple[RequiredCheck, ...]
    workflows: tuple[RulesetWorkflow, ...]
    methods: tuple[str, ...]
    """The allowed merge methods, in order of preference."""
    kinds: tuple[str, ...]
    """The types of the rulesets' rules, such as `merge_queue`."""


def read_branch_rules(api: GitHubApi, branch: str) -> BranchRules:
    protection = api.get("repos.get_branch", BranchReply, branch=branch).protection or BranchProtection()
    rules = _read_ruleset_rules(api, branch)
    parameters = [rule.parameters for rule in rules if rule.parameters]
    return BranchRules(
        checks=_collect_required_checks(protection, rules),
        workflows=tuple(workflow for settings in parameters for workflow in settings.workflows),
        methods=_find_allowed_methods(protection, rules),
        kinds=tuple(dict.fromkeys(rule.type for rule in rules if rule.type)),
    )


def _read_ruleset_rules(api: GitHubApi, branch: str) -> list[RulesetRule]:
    try:
        return api.get_list("repos.get_branch_rules", RulesetRule, branch=branch)
    except RequestRefusedError as error:
        # An older Enterprise server has no rulesets, and neither has a private repository on a free plan.
        if error.status != 404 and "upgrade to github" not in error.reason.lower():
            raise
        debug(f"Rulesets are not available for this repository (HTTP {error.status}).")
        return []


def _collect_required_checks(protection: BranchProtection, rules: list[RulesetRule]) -> tuple[RequiredCheck, ...]:
    """Return every required check. If a check is required from one app, a result from another app will not do."""
    checks: list[RequiredCheck] = []
    protected = protection.required_status_checks
    if protected and protected.enforcement_level != "off":
        checks += [_make_required_check(check.context, check.app_id) for check in protected.checks or ()]
        checks += [RequiredCheck(context) for context in protected.contexts or ()]
    for rule in rules:
        if rule.parameters:
            for check in rule.parameters.required_status_checks:
                checks.append(_make_required_check(check.context, check.integration_id))
    names_with_app = {check.name for check in checks if check.app}
    return tuple(check for check in checks if check.app or check.name not in names_with_app)


def _make_required_check(name: str, app_id: int | None) -> RequiredCheck:
    """Return a required check. GitHub uses the app id -1 for "any app"."""
    return RequiredCheck(name, app_id if app_id and app_id > 0 else None)


def _find_allowed_methods(protection: BranchProtection, rules: list[RulesetRule]) -> tuple[str, ...]:
    allowed = set(_MERGE_METHODS)
    if protection.required_linear_history and protection.required_linear_history.enabled:
        allowed.discard("merge")
    for rule in rules:
        if rule.type == "required_linear_history":
            allowed.discard("merge")
        if rule.parameters and rule.parameters.allowed_merge_methods:
            allowed.intersection_update(rule.parameters.allowed_merge_methods)
    return tuple(method for method in _MERGE_METHODS if method in allowed)
