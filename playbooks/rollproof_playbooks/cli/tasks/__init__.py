"""The tasks. Each task imports what it needs when it runs, so that --help stays quick."""

from invoke.collection import Collection

from rollproof_playbooks.cli.tasks import (
    agents,
    approvals,
    ci,
    environments,
    evidence,
    guard,
    onboarding,
    replay,
    rollout,
    servers,
)

_STEPS_WITH_FLAGS = (
    rollout.port,
    rollout.check,
    ci.ci,
    approvals.attest,
    approvals.approve,
    environments.deploy,
    servers.schema,
    servers.e2e,
)

ns = Collection(
    onboarding.demo,
    onboarding.init,
    onboarding.doctor,
    rollout.run,
    rollout.rehearse,
    rollout.status,
    environments.list_all,
    environments.verify,
    environments.rollback,
    rollout.clean,
    *rollout.create_step_tasks(_STEPS_WITH_FLAGS),
    servers.compat,
    servers.login,
    servers.serve,
    servers.contract,
    Collection("replay", *replay.TASKS),
    Collection("runtime", environments.stop),
    Collection("guard", *guard.TASKS),
    Collection("agents", agents.list_agents, agents.show, agents.cancel, agents.clean),
    Collection(
        "evidence",
        evidence.verify,
        evidence.report,
        evidence.export,
        evidence.import_evidence,
        evidence.trust,
        evidence.key,
    ),
)
