"""Find out whether a write lands on a protected path.

Links are resolved first, and the target is judged by the repository that holds it.
"""

import os

from rollproof_runtime.guard import GuardError, debug, policy
from rollproof_runtime.guard.acts import Replace, Write, WriteInFolder
from rollproof_runtime.guard.policy import ProtectedWrite

HOOK_FILES = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "pi": ".pi/extensions/rollproof-guard.ts",
    "opencode": ".opencode/plugins/rollproof-guard.js",
}
# These are protected in a project and in the user's home folder alike. The last three can turn hooks off, or set
# the variables that make an agent the delegate.
_SETTINGS_FILES = (*HOOK_FILES.values(), ".claude/settings.local.json", ".codex/config.toml", ".gemini/.env")
# The variables that move a host's settings folder, with the settings files in that folder.
_RELOCATED_SETTINGS = {"CLAUDE_CONFIG_DIR": ("settings.json",), "CODEX_HOME": ("hooks.json", "config.toml")}
_KEPT_GIT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
LARGE_INDEX_BYTES = 1_000_000
_MAX_STDIN_BYTES = 8192
"""The amount that is sure to fit in a pipe. Git's input is written before git starts."""
_MAX_SEARCH_DEPTH = 3
_MAX_SEARCH_FOLDERS = 500


class _RepositoryRoot:
    """The top folder of a worktree, or a git folder such as a bare repository."""

    def __init__(self, path: str, *, is_git_folder: bool) -> None:
        self.path = path
        self.is_git_folder = is_git_folder


def find_protected_write(writes: list[Write], environment: dict[str, str]) -> ProtectedWrite | None:
    """Return a write that a read-only agent may not make, with the reason. One git process checks many paths."""
    settings_suffixes = _list_settings_suffixes(environment)
    root_cache: dict[str, _RepositoryRoot | None] = {}
    writes_by_worktree: dict[str, dict[str, Write]] = {}
    for write in writes:
        path = _resolve_target(write)
        if _changes_settings(write, path, settings_suffixes):
            return ProtectedWrite(write, policy.IN_HOOK_SETTINGS)
        root = _find_root(path if _is_real_folder(path) else os.path.dirname(path), root_cache)
        if root is None:
            if isinstance(write, Replace) and _is_real_folder(path) and _contains_repository(path):
                return ProtectedWrite(write, policy.CONTAINS_REPOSITORY)
            continue
        name = path[len(root.path) :].lstrip("/")
        if root.is_git_folder or ".git" in name.split("/"):
            return ProtectedWrite(write, policy.IN_GIT_FOLDER)
        if not name:
            reason = policy.CONTAINS_REPOSITORY if isinstance(write, Replace) else policy.IN_WORKTREE
            return ProtectedWrite(write, reason)
        # The "./" keeps git from reading a name as pathspec magic.
        writes_by_worktree.setdefault(root.path, {})[f"./{name}"] = write
    for worktree, writes_by_name in writes_by_worktree.items():
        ignored = _find_ignored(worktree, list(writes_by_name), environment)
        for name, write in writes_by_name.items():
            if name not in ignored and not _is_ignored_as_folder(worktree, name, write, environment):
                return ProtectedWrite(write, policy.IN_WORKTREE)
    return None


def find_worktree_root(folder: str) -> str | None:
    """Return the top folder of the worktree that holds `folder`, without running git."""
    root = _find_root(os.path.realpath(folder), {})
    if root is None or root.is_git_folder:
        return None
    return root.path


def run_git(folder: str, arguments: list[str], environment: dict[str, str], stdin: bytes = b"") -> str:
    """Run a git query and return its stdout. Exit code 1 means "no match", and any other failure raises OSError.

    The guard cannot use rollproof_runtime.git, because importing that module would break the speed target.
    """
    variables = {
        name: value for name, value in environment.items() if not name.startswith("GIT_") or name in _KEPT_GIT_VARIABLES
    }
    argv = ["git", "-C", folder, "-c", "core.fsmonitor=false", *arguments]
    debug(f"git {' '.join(arguments)} (in {folder})")
    stdin_read, stdin_write = os.pipe()
    stdout_read, stdout_write = os.pipe()
    stderr_read, stderr_write = os.pipe()
    redirections = [
        (os.POSIX_SPAWN_DUP2, stdin_read, 0),
        (os.POSIX_SPAWN_DUP2, stdout_write, 1),
        (os.POSIX_SPAWN_DUP2, stderr_write, 2),
    ]
    with open(stdout_read, "rb") as stdout_file, open(stderr_read, "rb") as stderr_file:
        try:
            os.write(stdin_write, stdin)  # Callers pass no more than a pipe holds, so this does not block.
            pid = os.posix_spawnp("git", argv, variables, file_actions=redirections)
        finally:
            for descriptor in (stdin_read, stdin_write, stdout_write, stderr_write):
                os.close(descriptor)
        stdout = os.fsdecode(stdout_file.read())
        stderr = os.fsdecode(stderr_file.read()).strip()
    _, wait_status = os.waitpid(pid, 0)
    exit_code = os.waitstatus_to_exitcode(wait_status)
    if exit_code:
        debug(f"git exited with code {exit_code}. {stderr}".rstrip())
    if exit_code not in (0, 1):
        raise OSError(f"git failed in {folder}: {stderr}")
    return stdout


def _list_settings_suffixes(environment: dict[str, str]) -> tuple[str, ...]:
    """Return the path endings that identify a host's settings file."""
    suffixes = [f"/{name}" for name in _SETTINGS_FILES]
    for variable, names in _RELOCATED_SETTINGS.items():
        if folder := environment.get(variable):
            suffixes += [os.path.join(os.path.realpath(folder), name) for name in names]
    return tuple(suffixes)


def _resolve_target(write: Write) -> str:
    """Return the real path that the write changes. Replacing a link changes the link, and not its target."""
    folder, name = os.path.split(write.path)
    try:
        if isinstance(write, Replace) and name not in ("", ".", ".."):
            return os.path.join(os.path.realpath(folder), name)
        return os.path.realpath(write.path)
    except ValueError as error:  # The path has a NUL byte, or a character that cannot be encoded.
        raise GuardError(f"{write.path!r} is not a valid path: {error}") from None


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _changes_settings(write: Write, path: str, settings_suffixes: tuple[str, ...]) -> bool:
    """Return whether the write changes a settings file, or removes a folder that holds such a file."""
    if path.endswith(settings_suffixes) or os.path.normpath(write.path).endswith(settings_suffixes):
        return True
    if not isinstance(write, Replace):
        return False
    for suffix in settings_suffixes:
        parent = os.path.dirname(suffix)
        for folder in (parent, os.path.dirname(parent)):
            if path.endswith(folder) and os.path.lexists(path + suffix[len(folder) :]):
                return True
    return False


def _find_root(folder: str, cache: dict[str, _RepositoryRoot | None]) -> _RepositoryRoot | None:
    """Return the nearest worktree root or git folder at or above `folder`."""
    visited = []
    while folder not in cache:
        visited.append(folder)
        if _is_worktree_root(folder):
            cache[folder] = _RepositoryRoot(folder, is_git_folder=False)
        elif os.path.isfile(f"{folder}/HEAD") and os.path.isdir(f"{folder}/objects"):
            cache[folder] = _RepositoryRoot(folder, is_git_folder=True)
        elif folder == os.path.dirname(folder):
            cache[folder] = None
        else:
            folder = os.path.dirname(folder)
    cache.update(dict.fromkeys(visited, cache[folder]))
    return cache[folder]


def _is_worktree_root(folder: str) -> bool:
    return os.path.exists(f"{folder}/.git/HEAD") or os.path.isfile(f"{folder}/.git")


def _contains_repository(path: str) -> bool:
    """Return whether a folder contains the repository that the hook runs in, or another within a few levels."""
    own_worktree = find_worktree_root(os.curdir)
    if own_worktree and f"{own_worktree}/".startswith(os.path.join(path, "")):
        return True
    for count, (folder, subfolders, _) in enumerate(os.walk(path)):
        if _is_worktree_root(folder):
            return True
        if count == _MAX_SEARCH_FOLDERS:
            break
        if folder.count("/") - path.count("/") >= _MAX_SEARCH_DEPTH:
            subfolders.clear()
    return False


def _find_ignored(worktree: str, names: list[str], environment: dict[str, str]) -> set[str]:
    """Return the names that git ignores. A tracked file, or a folder that holds one, is never ignored."""
    index_file = f"{worktree}/.git/index"
    if len(names) == 1 and os.path.isfile(index_file) and os.path.getsize(index_file) > LARGE_INDEX_BYTES:
        # Loading a large index would take git longer than the rest of the hook's run.
        matched = _run_check_ignore(worktree, names, environment, "--no-index")
        if not matched or _is_absent_from_index(index_file, names[0].removeprefix("./")):
            return matched
    return _run_check_ignore(worktree, names, environment)


def _run_check_ignore(worktree: str, names: list[str], environment: dict[str, str], *flags: str) -> set[str]:
    batches = [b""]
    for name in map(os.fsencode, names):
        if len(name) >= _MAX_STDIN_BYTES:
            raise GuardError(f"a path is longer than {_MAX_STDIN_BYTES} bytes")
        if len(batches[-1]) + len(name) >= _MAX_STDIN_BYTES:
            batches.append(b"")
        batches[-1] += name + b"\0"
    ignored: set[str] = set()
    for batch in batches:
        output = run_git(worktree, ["check-ignore", "--stdin", "-z", *flags], environment, batch)
        ignored.update(output.split("\0")[:-1])
    return ignored


def _is_absent_from_index(index_file: str, name: str) -> bool:
    """Return True only if a byte search of the index proves that `name` is not tracked.

    Up to version 3, an index that is neither split nor sparse stores every tracked path in full.
    """
    import mmap

    git_folder = os.path.dirname(index_file)
    is_split = any(entry.startswith("sharedindex.") for entry in os.listdir(git_folder))
    if is_split or os.path.exists(f"{git_folder}/info/sparse-checkout"):
        return False
    with open(index_file, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content[:8] in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3") and content.find(os.fsencode(name)) < 0


def _is_ignored_as_folder(worktree: str, name: str, write: Write, environment: dict[str, str]) -> bool:
    """Return whether the path is a folder whose content git ignores, although `check-ignore` does not match it.

    The pattern `build/` matches only a folder that exists. The pattern `*.pyc` never matches a folder, even one
    that holds nothing but such files.
    """
    path = os.path.join(worktree, name)
    if isinstance(write, Replace) and _is_real_folder(path) and os.listdir(path):
        list_unignored = ["--literal-pathspecs", "ls-files", "--cached", "--others", "--exclude-standard", "--", name]
        return not run_git(worktree, list_unignored, environment)
    if isinstance(write, WriteInFolder) or (isinstance(write, Replace) and not os.path.lexists(path)):
        sample_file = f"{name}/any"
        return sample_file in _find_ignored(worktree, [sample_file], environment)
    return False
