"""Using a profile as an arm: what this machine's settings reveal about its account, without contacting the account."""

import json
import tomllib
from pathlib import Path

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.e2e.scripted import wiring
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.trials.plan import Arm, WindowSource
from rollproof_runtime import profiles
from rollproof_runtime.agents import readiness
from rollproof_runtime.agents.readiness import Worker
from rollproof_runtime.config import Config
from rollproof_runtime.process import marks
from rollproof_runtime.profiles import Profile
from rollproof_runtime.providers.registry import PROGRAMS

_API_KEY_VARIABLES = {
    "claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX"),
    "codex": ("CODEX_API_KEY",),
}
"""For each provider whose logins have windows, the variables that make its program use something else."""


def find_profile(config: Config, name: str) -> Profile:
    """Return a profile by name. Profiles in a task's own repository are not used, because they differ between tasks."""
    catalogue = profiles.load_catalogue(config, None)
    if name not in catalogue.profiles:
        known = ", ".join(catalogue.profiles) or "none"
        problems = " ".join(catalogue.problems[:3])
        message = f"No profile is named {name!r}. The profiles are: {known}. {problems}"
        raise RollproofError("UNKNOWN_PROFILE", message.strip())
    return catalogue.profiles[name]


def profile_digest(profile: Profile) -> str:
    return files.json_digest([profile.settings.model_dump(mode="json", exclude_defaults=True), profile.body])


def find_worker(profile: Profile) -> Worker:
    return readiness.find_worker(profile, "/")


def uses_loopback_model(worker: Worker) -> bool:
    settings = PROGRAMS[worker.profile.settings.provider].credential_files(worker.environment)
    return wiring.uses_loopback_model(worker.command, worker.environment, settings)


def detect_window_source(worker: Worker) -> WindowSource | None:
    """Return how the worker's own program can read its account's windows, or None if the account has none.

    A subscription login has windows. An API key, or another vendor's model, has none.
    """
    provider = worker.profile.settings.provider
    if provider not in _API_KEY_VARIABLES or any(map(worker.environment.get, _API_KEY_VARIABLES[provider])):
        return None
    if provider == "claude":
        return WindowSource.CLAUDE
    login_file, settings_file = map(Path, PROGRAMS[provider].credential_files(worker.environment))
    if _codex_uses_other_vendor(settings_file) or _codex_uses_api_key(login_file):
        return None
    return WindowSource.CODEX


def explain_unbounded_spend(profile: Profile, token_budget: int | None) -> str | None:
    """Return why an arm that has no windows must not run, or None if a budget limits its spend.

    The reason is stored in the plan, so its wording is part of the plan's digest.
    """
    settings = profile.settings
    if not (PROGRAMS[settings.provider].reports_live_usage or settings.auth == "none"):
        return (
            f"Provider {settings.provider} reports no tokens that a budget could hold it to. "
            "Give it --windows, or `auth: none` in its profile if it uses no account."
        )
    return None if token_budget else "It has no source for a reading, so it needs --token-budget, or --windows."


def admit_arm(config: Config, arm: Arm) -> Worker:
    """Return the arm's worker, after checking that it is still as planned and that the caller may start it."""
    profile = find_profile(config, arm.name)
    worker = find_worker(profile)
    if profile_digest(profile) != arm.profile_digest:
        raise _arm_changed_error(f"The profile {arm.name} has changed since the plan was made.")
    if uses_loopback_model(worker) != arm.on_loopback:
        change = "was on loopback, and now is not" if arm.on_loopback else "was not on loopback, and now is"
        raise _arm_changed_error(f"When the plan was made, the model of {arm.name} {change}.")
    if not arm.source and not arm.said_to_have_no_windows and detect_window_source(worker):
        raise _arm_changed_error(f"{arm.name} now uses a login with windows, which the plan does not guard.")
    # A login counts as live even on loopback: the address may be a proxy, or the program may not use it.
    is_rehearsal = arm.scripted and arm.on_loopback and not detect_window_source(worker)
    if marks.caller_is_marked() and not is_rehearsal and profile.settings.auth != "none":
        raise RollproofError("NOT_A_PERSON", f"{arm.name} uses a live account, so no worker or check may start it.")
    return worker


def _arm_changed_error(change: str) -> RollproofError:
    return RollproofError("ARM_CHANGED", f"{change} Make the plan again.")


def _codex_uses_other_vendor(settings_file: Path) -> bool:
    settings = {}
    with suppress_and_log(OSError, ValueError):
        settings = tomllib.loads(settings_file.read_text())
    return bool(settings.get("model_provider", "openai") != "openai")


def _codex_uses_api_key(login_file: Path) -> bool:
    login = None
    with suppress_and_log(OSError, ValueError):
        login = json.loads(login_file.read_bytes())
    return isinstance(login, dict) and bool(login.get("OPENAI_API_KEY")) and not login.get("tokens")
