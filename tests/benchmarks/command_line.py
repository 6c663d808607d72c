import sys

from tests.benchmarks.measuring import medians, program, ratio_row
from tests.support.processes import ROLLPROOF
from tests.support.projects import Project


def command_line(inputs):
    project = Project.create(inputs.folder / "project")
    project.playbook(forge={"kind": "local"}, checks={"unit": "true"})
    assert project("run").exit_code == 4
    status = program(ROLLPROOF, "status", "--playbook", project.playbook_path, cwd=project.checkout.path)
    helped, shown, invoke = medians(
        program(ROLLPROOF, "--help"), status, program(sys.executable, "-c", "import invoke")
    )
    yield ratio_row("`--help`", helped, "importing invoke", invoke, 1.5)
    yield ratio_row("`status`", shown, "importing invoke", invoke, 2.5)


BENCHMARKS = (command_line,)
