"""The server's version. It names the code and the configuration that were loaded, so that a reload can be proved."""

import hashlib
from pathlib import Path

import rollproof_evidence
import rollproof_runtime
from rollproof_evidence.diagnostics import debug
from rollproof_runtime.config import Config
from rollproof_runtime.git import GitError
from rollproof_runtime.workspace.repository import Repository


def describe_version(config: Config) -> str:
    """Return the release, a digest of the code and a digest of the configuration.

    A digest is followed by "at.COMMIT" if its files are tracked in a repository and match that commit.
    """
    packages = [Path(package.__path__[0]) for package in (rollproof_evidence, rollproof_runtime)]
    code = hashlib.sha256()
    for package in packages:
        for path in sorted(package.rglob("*.py")):
            code.update(f"{path.relative_to(package)}\0".encode() + path.read_bytes())
    parts = ["code", code.hexdigest()[:12], *_commit_suffix(packages[0], packages), "config", config.digest[:12]]
    if config.path:
        parts += _commit_suffix(config.path.resolve().parent, [config.path.resolve()])
    return f"{rollproof_evidence.__version__}+{'.'.join(parts)}"


def _commit_suffix(folder: Path, paths: list[Path]) -> list[str]:
    try:
        repository = Repository.discover(str(folder))
        pathspecs = [f":(literal){path}" for path in paths]
        repository.git.run("ls-files", "--error-unmatch", "--", *pathspecs)
        head = repository.head()
        return ["at", head] if head and not repository.status(*pathspecs).dirty else []
    except GitError as error:
        debug(f"The version names no commit for {folder}: {error.message}")
        return []
