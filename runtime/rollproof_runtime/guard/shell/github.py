"""The handler for gh, which knows the commands that change a pull request or a repository, or must pass a gate."""

import os
import re

from rollproof_runtime.guard import GuardError, debug
from rollproof_runtime.guard.acts import (
    CommandAct,
    Gated,
    GitChange,
    PullRequestChange,
    Undecided,
    Write,
    WriteInFolder,
)
from rollproof_runtime.guard.shell import git
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, is_known, mask_unknown

_BUILTIN_GROUPS = """api pr issue repo run release alias auth browse cache codespace completion config extension gist
    gpg-key help label org project ruleset search secret ssh-key status variable workflow attestation version"""
_FIELD_OPTIONS = "-f -F --field --raw-field"
_API_VALUE_OPTIONS = f"""{_FIELD_OPTIONS} -X -H -q -t -p --method --header --jq --template --input --hostname --preview
    --cache"""
_VALUE_OPTIONS = """-R -b -F -t -A -D -n -p -O --repo --body --body-file --subject --title --author-email
    --match-head-commit --dir --name --pattern --output"""
_HARMLESS_PR_VERBS = ("", "view", "list", "ls", "diff", "checks", "status", "comment")
_GATED_STEP_BY_MUTATION = {
    "markPullRequestReadyForReview": "ready",
    "mergePullRequest": "merge",
    "enablePullRequestAutoMerge": "merge",
    "enqueuePullRequest": "merge",
}
_GIT_MUTATION_PATTERN = r"(create|update|delete)Refs?|createCommitOnBranch|mergeBranch|createLinkedBranch"
_PR_MUTATION_PATTERN = r"[a-z]+PullRequest|(un)?resolveReviewThread|requestReviews"
_GRAPHQL_STRING_OR_COMMENT_PATTERN = r'(?s)""".*?"""|"(?>(?:\\.|[^"\\])*)"|#[^\n]*'
# These commands can change which pull request or head a later gh command acts on.
_HEAD_MOVING_COMMANDS = (
    "git push",
    "git checkout",
    "git switch",
    "git remote",
    "gh pr checkout",
    "gh pr update-branch",
    "rollproof",
)
_PR_OPENING_COMMANDS = {"rollproof run", "rollproof pr"}
_DEFAULT_ALIASES = {"co": "pr checkout"}
_MAX_FILE_CHARACTERS = 1_000_000


def handle_gh(call: ProgramCall) -> None:
    """Record what a gh command would do."""
    options = Options(call.args, _VALUE_OPTIONS)
    group = options.operand(0)
    verb = options.operand(1)
    if group == "api":
        _handle_api(call, Options(call.args[call.args.index("api") + 1 :], _API_VALUE_OPTIONS))
    elif not is_known(group) or (group == "pr" and not is_known(verb)):
        call.record(Undecided("gh's command is computed", may_be_gated=True))
    elif options.has("-h --help"):
        pass
    elif group == "pr" and verb not in _HARMLESS_PR_VERBS:
        _handle_pr_change(call, options)
    elif (group, verb) == ("repo", "sync") or ((group, verb) == ("issue", "develop") and not options.has("-l --list")):
        call.record(GitChange(f"gh {group} {verb}"))
    elif (group, verb) == ("repo", "clone"):
        folder = "" if options.operand(3).startswith("-") else options.operand(3)
        git.record_new_repository(call, folder, clone_source=options.operand(2))
    elif verb == "download" and options.has("-O --output"):
        call.record_writes(options.value("-O --output").removeprefix("-"))
    elif verb == "download":
        call.record_writes(options.value("-D --dir", "."), kind=WriteInFolder)
    elif group and group not in _BUILTIN_GROUPS.split():
        _handle_alias(call, group, call.args[call.args.index(group) + 1 :])


def _handle_pr_change(call: ProgramCall, options: Options) -> None:
    verb = options.operand(1)
    call.record(PullRequestChange(f"gh pr {verb}"))
    # The last of these options counts, and --undo=false undoes nothing.
    is_undo = options.value("--undo --disable-auto", "false").lower() not in ("false", "f", "0")
    if verb in ("ready", "merge") and not is_undo:
        repo = options.value("-R --repo").removeprefix("=")
        _record_gated(call, verb, selector=options.operand(2), repo=repo, head=options.value("--match-head-commit"))


def _record_gated(
    call: ProgramCall, step: str, *, selector: str = "", node: str = "", repo: str = "", head: str = ""
) -> None:
    repo = repo or call.scope.get("GH_REPO") or ""
    earlier_commands = [
        act.command
        for act in call.shell.acts
        if isinstance(act, CommandAct) and act.command.startswith(_HEAD_MOVING_COMMANDS)
    ]
    # If the command names no repository, gh finds the repository from the working folder.
    if not all(map(is_known, (selector, node, head, repo or call.scope.folder))):
        uncertainty = "The pull request or its head is computed. Give it as a literal value."
    elif earlier_commands:
        uncertainty = f"`{earlier_commands[0]}` runs first and may change the head. Run them as separate commands."
    else:
        uncertainty = ""
    if step == "merge" and _PR_OPENING_COMMANDS.intersection(earlier_commands):
        # The look-up runs before the script does, so it would find no rollout and allow the merge.
        call.record(Undecided("a rollout may open the pull request before it is merged", may_be_gated=True))
    call.record(
        Gated(
            step,
            mask_unknown(call.scope.folder),
            selector=mask_unknown(selector),
            node_id=mask_unknown(node),
            repo=mask_unknown(repo),
            head=mask_unknown(head),
            uncertainty=uncertainty,
        )
    )


def _handle_api(call: ProgramCall, options: Options) -> None:
    endpoint = re.sub(r"^https?://[^/]+|[?#].*", "", options.operand(0)).strip("/")
    endpoint = re.sub(r"^api/(v3/)?", "", endpoint)
    default_method = "POST" if options.has(f"{_FIELD_OPTIONS} --input") else "GET"
    method = options.value("-X --method", default_method).removeprefix("=").upper()
    command = mask_unknown(f"gh api -X {method} {endpoint}")
    if endpoint == "graphql":
        _handle_graphql(call, _collect_fields(call, options))
    elif method in ("GET", "HEAD"):
        pass
    elif match := re.fullmatch(r"(?:repos/(.+?)|repositories/\d+)/pulls(?:/([^/]+)(?:/(.+))?)?", endpoint):
        call.record(PullRequestChange(command))
        repo, number, action = match.groups(default="")
        _handle_pulls_endpoint(call, repo or UNKNOWN, number, action, _collect_fields(call, options))
    elif re.match(r"repos/.+?/(contents|git|merges|merge-upstream|branches)(/|$)", endpoint):
        call.record(GitChange(command))
    elif UNKNOWN in endpoint and not re.search(r"/(issues|labels|milestones|actions|releases)\b", endpoint):
        call.record(Undecided("gh api's endpoint is computed", may_be_gated=True))


def _handle_pulls_endpoint(call: ProgramCall, repo: str, number: str, action: str, fields: dict[str, str]) -> None:
    """Record the gated act, if any, of a write request to repos/REPO/pulls/NUMBER/ACTION."""
    if repo.startswith(("{", ":")):  # gh replaces {owner}/{repo} with the current repository.
        repo = ""
    clears_draft = bool(number) and not action and fields.get("draft", "true").lower() != "true"
    if action in ("merge", "merge-async") or not is_known(action):
        _record_gated(call, "merge", selector=number, repo=repo, head=fields.get("sha", ""))
    elif action == "ready_for_review" or clears_draft:
        _record_gated(call, "ready", selector=number, repo=repo)


def _collect_fields(call: ProgramCall, options: Options) -> dict[str, str]:
    """Return the request's fields, from the field options and the --input body."""
    fields = {}
    for option, assignment in options.pairs:
        if option in _FIELD_OPTIONS.split():
            name, _, value = assignment.partition("=")
            is_file = option in ("-F", "--field") and value.startswith("@")
            fields[name] = _read_input(call, value[1:]) if is_file else value
    if options.has("--input"):
        fields |= _parse_body(_read_input(call, options.value("--input")))
    return fields


def _parse_body(text: str) -> dict[str, str]:
    """Return the fields and GraphQL variables of a JSON body. A malformed body has an unknown query and head."""
    import json

    unknown_fields = {"query": UNKNOWN, "sha": UNKNOWN}
    try:
        body = json.loads(text)
    except ValueError as error:
        debug(f"The input of `gh api` is not JSON, so its fields are unknown: {error}")
        return unknown_fields
    if not isinstance(body, dict):
        return unknown_fields
    variables = body.get("variables") or {}
    if not isinstance(variables, dict):
        return unknown_fields
    return {name: str(value) for name, value in (body | variables).items()}


def _read_input(call: ProgramCall, name: str) -> str:
    """Return the content of a file, or of stdin for "-". A file that is missing or written earlier is UNKNOWN."""
    if name == "-":
        return call.stdin()
    path = call.resolve_path(name)
    if not os.path.isfile(path) or any(isinstance(act, Write) and act.path == path for act in call.shell.acts):
        return UNKNOWN
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        content = file.read(_MAX_FILE_CHARACTERS)
        is_truncated = bool(file.read(1))
    return content + UNKNOWN if is_truncated else content


def _handle_graphql(call: ProgramCall, fields: dict[str, str]) -> None:
    query = fields.get("query", "")
    # Strings and comments become spaces, so a position in `code` is the same position in `query`.
    code = re.sub(_GRAPHQL_STRING_OR_COMMENT_PATTERN, lambda match: " " * len(match[0]), query)
    if not re.search(r"\bmutation\b", code):
        if code.lstrip().startswith(UNKNOWN):
            call.record(Undecided("the GraphQL query is computed", may_be_gated=True))
        return
    for mutation in re.finditer(r"(?P<name>\w+)\s*\((?P<arguments>[^()]*)\)", code):
        name = mutation["name"]
        if re.fullmatch(_GIT_MUTATION_PATTERN, name):
            call.record(GitChange(f"gh api graphql {name}"))
        elif re.match(_PR_MUTATION_PATTERN, name):
            call.record(PullRequestChange(f"gh api graphql {name}"))
        if name in _GATED_STEP_BY_MUTATION:
            arguments = query[mutation.start("arguments") : mutation.end("arguments")]
            node = _find_graphql_argument("pullRequestId", arguments, fields) or UNKNOWN
            head = _find_graphql_argument("expectedHeadOid", arguments, fields)
            _record_gated(call, _GATED_STEP_BY_MUTATION[name], node=node, head=head)


def _find_graphql_argument(key: str, arguments: str, fields: dict[str, str]) -> str:
    """Return a mutation's argument, which may be a literal, a variable or a field named `input[KEY]`."""
    match = re.search(rf'\b{key}\s*:\s*(?:"(?P<literal>[^"]*)"|\$(?P<variable>\w+))', arguments)
    if match is None:
        return fields.get(f"input[{key}]", "")
    return match["literal"] or fields.get(match["variable"], UNKNOWN)


def _handle_alias(call: ProgramCall, name: str, args: list[str]) -> None:
    definition = _look_up_alias(call, name)
    if definition.startswith("!"):
        call.analyze_child_shell(definition[1:], ["gh", *args])
    elif definition:
        # gh puts the arguments in place of $1, $2 and so on, and appends the arguments that are left.
        arg_by_placeholder = {f"${position}": arg for position, arg in enumerate(args, 1)}
        expanded = [
            re.sub(r"\$\d", lambda match: arg_by_placeholder.get(match[0], ""), word)
            for word in git.split_alias(name, definition)
        ]
        unused = [arg for placeholder, arg in arg_by_placeholder.items() if placeholder not in definition]
        call.analyze_child(["gh", *expanded, *unused])


def _look_up_alias(call: ProgramCall, name: str) -> str:
    """Return an alias's definition from gh's configuration, or an empty string if there is no such alias."""
    config_home = call.scope.get("XDG_CONFIG_HOME") or f"{call.scope.get('HOME')}/.config"
    path = os.path.join(call.scope.get("GH_CONFIG_DIR") or f"{config_home}/gh", "config.yml")
    text = _read_input(call, path)
    if not is_known(text):
        return _DEFAULT_ALIASES.get(name, "")
    import yaml

    try:
        config = yaml.safe_load(text) or {}
    except (yaml.YAMLError, ValueError) as error:
        raise GuardError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(config, dict):
        raise GuardError(f"{path} is not a YAML mapping")
    aliases = config.get("aliases") or {}
    if not isinstance(aliases, dict):
        raise GuardError(f"`aliases` in {path} is not a mapping")
    definition = aliases.get(name, "")
    if not isinstance(definition, str):
        raise GuardError(f"the alias `{name}` in {path} is not a string")
    return definition
