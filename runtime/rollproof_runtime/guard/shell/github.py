"""gh: which of its commands change a pull request or a repository, and which must pass the gate."""

import json
import os
import re

from rollproof_runtime.guard import acts
from rollproof_runtime.guard.shell import git
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, is_known, mask_unknown

_OWN = """api pr issue repo run release alias auth browse cache codespace completion config extension gist gpg-key help
    label org project ruleset search secret ssh-key status variable workflow attestation version"""
_FIELDS = "-f -F --field --raw-field"
_API_VALUED = f"{_FIELDS} -X -H -q -t -p --method --header --jq --template --input --hostname --preview --cache"
_VALUED = """-R -b -F -t -A -D -n -p -O --repo --body --body-file --subject --title --author-email --match-head-commit
    --dir --name --pattern --output"""
_PR_READS = ("", "view", "list", "ls", "diff", "checks", "status", "comment")
_MUTATIONS = {
    "markPullRequestReadyForReview": "ready",
    "mergePullRequest": "merge",
    "enablePullRequestAutoMerge": "merge",
    "enqueuePullRequest": "merge",
}
_GIT_MUTATIONS = r"(create|update|delete)Refs?|createCommitOnBranch|mergeBranch|createLinkedBranch"
_MOVING = ("git push", "git checkout", "git switch", "git remote", "gh pr checkout", "gh pr update-branch", "rollproof")
_FILE_BYTES = 1_000_000


def read(run: ProgramCall) -> None:
    options = Options(run.words, _VALUED)
    group, verb = options.operand(0), options.operand(1)
    if group == "api":
        _api(run, Options(run.words[run.words.index("api") + 1 :], _API_VALUED))
    elif not is_known(group) or (group == "pr" and not is_known(verb)):
        run.does(acts.Undecided("gh's command is computed", may_be_gated=True))
    elif options.has("-h --help"):
        pass
    elif group == "pr" and verb not in _PR_READS:
        _pull_request(run, options)
    elif (group, verb) == ("repo", "sync") or ((group, verb) == ("issue", "develop") and not options.has("-l --list")):
        run.does(acts.GitChange(f"gh {group} {verb}"))
    elif (group, verb) == ("repo", "clone"):
        git.makes_clone(run, "" if options.operand(3).startswith("-") else options.operand(3), options.operand(2))
    elif verb == "download" and options.has("-O --output"):
        run.writes(options.value("-O --output").removeprefix("-"))
    elif verb == "download":
        run.writes(options.value("-D --dir", "."), how=acts.WriteInFolder)
    elif group and group not in _OWN.split():
        _alias(run, group, run.words[run.words.index(group) + 1 :])


def _pull_request(run: ProgramCall, options: Options) -> None:
    verb = options.operand(1)
    run.does(acts.PullRequestChange(f"gh pr {verb}"))
    # The last one given counts, and --undo=false undoes nothing.
    backs_off = options.value("--undo --disable-auto", "false").lower() not in ("false", "f", "0")
    if verb in ("ready", "merge") and not backs_off:
        repo, head = options.value("-R --repo").removeprefix("="), options.value("--match-head-commit")
        _gate(run, verb, selector=options.operand(2), repo=repo, head=head)


def _gate(run: ProgramCall, step: str, *, selector: str = "", node: str = "", repo: str = "", head: str = "") -> None:
    repo, folder, doubt = repo or run.scope.get("GH_REPO") or "", run.scope.folder, ""
    earlier = [
        act.words for act in run.shell.found if isinstance(act, acts.CommandAct) and act.words.startswith(_MOVING)
    ]
    if not is_known(selector + node + repo + head + folder * (not repo)):
        doubt = "The pull request or its head is computed. Spell it out."
    elif earlier:
        doubt = f"`{earlier[0]}` comes first and may change which head that is. Run them as separate commands."
    if step == "merge" and {"rollproof run", "rollproof pr"} & set(earlier):  # A look-up now would find no rollout.
        run.does(acts.Undecided("a rollout may open the pull request before it is merged", may_be_gated=True))
    given = {"selector": selector, "node": node, "repo": repo, "head": head}
    run.does(
        acts.Gated(
            step, mask_unknown(folder), doubt=doubt, **{key: mask_unknown(value) for key, value in given.items()}
        )
    )


def _api(run: ProgramCall, options: Options) -> None:
    path = re.sub(r"^https?://[^/]+|[?#].*", "", options.operand(0)).strip("/")
    path = re.sub(r"^api/(v3/)?", "", path)
    default = "POST" if options.has(f"{_FIELDS} --input") else "GET"
    method = options.value("-X --method", default).removeprefix("=").upper()
    if path == "graphql":
        _graphql(run, _fields(run, options))
    elif method in ("GET", "HEAD"):
        pass
    elif found := re.fullmatch(r"(?:repos/(.+?)|repositories/\d+)/pulls(?:/([^/]+)(?:/(.+))?)?", path):
        run.does(acts.PullRequestChange(mask_unknown(f"gh api -X {method} {path}")))
        repo, number, rest = (part or "" for part in found.groups())
        repo, fields = "" if repo[:1] in ("{", ":") else repo or UNKNOWN, _fields(run, options)
        if rest in ("merge", "merge-async") or not is_known(rest):
            _gate(run, "merge", selector=number, repo=repo, head=fields.get("sha", ""))
        elif rest == "ready_for_review" or (number and not rest and fields.get("draft", "true").lower() != "true"):
            _gate(run, "ready", selector=number, repo=repo)
    elif re.match(r"repos/.+?/(contents|git|merges|merge-upstream|branches)(/|$)", path):
        run.does(acts.GitChange(mask_unknown(f"gh api -X {method} {path}")))
    elif UNKNOWN in path and not re.search(r"/(issues|labels|milestones|actions|releases)\b", path):
        run.does(acts.Undecided("gh api's endpoint is computed", may_be_gated=True))


def _fields(run: ProgramCall, options: Options) -> dict[str, str]:
    fields = {}
    for flag, text in options.given:
        name, _, value = text.partition("=")
        if flag in _FIELDS.split():
            is_file = flag in ("-F", "--field") and value.startswith("@")
            fields[name] = _content(run, value[1:]) if is_file else value
    if options.has("--input"):
        try:
            body = json.loads(_content(run, options.value("--input")))
            fields |= {name: str(value) for name, value in (body | (body.get("variables") or {})).items()}
        except (ValueError, TypeError, AttributeError):
            fields |= dict.fromkeys(("query", "sha"), UNKNOWN)
    return fields


def _content(run: ProgramCall, name: str) -> str:
    if name == "-":
        return run.stdin()
    path = run.path(name)
    if not os.path.isfile(path) or any(isinstance(act, acts.Write) and act.path == path for act in run.shell.found):
        return UNKNOWN
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(_FILE_BYTES) + UNKNOWN * bool(file.read(1))


def _graphql(run: ProgramCall, fields: dict[str, str]) -> None:
    query = fields.get("query", "")
    code = re.sub(r'(?s)""".*?"""|"(?>(?:\\.|[^"\\])*)"|#[^\n]*', lambda text: " " * len(text[0]), query)
    if not re.search(r"\bmutation\b", code):
        if code.lstrip().startswith(UNKNOWN):
            run.does(acts.Undecided("the GraphQL query is computed", may_be_gated=True))
        return
    for call in re.finditer(r"(\w+)\s*\(([^()]*)\)", code):
        name, arguments = call[1], query[call.start(2) : call.end(2)]
        if re.fullmatch(_GIT_MUTATIONS, name):
            run.does(acts.GitChange(f"gh api graphql {name}"))
        elif re.match(r"[a-z]+PullRequest|(un)?resolveReviewThread|requestReviews", name):
            run.does(acts.PullRequestChange(f"gh api graphql {name}"))
        if name in _MUTATIONS:
            node, head = (_argument(key, arguments, fields) for key in ("pullRequestId", "expectedHeadOid"))
            _gate(run, _MUTATIONS[name], node=node or UNKNOWN, head=head)


def _argument(key: str, arguments: str, fields: dict[str, str]) -> str:
    found = re.search(rf'\b{key}\s*:\s*(?:"([^"]*)"|\$(\w+))', arguments)
    return (found[1] or fields.get(found[2], UNKNOWN)) if found else fields.get(f"input[{key}]", "")


def _alias(run: ProgramCall, name: str, words: list[str]) -> None:
    import shlex

    import yaml

    base = run.scope.get("XDG_CONFIG_HOME") or f"{run.scope.get('HOME')}/.config"
    text = _content(run, os.path.join(run.scope.get("GH_CONFIG_DIR") or f"{base}/gh", "config.yml"))
    aliases = (yaml.safe_load(text) or {}).get("aliases") if is_known(text) else {"co": "pr checkout"}
    meaning = (aliases or {}).get(name, "")
    if meaning.startswith("!"):
        run.starts_shell(meaning[1:], ["gh", *words])
    elif meaning:
        numbered = {f"${n}": word for n, word in enumerate(words, 1)}
        own = [re.sub(r"\$\d", lambda found: numbered.get(found[0], ""), word) for word in shlex.split(meaning)]
        run.starts(["gh", *own, *(word for mark, word in numbered.items() if mark not in meaning)])
