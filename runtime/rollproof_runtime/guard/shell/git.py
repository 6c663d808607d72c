"""The handler for git, which knows the subcommands that change a repository."""

import os

from rollproof_runtime.guard import GuardError, paths
from rollproof_runtime.guard.acts import GitChange, WriteInFolder
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, UNKNOWN_NAME, Stream, is_known

_GLOBAL_VALUE_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env --super-prefix --attr-source"
_COMMON_VALUE_OPTIONS = "-m -F --message --file --format --sort --author -S -G"
_READING_COMMANDS = """annotate blame cat-file check-attr check-ignore check-mailmap check-ref-format cherry
    count-objects describe diff diff-files diff-index diff-tree difftool for-each-ref fsck grep help log ls-files
    ls-remote ls-tree merge-base merge-tree name-rev range-diff rev-list rev-parse shortlog show show-branch show-ref
    status var verify-commit verify-pack verify-tag version whatchanged"""
_CHANGING_COMMANDS = """add am apply checkout checkout-index cherry-pick clean commit commit-tree fast-import
    filter-branch filter-repo gc maintenance merge mergetool mktag mv pack-refs prune pull push read-tree rebase repack
    replace reset restore revert rm send-pack stage subtree switch update-index update-ref write-tree"""
# These commands are judged by where their output goes.
_FILE_WRITING_COMMANDS = "init clone archive format-patch bundle merge-file"
_FILE_WRITING_VALUE_OPTIONS = """-o -b -c -j --output --output-directory --branch --depth --origin --config --reference
    --template --initial-branch --filter --format --prefix"""
# These commands can change something outside the repository that they run in.
_OUTREACHING_COMMANDS = "push send-pack subtree worktree lfs maintenance"
_COMMANDS_WHERE_N_IS_DRY_RUN = "add clean mv prune push rm stage"
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
# Commands that have verbs of their own, with the verbs that only read. "-" stands for no verb.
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
# Commands that only read, except with these verbs.
_CHANGING_VERBS = {
    "reflog": "expire delete drop",
    "lfs": "track untrack install uninstall migrate pull push checkout prune",
}
_REF_CHANGING_OPTIONS = """-d -D -m -M -c -C -f -u --delete --move --copy --set-upstream-to --unset-upstream
    --edit-description"""
_REF_LISTING_OPTIONS = "-l --list --contains --no-contains --merged --no-merged --points-at"


def handle_git(call: ProgramCall, expanded_aliases: tuple[str, ...] = ()) -> Stream | None:
    """Record what a git command would do. An alias in `expanded_aliases` is not expanded again."""
    global_options = Options(call.args, _GLOBAL_VALUE_OPTIONS, stop_at_operand=True)
    for folder in global_options.values("-C"):
        call = call.in_folder(folder)
    if not global_options.operands or global_options.has("-h --help -v --version"):
        return None
    command, *args = global_options.operands
    if not is_known(command):
        call.record_undecided("git's command is computed")
        return None
    if args[:1] in (["-h"], ["--help"]):
        return None
    if command in _READING_COMMANDS.split():
        return _handle_reading_command(call, command, args)
    if command in _FILE_WRITING_COMMANDS.split():
        _handle_file_writing_command(call, command, args)
        return None
    changes_repository = _analyze_other_command(call, command, args)
    if changes_repository is None and command not in expanded_aliases:
        return _handle_alias(call, global_options, (*expanded_aliases, command))
    if changes_repository and not _stays_in_new_repository(call, global_options, command):
        has_verb = command in _READING_VERBS and args and args[0].isalpha()
        call.record(GitChange(f"git {command} {args[0]}" if has_verb else f"git {command}"))
    return None


def record_new_repository(call: ProgramCall, folder: str, clone_source: str = "") -> None:
    """Record the creation of a repository. Without `folder`, the repository is named after `clone_source`.

    The folder is not remembered as existing: a clone may fail, and a later `cd` into the folder would fail too.
    """
    folder = folder or os.path.basename(clone_source.rstrip("/")).removesuffix(".git")
    call.record_writes(folder, kind=WriteInFolder)
    path = os.path.realpath(call.resolve_path(folder))
    if not call.shell.checks_files or UNKNOWN in path:
        return
    if not os.path.lexists(path) and not paths.find_worktree_root(path):
        call.shell.new_repositories.add(f"{path}/")


def split_alias(name: str, definition: str) -> list[str]:
    """Split the definition of a git or gh alias into words."""
    import shlex

    try:
        return shlex.split(definition)
    except ValueError as error:
        raise GuardError(f"the alias `{name}` does not parse: {error}") from None


def _handle_reading_command(call: ProgramCall, command: str, args: list[str]) -> Stream | None:
    if command == "rev-parse":
        return _predict_rev_parse(args, call.scope.folder)
    call.record_writes(*Options(args, "--output").values("--output"))
    if command in ("rev-list", "merge-base") and not Options(args).has("--objects --format --pretty --oneline"):
        return lambda: UNKNOWN_NAME
    return None


def _predict_rev_parse(args: list[str], folder: str) -> Stream | None:
    if args[:1] in (["--short"], ["HEAD"]):
        return lambda: UNKNOWN_NAME
    if args != ["--show-toplevel"] or not is_known(folder):
        return None
    root = paths.find_worktree_root(folder)
    if root is None:
        return None
    return lambda: root


def _handle_file_writing_command(call: ProgramCall, command: str, args: list[str]) -> None:
    options = Options(args, _FILE_WRITING_VALUE_OPTIONS)
    match command:
        case "init":
            record_new_repository(call, options.operand(0, "."))
            call.remember_folder(options.operand(0, "."))
        case "clone":
            record_new_repository(call, options.operand(1), clone_source=options.operand(0))
        case "archive":
            call.record_writes(*options.values("-o --output"))
        case "format-patch" if not options.has("--stdout"):
            call.record_writes(options.value("-o --output-directory --output", "."), kind=WriteInFolder)
        case "bundle" if options.operand(0) == "create" and options.operand(1) != "-":
            call.record_writes(options.operand(1))
        case "merge-file" if not options.has("-p --stdout"):
            call.record_writes(options.operand(0))


def _analyze_other_command(call: ProgramCall, command: str, args: list[str]) -> bool | None:
    """Return whether the command changes the repository, or None if it is not one of git's own commands.

    Other effects, such as those of the script in `git submodule foreach`, are recorded here.
    """
    options = Options(args, _COMMON_VALUE_OPTIONS)
    if command == "apply":
        return options.has("--apply") or not options.has("--check --stat --numstat --summary")
    if command in _CHANGING_COMMANDS.split():
        return not options.has("-n --dry-run" if command in _COMMANDS_WHERE_N_IS_DRY_RUN.split() else "--dry-run")
    if command == "submodule" and options.operand(0) == "foreach":
        script_words = Options(args[args.index("foreach") + 1 :], stop_at_operand=True).operands
        call.in_folder(UNKNOWN).analyze_child_shell(" ".join(script_words))
        return False
    if command in _READING_VERBS:
        return options.operand(0, "-") not in _READING_VERBS[command].split()
    if command in _CHANGING_VERBS:
        return options.operand(0) in _CHANGING_VERBS[command].split()
    match command:
        case "branch":
            return _changes_refs(args, f"{_REF_LISTING_OPTIONS} -a -r --all --remotes")
        case "tag":
            return _changes_refs(args, f"{_REF_LISTING_OPTIONS} -n -v --verify")
        case "fetch":
            return any(map(_updates_branch, options.operands[1:])) and not options.has("--dry-run")
        case "config":
            return _analyze_config(call, args)
        case "symbolic-ref":
            return len(options.operands) > 1 or options.has("-d --delete")
        case "hash-object":
            return options.has("-w")
    return None


def _changes_refs(args: list[str], listing_options: str) -> bool:
    """Return whether `git branch` or `git tag` changes a ref with these arguments."""
    options = Options(args, "--format --sort")
    if options.has(_REF_CHANGING_OPTIONS):
        return True
    return bool(options.operands) and not options.has(listing_options)


def _updates_branch(refspec: str) -> bool:
    """Return whether fetching a refspec creates or moves a local branch."""
    _, _, destination = refspec.partition(":")
    return bool(destination) and not destination.startswith(("refs/remotes/", "refs/tags/"))


def _analyze_config(call: ProgramCall, args: list[str]) -> bool:
    """Return whether `git config` changes the repository's own settings. Record a write to a file that it names."""
    options = Options(args, "-f --file --type --default --blob")
    verb = options.operand(0)
    reads = options.has("--get --get-all --get-regexp --get-urlmatch --get-color -l --list") or verb in ("get", "list")
    edits = options.has("--unset --unset-all --remove-section -e --edit") or verb == "edit"
    if reads or not (edits or len(options.operands) > 1):
        return False
    call.record_writes(*options.values("-f --file"))
    return not options.has("-f --file --global --system")


def _stays_in_new_repository(call: ProgramCall, global_options: Options, command: str) -> bool:
    """Return whether the command changes only a repository that this same script has created."""
    if global_options.has("--git-dir --work-tree") or any(map(call.scope.get, _LOCATION_VARIABLES)):
        return False
    if UNKNOWN in call.scope.folder or command in _OUTREACHING_COMMANDS.split():
        return False
    folder = os.path.join(os.path.realpath(call.scope.folder), "")
    return folder.startswith(tuple(call.shell.new_repositories))


def _handle_alias(call: ProgramCall, global_options: Options, expanded_aliases: tuple[str, ...]) -> Stream | None:
    name, *args = global_options.operands
    alias_options = []
    for setting in global_options.values("-c"):
        if setting.startswith("alias."):
            alias_options += ["-c", setting]
    folder = call.scope.folder if os.path.isdir(call.scope.folder) else os.sep
    query = [*alias_options, "config", "--get", f"alias.{name}"]
    definition = paths.run_git(folder, query, call.shell.environment).strip()
    if not definition:
        return None
    if definition.startswith("!"):  # A shell alias runs in the worktree's top folder, with the arguments appended.
        call_at_root = call.in_folder(paths.find_worktree_root(folder) or "")
        return call_at_root.analyze_child_shell(f'{definition[1:]} "$@"', ["git", *args])
    expanded_args = [*alias_options, *split_alias(name, definition), *args]
    return handle_git(ProgramCall(call.shell, "git", expanded_args, call.scope, call.stdin), expanded_aliases)
