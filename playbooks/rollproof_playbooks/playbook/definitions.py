"""The digests of the playbook keys that define each step. An edit to one of those keys makes a record STALE. No I/O."""

import hashlib

from rollproof_playbooks.playbook.commands import STRICT_SHELL
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.step_specs import SPECS, Phase, Step, steps_where

SERVER_STEPS = steps_where(lambda spec: spec.phase is Phase.DEPLOY and spec.in_pipeline)
"""The steps that serve a commit and examine the server."""

_ALL_KEYS = set(Playbook.model_fields) - {"version", "name"}
_KEYS_THAT_DEFINE_NOTHING = {"forge": {"timeout"}}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def definition_digest(playbook: Playbook, step: Step) -> str:
    """Return the digest of the playbook keys that define a step."""
    keys = set(SPECS[step].playbook_keys or _ALL_KEYS)
    # Release 0.2.0 had no strict shell. What it proved is reopened before the merge, but not after it.
    context = STRICT_SHELL if SPECS[step].is_about_head else None
    return digest(
        playbook.model_dump_json(
            include=keys, exclude=_KEYS_THAT_DEFINE_NOTHING, exclude_defaults=True, context=context
        )
    )


def server_definitions(environment: Environment) -> dict[Step, str]:
    """Return the digest of each of SERVER_STEPS that an environment has."""
    playbook = environment.playbook
    return {step: definition_digest(playbook, step) for step in SERVER_STEPS if not lacks_keys(playbook, step)}


def lacks_keys(playbook: Playbook, step: Step) -> bool:
    """Tell whether a step is left out, because the playbook does not have the key that it needs."""
    key = SPECS[step].left_out_without
    return key is not None and not getattr(playbook, key)


def target_digest(playbook: Playbook) -> str:
    """Return the digest of the remote and the branch that a change goes to. The remote's URL may hold a password."""
    return digest(playbook.upstream.model_dump_json())
