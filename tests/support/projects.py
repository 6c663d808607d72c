import json
import os
import pty
import re
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rollproof_evidence import layout
from tests.support import launcher
from tests.support.processes import ROLLPROOF
from tests.support.repositories import Repo

_EXIT_CODES = {"PASS": (0,), "FAIL": (1, 2), "UNKNOWN": (3,), "WAITING": (4,)}


@dataclass
class Answer:
    exit_code: int
    json: dict
    text: str

    def __getitem__(self, key):
        return self.json[key]

    @property
    def outcome(self):
        return self.exit_code, self.json["code"]

    @property
    def states(self):
        return {step["step"]: step["verdict"] for step in self["steps"] if step["code"] != "LEFT_OUT"}

    def step(self, name):
        return next(step for step in self["steps"] if step["step"] == name)

    def item(self, kind, name):
        return next(item for item in self[kind] if item["name"] == name)

    def records(self):
        return layout.read_chain(Path(self["evidenceDir"])).records

    def blob(self, digest):
        return Path(self["evidenceDir"], "blobs", digest).read_text()


def rollproof(*arguments, cwd=None, stdin=subprocess.DEVNULL, program=ROLLPROOF, **variables):
    done = launcher.run([program, *map(str, arguments), "--json"], cwd, os.environ | variables, stdin)
    if "--debug" not in arguments and "ROLLPROOF_DEBUG" not in variables:
        assert not re.search("^Traceback", done.stderr, re.MULTILINE), done.stderr  # A quoted log is indented.
    answer = Answer(done.returncode, json.loads(done.stdout), done.stderr)
    assert answer.exit_code in _EXIT_CODES[answer["verdict"]]
    return answer


@contextmanager
def typing(line):
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, f"{line}\n".encode())
        yield terminal
    finally:
        os.close(keyboard)
        os.close(terminal)


class Project:
    """A user's checkout on the branch `change`, its bare upstream, and a maintainer's clone of that."""

    def __init__(self, folder):
        self.upstream = Repo(folder / "upstream.git")
        self.maintainer = Repo(folder / "maintainer")
        self.checkout = Repo(folder / "the checkout")
        self.playbook_path = folder / "rollout.yaml"

    @classmethod
    def create(cls, folder, *flags):
        project = cls(folder)
        Repo.empty(project.upstream.path, "--bare", *flags)
        Repo.seeded(project.maintainer.path, *flags).git("push", project.upstream.path, "main")
        Repo(folder).git("clone", "--origin=upstream", project.upstream.path, project.checkout.path)
        project.checkout.git("checkout", "-b", "change")
        project.checkout.commit("Add the feature", {"src/feature.txt": "feature\n"})
        project.playbook()
        return project

    def playbook(self, **keys):
        playbook = {"version": 1, "name": "feature", "upstream": {"remote": "upstream"}, "change": {"source": "change"}}
        self.playbook_path.write_text(json.dumps(playbook | keys, indent=1))

    def move_upstream(self, files, message="Move on"):
        self.maintainer.git("pull", "--ff-only", self.upstream.path, "main")
        head = self.maintainer.commit(message, files)
        self.maintainer.git("push", self.upstream.path, "main")
        return head

    def local_pulls(self):
        return [json.loads(path.read_text()) for path in (self.upstream.path / "rollproof/pulls").glob("*.json")]

    def __call__(self, *arguments, **options):
        return rollproof(*arguments, "--playbook", self.playbook_path, cwd=self.checkout.path, **options)

    def spawn(self, task):
        interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
        argv = [ROLLPROOF, task, "--playbook", self.playbook_path]
        return subprocess.Popen(
            argv, cwd=self.checkout.path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=interruptible
        )

    def checked(self, **keys):
        self.playbook(**keys)
        assert self("port").exit_code == 0
        return self("check")

    def approve(self, typed=None):
        with typing(typed or self("status")["head"][:7]) as terminal:
            return self("approve", stdin=terminal)

    def roll_out(self, **variables):
        assert self("run", **variables).exit_code == 4
        assert self.approve().exit_code == 0
        return self("run", **variables)
