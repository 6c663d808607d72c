"""A profile as an arm: what can be told of its account from this machine's settings, without asking it."""

import json
import tomllib
from contextlib import suppress
from pathlib import Path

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
from rollproof_runtime.providers.programs import PROGRAMS

_NOT_A_LOGIN = {
    "claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX"),
    "codex": ("CODEX_API_KEY",),
}


def find_profile(config: Config, name: str) -> Profile:
    """Never one of a task's own repository, which differs from task to task."""
    found = profiles.catalogue(config, None)
    if name not in found.profiles:
        known, problems = ", ".join(found.profiles) or "none", " ".join(found.problems[:3])
        raise RollproofError("UNKNOWN_PROFILE", f"No profile is named {name!r}. There are: {known}. {problems}".strip())
    return found.profiles[name]


def profile_digest(profile: Profile) -> str:
    return files.json_digest([profile.settings.model_dump(mode="json", exclude_defaults=True), profile.body])


def find_worker(profile: Profile) -> Worker:
    return readiness.find_worker(profile, "/")


def uses_loopback_model(worker: Worker) -> bool:
    settings = PROGRAMS[worker.profile.settings.provider].credential_files(worker.environment)
    return wiring.leads_to_loopback(worker.command, worker.environment, settings)


def detect_window_source(worker: Worker) -> WindowSource | None:
    """A subscription has windows, and its program can read them. A key, or another vendor's model, has none."""
    provider = worker.profile.settings.provider
    if provider not in _NOT_A_LOGIN or any(map(worker.environment.get, _NOT_A_LOGIN[provider])):
        return None
    if provider == "claude":
        return WindowSource.CLAUDE
    login, settings = map(Path, PROGRAMS[provider].credential_files(worker.environment))
    with suppress(OSError, ValueError):
        if tomllib.loads(settings.read_text()).get("model_provider", "openai") != "openai":
            return None
    with suppress(AttributeError, OSError, ValueError):
        if (kept := json.loads(login.read_bytes())).get("OPENAI_API_KEY") and not kept.get("tokens"):
            return None
    return WindowSource.CODEX


def explain_unbounded_spend(profile: Profile, token_budget: int | None) -> str | None:
    """Why an arm with no windows may not run."""
    settings = profile.settings
    if not (PROGRAMS[settings.provider].counts_as_it_goes or settings.auth == "none"):
        return (
            f"Provider {settings.provider} reports no tokens that a budget could hold it to. "
            "Give it --windows, or `auth: none` in its profile if it uses no account."
        )
    return None if token_budget else "It has no source for a reading, so it needs --token-budget, or --windows."


def admit_arm(config: Config, arm: Arm) -> Worker:
    """The worker, if it is still the one that was planned."""
    profile = find_profile(config, arm.name)
    worker, again = find_worker(profile), "Make the plan again."
    if profile_digest(profile) != arm.profile_digest:
        raise RollproofError("ARM_CHANGED", f"The profile {arm.name} has changed since the plan was made. {again}")
    if uses_loopback_model(worker) != arm.on_loopback:
        was = "was on loopback, and now is not" if arm.on_loopback else "was not on loopback, and now is"
        raise RollproofError("ARM_CHANGED", f"When the plan was made, the model of {arm.name} {was}. {again}")
    if not (arm.source or arm.said_to_have_no_windows) and detect_window_source(worker):
        raise RollproofError(
            "ARM_CHANGED", f"{arm.name} now uses a login with windows, which the plan does not guard. {again}"
        )
    # A proxy on loopback, or an address that the program does not use, leaves an account as live as it was.
    rehearsed = arm.scripted and arm.on_loopback and not detect_window_source(worker)
    if marks.caller_is_marked() and not (rehearsed or profile.settings.auth == "none"):
        raise RollproofError("NOT_A_PERSON", f"{arm.name} uses a live account, so no worker or check may start it.")
    return worker
