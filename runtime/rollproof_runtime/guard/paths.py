"""Where a write lands: links resolved, and judged by the repository that holds the target."""

import os

from rollproof_runtime.guard import policy
from rollproof_runtime.guard.acts import Replace, Write, WriteInFolder

HOOK_FILES = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "pi": ".pi/extensions/rollproof-guard.ts",
    "opencode": ".opencode/plugins/rollproof-guard.js",
}
# A project's or the user's. The further ones can turn hooks off, or set the variables that make a delegate.
_SETTINGS = (*HOOK_FILES.values(), ".claude/settings.local.json", ".codex/config.toml", ".gemini/.env")
_MOVED_SETTINGS = {"CLAUDE_CONFIG_DIR": ("settings.json",), "CODEX_HOME": ("hooks.json", "config.toml")}
_KEPT = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
LARGE_INDEX_BYTES = 1_000_000
_PIPE_BYTES = 8192
_SEARCH_DEPTH, _SEARCH_FOLDERS = 3, 500


def find_protected_write(writes: list[Write], environment: dict[str, str]) -> tuple[Write, str] | None:
    """A write that the main agent may not make, and why. One git process serves many paths."""
    endings = tuple(f"/{name}" for name in _SETTINGS) + tuple(
        os.path.join(os.path.realpath(environment[variable]), name)
        for variable, files in _MOVED_SETTINGS.items()
        for name in files
        if environment.get(variable)
    )
    holders: dict[str, tuple[str, bool] | None] = {}
    inside: dict[str, dict[str, Write]] = {}
    for write in writes:
        path = _resolved(write)
        if _is_settings(write, path, endings):
            return write, policy.IN_HOOK_SETTINGS
        holder = _holder(path if _is_folder(path) else os.path.dirname(path), holders)
        if holder is None:
            if isinstance(write, Replace) and _is_folder(path) and _holds_repository(path):
                return write, policy.HOLDS_REPOSITORY
            continue
        top, is_git_folder = holder
        name = path[len(top) :].lstrip("/")
        if is_git_folder or ".git" in name.split("/"):
            return write, policy.IN_GIT_FOLDER
        if not name:
            return write, policy.HOLDS_REPOSITORY if isinstance(write, Replace) else policy.IN_WORKTREE
        inside.setdefault(top, {})[f"./{name}"] = write  # With "./", no name reads as pathspec magic.
    for top, named in inside.items():
        ignored = _ignored(top, list(named), environment)
        for name, write in named.items():
            if name not in ignored and not _is_ignored_as_folder(top, name, write, environment):
                return write, policy.IN_WORKTREE
    return None


def find_worktree_root(folder: str) -> str | None:
    holder = _holder(os.path.realpath(folder), {})
    return holder[0] if holder and not holder[1] else None


def run_git(folder: str, arguments: list[str], environment: dict[str, str], stdin: bytes = b"") -> str:
    """A question whose exit code 1 means "none". rollproof_runtime.git takes longer to import than this may run."""
    variables = {name: value for name, value in environment.items() if not name.startswith("GIT_") or name in _KEPT}
    (given, giving), (answer, answering), (stderr, complaining) = os.pipe(), os.pipe(), os.pipe()
    with open(answer, "rb") as output, open(stderr, "rb") as errors:
        try:
            os.write(giving, stdin)  # No more than a pipe holds.
            streams = [(os.POSIX_SPAWN_DUP2, end, n) for n, end in enumerate((given, answering, complaining))]
            argv = ["git", "-C", folder, "-c", "core.fsmonitor=false", *arguments]
            child = os.posix_spawnp("git", argv, variables, file_actions=streams)
        finally:
            for end in (given, giving, answering, complaining):
                os.close(end)
        said, complained = os.fsdecode(output.read()), os.fsdecode(errors.read())
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) not in (0, 1):
        raise OSError(f"git failed in {folder}: {complained.strip()}")
    return said


def _resolved(write: Write) -> str:
    folder, name = os.path.split(write.path)
    if isinstance(write, Replace) and name not in ("", ".", ".."):
        return os.path.join(os.path.realpath(folder), name)
    return os.path.realpath(write.path)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _is_settings(write: Write, path: str, endings: tuple[str, ...]) -> bool:
    if path.endswith(endings) or os.path.normpath(write.path).endswith(endings):
        return True
    if not isinstance(write, Replace):
        return False
    below = (name[len(folder) :] for name in endings for folder in _folders_of(name) if path.endswith(folder))
    return any(os.path.lexists(path + rest) for rest in below)


def _folders_of(name: str) -> tuple[str, str]:
    return os.path.dirname(name), os.path.dirname(os.path.dirname(name))


def _holder(folder: str, known: dict[str, tuple[str, bool] | None]) -> tuple[str, bool] | None:
    """The nearest worktree's top or git folder, and whether it is the latter."""
    passed = []
    while folder not in known:
        passed.append(folder)
        if _is_top(folder):
            known[folder] = folder, False
        elif os.path.isfile(f"{folder}/HEAD") and os.path.isdir(f"{folder}/objects"):
            known[folder] = folder, True
        elif folder == os.path.dirname(folder):
            known[folder] = None
        else:
            folder = os.path.dirname(folder)
    known.update(dict.fromkeys(passed, known[folder]))
    return known[folder]


def _is_top(folder: str) -> bool:
    return os.path.exists(f"{folder}/.git/HEAD") or os.path.isfile(f"{folder}/.git")


def _holds_repository(path: str) -> bool:
    """The one that the hook runs in, or another near the surface."""
    if f"{find_worktree_root(os.curdir)}/".startswith(os.path.join(path, "")):
        return True
    for count, (folder, below, _) in enumerate(os.walk(path)):
        if _is_top(folder):
            return True
        if count == _SEARCH_FOLDERS:
            break
        if folder.count("/") - path.count("/") >= _SEARCH_DEPTH:
            below.clear()
    return False


def _ignored(top: str, names: list[str], environment: dict[str, str]) -> set[str]:
    """A tracked file is not ignored whatever the patterns say, nor is a folder that holds one."""
    batches = [b""]
    for name in map(os.fsencode, names):
        if len(name) >= _PIPE_BYTES:
            raise ValueError(f"a path is longer than {_PIPE_BYTES} bytes")
        if len(batches[-1]) + len(name) >= _PIPE_BYTES:
            batches.append(b"")
        batches[-1] += name + b"\0"

    def asked(*flags: str) -> set[str]:
        question = ["check-ignore", "--stdin", "-z", *flags]
        return {name for batch in batches for name in run_git(top, question, environment, batch).split("\0")[:-1]}

    index = f"{top}/.git/index"
    if len(names) == 1 and os.path.isfile(index) and os.path.getsize(index) > LARGE_INDEX_BYTES:
        matched = asked("--no-index")  # Loading the index would take git longer than all the rest.
        if not matched or _is_absent(index, names[0].removeprefix("./")):
            return matched
    return asked()


def _is_absent(index: str, name: str) -> bool:
    """Up to version 3, an index that is neither split nor sparse spells out every path that it tracks."""
    import mmap

    folder = os.path.dirname(index)
    is_split = any(each.startswith("sharedindex.") for each in os.listdir(folder))
    if is_split or os.path.exists(f"{folder}/info/sparse-checkout"):
        return False
    with open(index, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content[:8] in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3") and content.find(os.fsencode(name)) < 0


def _is_ignored_as_folder(top: str, name: str, write: Write, environment: dict[str, str]) -> bool:
    """`build/` matches only a folder that exists, and `*.pyc` never matches the folder that holds nothing else."""
    path = os.path.join(top, name)
    if isinstance(write, Replace) and _is_folder(path) and os.listdir(path):
        question = ["--literal-pathspecs", "ls-files", "--cached", "--others", "--exclude-standard", "--", name]
        return not run_git(top, question, environment)
    if isinstance(write, WriteInFolder) or (isinstance(write, Replace) and not os.path.lexists(path)):
        return f"{name}/any" in _ignored(top, [f"{name}/any"], environment)
    return False
