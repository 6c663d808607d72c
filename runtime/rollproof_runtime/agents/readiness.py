"""Assess whether a worker can start. READY needs every part to be known good, and BLOCKED needs a known obstacle."""

import hashlib
import json
import os
import time
from dataclasses import dataclass, field
from enum import StrEnum

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.text import count_of
from rollproof_runtime import profiles
from rollproof_runtime.agents import occupancy, verifiers, workspaces
from rollproof_runtime.agents.records import ProviderHealth, ProviderIdentity, Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.process import environment
from rollproof_runtime.profiles import Profile
from rollproof_runtime.providers.registry import NETWORK_VARIABLES, PROGRAMS

_PROVIDER_HEALTH_SECONDS = 600
"""How long a turn's success or rejection counts as evidence about the provider."""


class DispatchState(StrEnum):
    READY = "READY"
    BLOCKED = "BLOCKED"
    UNKNOWN = "UNKNOWN"


@dataclass(frozen=True)
class Worker:
    """A profile whose program is installed."""

    profile: Profile
    command: tuple[str, ...]
    environment: dict[str, str]
    identity: ProviderIdentity


@dataclass
class Readiness:
    """The parts of a readiness check. A part that is None is unknown."""

    profile_resolved: bool = False
    provider_configured: bool | None = None
    auth_ready: bool | None = None
    provider_reachable: bool | None = None
    runtime_ready: bool | None = True
    capacity_available: bool = True
    toolchain_available: bool | None = None
    basis: str | None = None
    observed_at: float | None = None
    blockers: list[RollproofError] = field(default_factory=list)
    unknowns: list[str] = field(default_factory=list)

    @property
    def dispatch_state(self) -> DispatchState:
        if self.blockers:
            return DispatchState.BLOCKED
        if self.unknowns:
            return DispatchState.UNKNOWN
        return DispatchState.READY


def find_profile(config: Config, root: str, name: str) -> Profile:
    catalogue = profiles.load_catalogue(config, root)
    if name not in catalogue.profiles:
        available = ", ".join(catalogue.profiles) or "none"
        sentences = [f"No profile is named {name!r}.", f"Available profiles: {available}.", *catalogue.problems[:3]]
        raise RollproofError("UNKNOWN_PROFILE", " ".join(sentences))
    return catalogue.profiles[name]


def find_worker(profile: Profile, root: str) -> Worker:
    """Find the profile's program, and work out its command line and environment. `root` is the workspace."""
    settings = profile.settings
    program = PROGRAMS[settings.provider]
    passed_names = [name for name in os.environ if name.startswith(program.variables)]
    if settings.provider != "command":
        passed_names += [name for name in os.environ if name.startswith(NETWORK_VARIABLES)]
    passed_names += settings.pass_env
    variables = environment.minimal_environment(passed_names) | settings.env

    program_name, *arguments = settings.command or program.command
    arguments += [argument for argument in program.command[1:] if argument not in arguments]
    program_path = environment.find_program(program_name, root, variables.get("PATH"))
    if program_path is None:
        raise RollproofError("PROVIDER_UNAVAILABLE", f"{program_name} is not installed, or not on PATH.")

    credentials = [(name, variables.get(name)) for name in sorted(("HOME", *passed_names))]
    digest = hashlib.sha256(json.dumps([program_path, settings.model_dump(), profile.body, credentials]).encode())
    identity = ProviderIdentity(digest.hexdigest(), (program_path, *program.credential_files(variables)))
    return Worker(profile, (program_path, *arguments), variables, identity)


def refuse_if_busy_or_full(config: Config, store: AgentStore, workspace: Workspace) -> None:
    """Raise an error if the workspace's checkout is busy, or if `maxConcurrent` turns are already running."""
    occupancy.refuse_if_busy(store, workspace.checkout)
    running = len(store.active_agents())
    if running >= config.file.agents.max_concurrent:
        message = (
            f"{count_of(running, 'agent is', 'agents are')} running, which is the limit. "
            "Wait for a turn to end, or raise agents.maxConcurrent."
        )
        raise RollproofError("NO_EXECUTION_CAPACITY", message)


def assess_readiness(
    config: Config, store: AgentStore, workspace: Workspace, profile_name: str, toolchain_id: str | None
) -> Readiness:
    """Check each thing that a start needs, without starting the provider."""
    readiness = Readiness()
    try:
        profile = find_profile(config, workspace.root, profile_name)
        readiness.profile_resolved = True
        readiness.provider_configured = False  # Until its program is found.
        _assess_provider(readiness, store, find_worker(profile, workspace.root))
    except RollproofError as error:
        readiness.blockers.append(error)
    try:
        workspaces.refuse_if_moved(workspace)
    except RollproofError as error:
        readiness.runtime_ready = False
        readiness.blockers.append(error)
    try:
        refuse_if_busy_or_full(config, store, workspace)
    except RollproofError as error:
        readiness.capacity_available = False
        readiness.blockers.append(error)
    if toolchain_id is not None:
        try:
            verifiers.resolve_commands(config, toolchain_id, workspace.root)
            readiness.toolchain_available = True
        except RollproofError as error:
            readiness.toolchain_available = False
            readiness.blockers.append(error)
    return readiness


def _assess_provider(readiness: Readiness, store: AgentStore, worker: Worker) -> None:
    """Fill in the provider's parts of `readiness`, from the latest turn with the same identity."""
    readiness.provider_configured = True
    health = None
    if recent := store.provider_health(worker.identity.current_key(), since=time.time() - _PROVIDER_HEALTH_SECONDS):
        health, readiness.observed_at = recent
        readiness.basis = f"With the same program, profile and credentials, a turn {health}."
    if health is ProviderHealth.NOT_LAUNCHED:
        readiness.provider_configured = False
        readiness.blockers.append(RollproofError("PROVIDER_UNAVAILABLE", str(readiness.basis)))
    elif health is ProviderHealth.REJECTED:
        readiness.provider_reachable = True
        readiness.auth_ready = False
        readiness.blockers.append(RollproofError("AUTH_REJECTED", str(readiness.basis)))
    elif health is ProviderHealth.SUCCEEDED:
        readiness.provider_reachable = True
        readiness.auth_ready = True
    elif worker.profile.settings.auth == "none":
        readiness.provider_reachable = True
        readiness.auth_ready = True
        readiness.basis = "The program is installed, and its profile needs no credentials."
    else:
        readiness.unknowns += [
            "authReady: no recent turn shows that the credentials work.",
            "providerReachable: no recent turn has reached the provider.",
        ]
