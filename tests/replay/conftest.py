import os
import shutil

import pytest

from tests.support import histories
from tests.support.histories import History
from tests.support.programs import TOOLS


@pytest.fixture(scope="session")
def small_python(tmp_path_factory, _nothing_of_the_user):
    """Yield the --command flag for a Python that has only pytest, with any bubblewrap from .tools added to PATH."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{TOOLS / 'bubblewrap/bin'}")
        if not shutil.which("bwrap"):
            pytest.skip("bubblewrap is not installed")
        yield "--command", f"{histories.make_venv(tmp_path_factory.mktemp('venv'))}/bin/python -m pytest"


@pytest.fixture(scope="session")
def _pinned_once(tmp_path_factory, small_python):
    history = History.create(tmp_path_factory.mktemp("history"))
    assert history.pin(*small_python, ROLLPROOF_HOME=str(history.folder / "home")).outcome == (0, "PINNED")
    return history


@pytest.fixture
def history(_pinned_once, tmp_path):
    """The task `sum`, with this test's own manifest and prompt. The repository is shared, and only read."""
    for name in ("manifest.json", "prompt.md"):
        shutil.copy(_pinned_once.folder / name, tmp_path)
    return History(tmp_path, _pinned_once.repo, _pinned_once.base, _pinned_once.fix)
