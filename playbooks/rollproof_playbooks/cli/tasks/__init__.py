"""The tasks. Each imports what it needs as it runs, so that --help stays quick."""

from invoke.collection import Collection

from rollproof_playbooks.cli.tasks import agents, approvals, ci, evidence, guard, onboarding, replay, rollout, servers

ns = Collection(
    onboarding.demo,
    onboarding.init,
    onboarding.doctor,
    *rollout.TASKS,
    ci.ci,
    approvals.approve,
    approvals.attest,
    servers.serve,
    servers.schema,
    servers.contract,
    Collection("replay", *replay.TASKS),
    Collection("runtime", servers.stop),
    Collection("guard", *guard.TASKS),
    Collection("agents", agents.list_agents, agents.show, agents.cancel, agents.clean),
    Collection("evidence", evidence.verify, evidence.report, evidence.export, evidence.trust, evidence.key),
)
