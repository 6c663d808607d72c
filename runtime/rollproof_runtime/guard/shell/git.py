"""git: which of its commands change a repository."""

import os

from rollproof_runtime.guard import acts, paths
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, Stream, is_known

_GLOBAL = "-C -c --git-dir --work-tree --namespace --config-env --super-prefix --attr-source"
_READS = """annotate blame cat-file check-attr check-ignore check-mailmap check-ref-format cherry count-objects describe
    diff diff-files diff-index diff-tree difftool for-each-ref fsck grep help log ls-files ls-remote ls-tree merge-base
    merge-tree name-rev range-diff rev-list rev-parse shortlog show show-branch show-ref status var verify-commit
    verify-pack verify-tag version whatchanged"""
_CHANGES = """add am apply checkout checkout-index cherry-pick clean commit commit-tree fast-import filter-branch
    filter-repo gc maintenance merge mergetool mktag mv pack-refs prune pull push read-tree rebase repack replace reset
    restore revert rm send-pack stage subtree switch update-index update-ref write-tree"""
_REACHING = "push send-pack subtree worktree lfs maintenance"
_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_WITH_DRY_RUN = "add clean mv prune push rm stage"
# Commands with verbs of their own, and the verbs that only read. "-" stands for none.
_READING_VERBS = {
    "bisect": "- log view visualize terms help",
    "notes": "- list show get-ref",
    "remote": "- show get-url update",
    "rerere": "status diff remaining",
    "sparse-checkout": "list check-rules",
    "stash": "list show",
    "submodule": "- status summary",
    "worktree": "- list",
}
_CHANGING_VERBS = {
    "reflog": "expire delete drop",
    "lfs": "track untrack install uninstall migrate pull push checkout prune",
}
_FILTERS = "--contains --no-contains --merged --no-merged --points-at"
_VALUED = "-m -F --message --file --format --sort --author -S -G"


def read(run: ProgramCall, seen: tuple[str, ...] = ()) -> Stream | None:
    options = Options(run.words, _GLOBAL, stops=True)
    for folder in options.values("-C"):
        run = run.inside(folder)
    if not options.operands or options.has("-h --help -v --version"):
        return None
    name, *words = options.operands
    if not is_known(name):
        run.cannot_tell("git's command is computed")
    elif words[:1] in (["-h"], ["--help"]):
        pass
    elif name == "rev-parse":
        if words[:1] in (["--short"], ["HEAD"]):
            return lambda: UNKNOWN_NAME
        top = words == ["--show-toplevel"] and is_known(run.scope.folder) and paths.find_worktree_root(run.scope.folder)
        return (lambda: top) if top else None
    elif name in _READS.split():
        run.writes(*Options(words, "--output").values("--output"))
        if name in ("rev-list", "merge-base") and not Options(words).has("--objects --format --pretty --oneline"):
            return lambda: UNKNOWN_NAME
    elif (changes := _changes(run, name, words)) is None:
        return None if name in seen else _alias(run, options, (*seen, name))
    elif changes and not _is_scratch(run, options, name):
        verb = words[:1] if name in _READING_VERBS and words and words[0].isalpha() else []
        run.does(acts.GitChange(" ".join(["git", name, *verb])))
    return None


def _is_scratch(run: ProgramCall, options: Options, name: str) -> bool:
    """Whether it stays in a repository that this very script has made."""
    elsewhere = (
        options.has("--git-dir --work-tree") or any(map(run.scope.get, _ELSEWHERE)) or UNKNOWN in run.scope.folder
    )
    here = os.path.join(os.path.realpath(run.scope.folder), "")
    return not elsewhere and name not in _REACHING.split() and here.startswith(tuple(run.shell.repositories))


def _changes(run: ProgramCall, name: str, words: list[str]) -> bool | None:
    """None for a command that is not git's own."""
    options = Options(words, _VALUED)
    if name in _CHANGES.split():
        if name == "apply":
            return options.has("--apply") or not options.has("--check --stat --numstat --summary")
        return not (options.has("--dry-run") or (name in _WITH_DRY_RUN.split() and options.has("-n")))
    if name == "submodule" and options.operand(0) == "foreach":
        script = Options(words[words.index("foreach") + 1 :], stops=True).operands
        run.inside(UNKNOWN).starts_shell(" ".join(script))
        return False
    if name in _READING_VERBS:
        return options.operand(0, "-") not in _READING_VERBS[name].split()
    if name in _CHANGING_VERBS:
        return options.operand(0) in _CHANGING_VERBS[name].split()
    match name:
        case "branch" | "tag":
            options = Options(words, "--format --sort")
            changing = "-d -D -m -M -c -C -f -u --delete --move --copy --set-upstream-to --unset-upstream"
            listing = f"-l --list {_FILTERS}" + (" -a -r --all --remotes" if name == "branch" else " -n -v --verify")
            return options.has(f"{changing} --edit-description") or bool(options.operands and not options.has(listing))
        case "fetch":  # With a destination outside refs/remotes, it makes or moves a branch.
            targets = [word.partition(":")[2] for word in options.operands[1:]]
            moves = any(target and not target.startswith(("refs/remotes/", "refs/tags/")) for target in targets)
            return moves and not options.has("--dry-run")
        case "config":
            return _configures(run, Options(words, "-f --file --type --default --blob"))
        case "symbolic-ref":
            return len(options.operands) > 1 or options.has("-d --delete")
        case "hash-object":
            return options.has("-w")
    return False if _writes_files(run, name, words) else None


def _configures(run: ProgramCall, options: Options) -> bool:
    verb = options.operand(0)
    reads = options.has("--get --get-all --get-regexp --get-urlmatch --get-color -l --list") or verb in ("get", "list")
    edits = options.has("--unset --unset-all --remove-section -e --edit") or verb == "edit"
    if reads or not (edits or len(options.operands) > 1):
        return False
    run.writes(*options.values("-f --file"))
    return not options.has("-f --file --global --system")


def _writes_files(run: ProgramCall, name: str, words: list[str]) -> bool:
    """Whether it is one of the commands that are judged by where their output goes."""
    valued = "-o -b -c -j --output --output-directory --branch --depth --origin --config --reference --template"
    options = Options(words, f"{valued} --initial-branch --filter --format --prefix")
    match name:
        case "init":
            makes_clone(run, options.operand(0, "."))
            run.makes_folder(options.operand(0, "."))
        case "clone":
            makes_clone(run, options.operand(1), options.operand(0))
        case "archive":
            run.writes(*options.values("-o --output"))
        case "format-patch" if not options.has("--stdout"):
            run.writes(options.value("-o --output-directory --output", "."), how=acts.WriteInFolder)
        case "bundle" if options.operand(0) == "create" and options.operand(1) != "-":
            run.writes(options.operand(1))
        case "merge-file" if not options.has("-p --stdout"):
            run.writes(options.operand(0))
        case _:
            return name in ("format-patch", "bundle", "merge-file")
    return True


def makes_clone(run: ProgramCall, folder: str, source: str = "") -> None:
    """A clone may fail, and then so does a `cd` into it: the folder does not count as made."""
    folder = folder or os.path.basename(source.rstrip("/")).removesuffix(".git")
    run.writes(folder, how=acts.WriteInFolder)
    path = os.path.realpath(run.path(folder))
    if (
        run.shell.with_files
        and UNKNOWN not in path
        and not os.path.lexists(path)
        and not paths.find_worktree_root(path)
    ):
        run.shell.repositories.add(f"{path}/")


def _alias(run: ProgramCall, options: Options, seen: tuple[str, ...]) -> Stream | None:
    name, *words = options.operands
    settings = [word for setting in options.values("-c") if setting.startswith("alias.") for word in ("-c", setting)]
    folder = run.scope.folder if os.path.isdir(run.scope.folder) else os.sep
    meaning = paths.run_git(folder, [*settings, "config", "--get", f"alias.{name}"], run.shell.environment).strip()
    if meaning.startswith("!"):  # It runs at the top, with the words appended.
        return run.inside(paths.find_worktree_root(folder) or "").starts_shell(f'{meaning[1:]} "$@"', ["git", *words])
    if not meaning:
        return None
    import shlex

    return read(ProgramCall(run.shell, "git", [*settings, *shlex.split(meaning), *words], run.scope, run.stdin), seen)
