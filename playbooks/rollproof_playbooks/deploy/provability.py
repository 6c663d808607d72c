"""Tell in advance whether the commit that a reload command deploys can be proved."""

from rollproof_evidence import layout
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.deploy import history
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.project import Project

_ADVICE = (
    "Put the commit in the server's version (the reload command gets it as ROLLPROOF_COMMIT), or set `probe` to a "
    "command that prints the commit that is being served."
)
_TIMEOUT_SECONDS = 10


def find_problem(project: Project, environment: Environment) -> str | None:
    """Return why the revision will not be provable there, with the fix. None if nothing suggests that."""
    runtime = environment.runtime
    if runtime.start or runtime.probe:
        return None
    service = Service.real(runtime, project.variables)
    proved = history.from_records(layout.read_trusted_records(service.evidence)).proved
    if proved and proved.reloaded and proved.reloaded.proved_by != "probe":
        return None

    from rollproof_playbooks.deploy import observation  # The MCP SDK is slow to import.
    from rollproof_playbooks.deploy.target import ObservedTarget

    target = ObservedTarget(service, project.work_areas.reading_git(), project.redactor)
    try:
        now = observation.observe_server(target, _TIMEOUT_SECONDS, needs_instances=False)
    except RollproofError as error:
        return f"It could not be asked whether the revision will be provable. {project.redact(error.message)}"
    if now.silence:
        return (
            f"No server answers, and the revision will not be provable unless its version names the commit. {_ADVICE}"
        )
    if not observation.find_commits(target.git, now):
        version = project.redact(str(now.version))
        return f"The revision will not be provable: the server's version, {version!r}, names no commit. {_ADVICE}"
    return None
