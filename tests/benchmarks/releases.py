"""Many changes in one repository: installs, disk, `verify` and `list`."""

import subprocess
import sys
from pathlib import Path

from rollproof_evidence import home
from tests.benchmarks.measuring import commit_quickly, medians, program, ratio_row, row
from tests.support import launcher
from tests.support.processes import ROLLPROOF
from tests.support.projects import Project
from tests.support.releases import Releases


def _disk_usage(*paths, excluded=()):
    argv = ["du", "-sk", "--total", *(f"--exclude={name}" for name in excluded), *paths]
    return int(subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split()[-2])


def many_rollouts(inputs):
    launcher.is_enabled = True  # Only to make the rollouts. What is timed is the real program.
    folder = inputs.folder / "releases"
    folder.mkdir()
    project = Project.create(folder)
    commit_quickly(project.maintainer, [{f"src/m{n // 50}/f{n}.py": f"# {n}\n" * 500 for n in range(1000)}])
    project.maintainer.sh(f"git reset -q --hard; git push -q {project.upstream.path} main")
    releases = Releases(project)
    log = folder / "installs"
    releases.begin(setup=[f"cat README.md > /dev/null; [ ! -f .git ] || echo x >> {log}"])
    try:
        for number in range(20):
            releases.branch(f"change{number}")
            assert releases.ship().exit_code == 0
        installs = len(log.read_text().split()) - 1
        yield row("Installs in the worktree, for 19 more changes", str(installs), "", "", "0", not installs)

        here = project.checkout.path
        sdk = program(sys.executable, "-c", "import mcp")
        verify, importing = medians(program(ROLLPROOF, "verify", cwd=here), sdk)
        yield ratio_row("`verify`, on a healthy environment", verify, "importing the SDK", importing, 1.2)

        assert releases("clean", "--all").exit_code == 0
        project.maintainer.git("clone", "--no-hardlinks", project.upstream.path, folder / "one-clone")
        data = home.data_dir()
        own_folders = [*data.glob("rollouts/change*"), *data.glob("served/*"), _repository_folder(releases)]
        ours = _disk_usage(*own_folders, excluded=["evidence"]) / 1000
        theirs = _disk_usage(folder / "one-clone") / 1000
        beside = f"one clone with its checkout: {theirs:.1f} MB"
        yield row(
            "Disk after 20 rollouts and `clean --all`",
            f"{ours:.1f} MB",
            beside,
            f"{ours / theirs:.2f}x",
            "3x",
            ours <= 3 * theirs,
        )

        for number in range(20, 200):
            releases.branch(f"change{number}")
            assert releases.ship().exit_code == 0
        listing, status = medians(program(ROLLPROOF, "list", cwd=here), program(ROLLPROOF, "status", cwd=here))
        yield ratio_row("`list`, with 200 rollouts and deployments", listing, "`status`", status, 2)
    finally:
        launcher.is_enabled = False
        releases.stop_servers()


def _repository_folder(releases):
    return Path(releases("status").step("port")["worktree"]).parents[1]


BENCHMARKS = (many_rollouts,)
