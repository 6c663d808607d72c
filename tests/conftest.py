import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.deployments import Deployment
from tests.support.github import server as stand_in
from tests.support.projects import Project
from tests.support.releases import Releases
from tests.support.repositories import Repo
from tests.support.servers import Workspace, serving
from tests.support.surfaces import ConfiguredServer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _nothing_of_the_user(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("GIT_", "ROLLPROOF_", "XDG_", "GH_", "GITHUB_", "INVOKE_")) or name == "VIRTUAL_ENV":
                patch.delenv(name)
        home = tmp_path_factory.mktemp("user")
        (home / ".gitconfig").write_text("[user]\nname = Tester\nemail = tester@localhost\n")
        patch.setenv("HOME", str(home))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "rollproof-home"))
    return tmp_path / "rollproof-home"


@pytest.fixture
def repo(tmp_path):
    return Repo.seeded(tmp_path / "repo")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), root=tmp_path_factory.getbasetemp()) as shared:
        yield shared


@pytest.fixture
def workspace(server, repo):
    """Opened at its first call, so a test can prepare the repository first."""
    with Workspace(server, repo.path) as opened:
        yield opened


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path)


@pytest.fixture
def github(project, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", stand_in.TOKEN)
    with stand_in.hosting(project) as server:
        project.playbook(forge=server.forge)
        yield server


@pytest.fixture
def deployment(project, tmp_path):
    deployment = Deployment(project, tmp_path / "deployed")
    yield deployment
    deployment.stop()


@pytest.fixture
def releases(project):
    releases = Releases(project)
    yield releases
    releases.stop_servers()


@pytest.fixture
def configured(tmp_path):
    (tmp_path / "configured").mkdir()
    return ConfiguredServer(tmp_path / "configured")
