"""Whether a worker can start: READY needs every part known good, and BLOCKED a known obstacle."""

import hashlib
import json
import os
import time
from dataclasses import dataclass, field
from enum import StrEnum

from rollproof_evidence.errors import RollproofError
from rollproof_runtime import profiles
from rollproof_runtime.agents import occupancy, verifiers, workspaces
from rollproof_runtime.agents.records import ProviderHealth, ProviderIdentity, Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.process import environment
from rollproof_runtime.profiles import Profile
from rollproof_runtime.providers.programs import NETWORK_VARIABLES, PROGRAMS

_PROVIDER_HEALTH_SECONDS = 600
"""How long a turn's success, or a rejection, speaks for the provider."""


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
    """None is unknown."""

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
    def dispatch(self) -> DispatchState:
        return (
            DispatchState.BLOCKED if self.blockers else DispatchState.UNKNOWN if self.unknowns else DispatchState.READY
        )


def find_profile(config: Config, workspace: Workspace, name: str) -> Profile:
    found = profiles.catalogue(config, workspace.root)
    if name not in found.profiles:
        known = ", ".join(found.profiles) or "none"
        problems = "".join(f" {problem}" for problem in found.problems[:3])
        raise RollproofError("UNKNOWN_PROFILE", f"No profile is named {name!r}. There are: {known}.{problems}")
    return found.profiles[name]


def find_worker(profile: Profile, root: str) -> Worker:
    settings, known = profile.settings, PROGRAMS[profile.settings.provider]
    own = [name for name in os.environ if name.startswith(known.variables)]
    network = [name for name in os.environ if name.startswith(NETWORK_VARIABLES) and settings.provider != "command"]
    variables = environment.minimal((*own, *network, *settings.pass_env)) | settings.env
    name, *arguments = settings.command or known.command
    arguments += [word for word in known.command[1:] if word not in arguments]
    program = environment.find_program(name, root, variables.get("PATH"))
    if program is None:
        raise RollproofError("PROVIDER_UNAVAILABLE", f"{name} is not installed, or not on PATH.")
    credentials = [(each, variables.get(each)) for each in sorted(("HOME", *own, *network, *settings.pass_env))]
    digest = hashlib.sha256(json.dumps([program, settings.model_dump(), profile.body, credentials]).encode())
    files = (program, *known.credential_files(variables))
    return Worker(profile, (program, *arguments), variables, ProviderIdentity(digest.hexdigest(), files))


def refuse_if_no_room(config: Config, store: AgentStore, workspace: Workspace) -> None:
    occupancy.refuse_if_busy(store, workspace.checkout)
    active = store.active()
    if len(active) >= config.file.agents.max_concurrent:
        raise RollproofError("NO_EXECUTION_CAPACITY", f"{len(active)} agents are running, which is the limit.")


def assess_readiness(
    config: Config, store: AgentStore, workspace: Workspace, name: str, toolchain_id: str | None
) -> Readiness:
    """Starts no provider."""
    found = Readiness()
    try:
        profile = find_profile(config, workspace, name)
        found.profile_resolved, found.provider_configured = True, False
        _assess_provider(found, store, find_worker(profile, workspace.root))
    except RollproofError as error:
        found.blockers.append(error)
    try:
        workspaces.refuse_if_moved(workspace)
    except RollproofError as error:
        found.runtime_ready = False
        found.blockers.append(error)
    try:
        refuse_if_no_room(config, store, workspace)
    except RollproofError as error:
        found.capacity_available = False
        found.blockers.append(error)
    if toolchain_id is not None:
        try:
            verifiers.resolve_commands(config, toolchain_id, workspace.root)
            found.toolchain_available = True
        except RollproofError as error:
            found.toolchain_available = False
            found.blockers.append(error)
    return found


def _assess_provider(found: Readiness, store: AgentStore, worker: Worker) -> None:
    found.provider_configured = True
    contact, found.observed_at = store.contact(worker.identity.key(), time.time() - _PROVIDER_HEALTH_SECONDS) or (
        None,
        None,
    )
    if contact:
        found.basis = f"With the same program, profile and credentials, a turn {contact}."
    if contact is ProviderHealth.NOT_LAUNCHED:
        found.provider_configured = False
        found.blockers.append(RollproofError("PROVIDER_UNAVAILABLE", str(found.basis)))
    elif contact in (ProviderHealth.SUCCEEDED, ProviderHealth.REJECTED):
        found.provider_reachable, found.auth_ready = True, contact is ProviderHealth.SUCCEEDED
        if not found.auth_ready:
            found.blockers.append(RollproofError("AUTH_REJECTED", str(found.basis)))
    elif worker.profile.settings.auth == "none":
        found.auth_ready = found.provider_reachable = True
        found.basis = "The program is installed, and its profile needs no credentials."
    else:
        found.unknowns += [
            "authReady: no recent turn shows that the credentials work.",
            "providerReachable: no recent turn has reached the provider.",
        ]
