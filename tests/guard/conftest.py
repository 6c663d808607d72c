import pytest

from tests.support.repositories import Repo


@pytest.fixture(scope="session")
def shared_repo(tmp_path_factory):
    """One repository for all the cases that are only judged, and never run."""
    return Repo.seeded(tmp_path_factory.mktemp("guarded") / "repo")


@pytest.fixture(autouse=True)
def _clear_guard_variables(monkeypatch):
    for name in ("DEVLOOPS_MAIN_AGENT_READONLY", "DEVLOOPS_RUN_ID"):
        monkeypatch.delenv(name, raising=False)
