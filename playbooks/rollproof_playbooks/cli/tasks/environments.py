"""Tasks that work on environments, with or without a rollout."""

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, step_command
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.step_specs import Step

_ALL_BY_DEFAULT = "One environment. Default: all of them, in order."
_NEEDED_FOR_SEVERAL = "The environment. It may be left out if the playbook has only one."


@step_command(Step.DEPLOY, env=_ALL_BY_DEFAULT, ref="A commit of the environment's branch. Default: upstream's tip.")
def deploy(screen: Screen, env: str | None = None, ref: str | None = None, playbook: str | None = None) -> Answer:
    from rollproof_playbooks.cli import run_deployments

    return run_deployments.deploy(screen, playbook, env, ref)


@command(
    env=_ALL_BY_DEFAULT,
    ref="The commit that must be serving. Default: the one that was proved there last.",
    e2e="Also make the playbook's e2e calls.",
)
def verify(
    screen: Screen, env: str | None = None, ref: str | None = None, e2e: bool = False, playbook: str | None = None
) -> Answer:
    """Ask whether each environment still serves what was proved. It changes nothing, so it suits cron."""
    from rollproof_playbooks.cli import run_deployments

    return run_deployments.verify(screen, playbook, env, ref, with_e2e=e2e)


@command(env=_NEEDED_FOR_SEVERAL, to="A commit that was proved there. Default: the previous one.")
def rollback(screen: Screen, env: str | None = None, to: str | None = None, playbook: str | None = None) -> Answer:
    """Return an environment to a commit that was proved there, prove it again, and hold the environment."""
    from rollproof_playbooks.cli import run_deployments

    return run_deployments.roll_back(screen, playbook, env, to)


@command("list")
def list_all(screen: Screen, playbook: str | None = None) -> Answer:
    """List this repository's rollouts, and what was last deployed to each environment."""
    from rollproof_playbooks.cli import list_view
    from rollproof_playbooks.playbook import file
    from rollproof_playbooks.progress import Progress
    from rollproof_playbooks.project import open_project

    with open_project(file.load(playbook), Progress()) as project:
        return list_view.show(screen, project)


@command(env=_NEEDED_FOR_SEVERAL)
def stop(screen: Screen, env: str | None = None, playbook: str | None = None) -> Answer:
    """Stop the process that Rollproof started in an environment."""
    from rollproof_playbooks.deploy import instances
    from rollproof_playbooks.deploy.service import Service
    from rollproof_playbooks.playbook import environments, file

    service = Service.real(environments.select_one(file.load(playbook).playbook, env).runtime, {})
    process = instances.stop_running(service)
    verdict = Verdict.UNKNOWN if instances.find_running(service) else Verdict.PASS
    screen.row(verdict, "stop", f"Stopped process {process.pid}." if process else "No managed process was running.")
    return {"verdict": verdict, "stopped": process.pid if process else None}
