"""Run the demo: two changes from one playbook to a running server, one that `preview` stops, and a rollback."""

import os
import secrets
import shlex
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

from rollproof_evidence import home, keys
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli import list_view, run_deployments, run_steps
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.deploy import instances
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.onboarding import demo
from rollproof_playbooks.playbook import environments, file
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.project import open_project
from rollproof_playbooks.rollout import selection
from rollproof_playbooks.step_specs import Step
from rollproof_playbooks.steps import approve
from rollproof_runtime.process import marks


def run(screen: Screen) -> Answer:
    """Return the answer for the first change, with the others under `later`. Stop at the first that does not pass."""
    project = demo.create()
    screen.say(f"Created a project in {project}, with its own upstream and data folder.")
    screen.say("Its checkout is dirty, upstream has moved, and its branch turns on the runtime's agent tools.")
    parts: list[Callable[[], Answer]] = [
        partial(_roll_out, screen, RolloutFlags(playbook=demo.FIRST_CHANGE_FILE)),
        partial(_roll_out, screen, RolloutFlags(source=demo.SECOND_CHANGE)),
        partial(_try_breaking_change, screen),
        partial(_show, screen, "rollback", partial(run_deployments.roll_back, screen, None, None, None)),
        partial(_show, screen, "verify", partial(run_deployments.verify, screen, None, None, None, with_e2e=False)),
        partial(_show, screen, "list", partial(_list, screen)),
    ]
    answers = []
    with chdir(project), _own_data_folder(project.with_name("home")):
        try:
            for part in parts:
                answers.append(part())
                if answers[-1]["verdict"] is not Verdict.PASS:
                    break
        finally:
            runtime = environments.select_one(file.load(None).playbook, None).runtime
            instances.stop_running(Service.real(runtime, {}))
    first, *later = answers
    screen.say("\nThe demo's server is stopped. To read the first change's report, run:")
    screen.say(f"rollproof evidence.report --dir {shlex.quote(first['evidenceDir'])} --out report.html")
    if answers[-1]["verdict"] is not Verdict.PASS:
        first = first | {"verdict": answers[-1]["verdict"], "code": answers[-1]["code"]}
    return first | {"project": str(project), "later": later}


def _roll_out(screen: Screen, flags: RolloutFlags) -> Answer:
    run_all = partial(run_steps.run_all, screen, selection.select(flags), rehearsal=False)
    answer = _show(screen, f"run{flags.format()}", run_all)
    if answer["verdict"] is not Verdict.WAITING:
        return answer
    approval = partial(
        approve.ask_person, lambda status: screen.say("Here a person types the head's id. The demo skips that.")
    )
    _show(screen, f"approve{flags.format()}", partial(run_steps.run_one, screen, flags, Step.APPROVE, approval))
    return _show(screen, f"run{flags.format()}", run_all)


def _try_breaking_change(screen: Screen) -> Answer:
    """Pass only if `preview` has stopped the change."""
    screen.say("\nThe next change passes its tests, but takes tools away from the server's users.")
    flags = RolloutFlags(source=f"{demo.FIRST_CHANGE}..{demo.BREAKING_CHANGE}", name=demo.BREAKING_CHANGE)
    answer = _show(
        screen, f"run{flags.format()}", partial(run_steps.run_all, screen, selection.select(flags), rehearsal=False)
    )
    if answer["code"] != "SCHEMA_BREAKING":
        return answer | {"verdict": Verdict.FAIL}
    screen.say("That is the expected end: nothing was pushed, merged or served.")
    return {"verdict": Verdict.PASS, "code": "STOPPED_AS_EXPECTED", "run": answer}


def _show(screen: Screen, task: str, work: Callable[[], Answer]) -> Answer:
    screen.say(f"\n$ rollproof {task}")
    return work()


def _list(screen: Screen) -> Answer:
    with open_project(file.load(None), Progress()) as project:
        return list_view.show(screen, project)


@contextmanager
def _own_data_folder(folder: Path) -> Iterator[None]:
    """Keep the demo out of the user's rollouts and environments. Their key signs, so they can verify its evidence."""
    keys.load_signer()
    saved = dict(os.environ)
    os.environ[keys.KEY_VARIABLE] = str(keys.signing_key_path().absolute())
    os.environ[home.HOME_VARIABLE] = str(folder)
    os.environ["ROLLPROOF_TOKEN"] = secrets.token_urlsafe()
    os.environ.pop(marks.MARK_VARIABLE, None)  # A check may run the demo. What it merges is only its own project.
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)
