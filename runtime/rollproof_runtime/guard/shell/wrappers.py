"""Programs that run another."""

import os
import re
from collections.abc import Callable
from functools import partial

from rollproof_runtime.guard.acts import Replace
from rollproof_runtime.guard.shell.options import Options
from rollproof_runtime.guard.shell.program_call import Handler, ProgramCall
from rollproof_runtime.guard.shell.scope import UNKNOWN, Stream

MAX_MATCHES = 5000
_FIND_SECONDS = 3
_FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_FIND_OUTPUTS = {
    "-print": 0,
    "-print0": 0,
    "-ls": 0,
    "-printf": 1,
    "-fprint": 1,
    "-fprint0": 1,
    "-fls": 1,
    "-fprintf": 2,
}
_FIND_TESTS = """-a -and -o -or -not -true -false -prune -quit -print0 -depth -maxdepth -mindepth -xdev -mount -follow
    -name -iname -path -ipath -wholename -iwholename -regex -iregex -regextype -lname -type -xtype -empty -size -perm
    -executable -readable -writable -user -group -uid -gid -links -inum -samefile -newer -newermt -daystart
    -mtime -mmin -ctime -cmin -atime -amin"""
_RUNNER_FOLDERS = "-C --directory --dir --cwd"
_RUNNER_VALUED = (
    f"{_RUNNER_FOLDERS} -p -w -n --package --with --from --python --project --extra --group --spec --filter"
)


def _wrapper(valued: str = "", *, skips: int = 0, folder: str = "", output: str = "", script: str = "") -> Handler:
    """`skips` operands come before the command. `folder`, `output` and `script` name the options that give one."""

    def read(run: ProgramCall) -> Stream:
        options = Options(run.words, f"{valued} {folder} {output} {script}", stops=True)
        run.writes(*options.values(output))
        run, words = run.inside(options.value(folder)), options.operands[skips:]
        if options.has(script):
            return run.starts_shell(" ".join([options.value(script), *map(_quoted, words)]))
        if words[:1] == ["-c"]:  # flock's comes after its file.
            return run.starts_shell("".join(words[1:2]))
        while words and (found := re.fullmatch(r"(?s)(\w+)=(.*)|-", words[0])):
            if found[1]:
                run.shell.exported.add(found[1])
                run = run.having({found[1]: found[2]})
            words = words[1:]
        return run.starts(words)

    return read


def _quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"


def _script(run: ProgramCall) -> Stream:
    options = Options(run.words, "-c --command")
    if run.name == "script":
        run.writes(options.operand(0, "typescript"))
    given = options.values("-c --command")
    return run.starts_shell(given[0]) if given else run.starts(options.operands[1:])


def _watch(run: ProgramCall) -> Stream:
    return run.starts_shell(" ".join(Options(run.words, "-n --interval", stops=True).operands))


def _runner(run: ProgramCall) -> Stream | None:
    """Of a package's program. A package's own scripts, such as `npm test`, are unknown programs."""
    options = Options(run.words, _RUNNER_VALUED, stops=True)
    run, words = run.inside(options.value(_RUNNER_FOLDERS)), options.operands
    words = words[words[:1] == ["tool"] :]
    verbs = ("exec", "dlx", "x") if run.name in ("npm", "pnpm", "yarn", "bundle") else ("run",)
    if words and words[0] in verbs:
        run.words = words[1:]
        return _RUN_PACKAGE(run)
    return run.starts(words) if run.name in ("pnpm", "yarn") and words[:1] == ["dev-loops"] else None


def _with_items(run: ProgramCall, items: Callable[[], list[str]], start: Callable[[list[str]], object]) -> None:
    """Most such commands only read, so the items are worked out only if something depends on them."""
    before = len(run.shell.found)
    start([UNKNOWN])
    if len(run.shell.found) > before and len(known := items()) <= MAX_MATCHES:
        del run.shell.found[before:]
        start(known)


def _xargs(run: ProgramCall) -> None:
    valued = "-a -d -E -I -j -L -n -P -s --arg-file --delimiter --max-args --max-procs --jobs"
    options = Options(run.words, valued, attached="-i -e -l", stops=True)
    words, listed = options.operands, None
    if ":::" in words:
        words, listed = words[: words.index(":::")], words[words.index(":::") + 1 :]
    mark = options.value("-I -i --replace") or "{}" * (options.has("-i --replace") or run.name == "parallel")
    fed, run.stdin = run.stdin, str

    def items() -> list[str]:
        text = UNKNOWN if options.has("-a --arg-file -d --delimiter") else fed()
        parts = text.split("\0") if options.has("-0 --null") else text.split("\n") if mark else text.split()
        return listed or [part for part in parts if part]

    def start(given: list[str]) -> None:
        if run.name == "parallel":  # It joins its words into a script.
            script = " ".join(words) + " {}" * (mark not in "".join(words))
            for item in given:
                run.starts_shell(script.replace(mark, _quoted(item)) if words else item)
        elif mark or options.value("-n -L --max-args") == "1":
            for item in given:
                run.starts([word.replace(mark, item) for word in words] if mark else [*words, item])
        elif words:
            run.starts(words + given)

    _with_items(run, items, start)


def _find(run: ProgramCall) -> Stream | None:
    words = run.words
    flags = next((n for n, word in enumerate(words) if word not in ("-H", "-L", "-P")), len(words))
    first = next((n for n, word in enumerate(words) if n >= flags and word[:1] in ("-", "(", "!")), len(words))
    roots, rest = words[flags:first] or ["."], iter(words[first:])
    terms: list[list[str]] = []
    for word in rest:
        term = [word, *(next(rest, "") for _ in range(_FIND_OUTPUTS.get(word, 0)))]
        while word in _FIND_RUNS and term[-1] != ";" and term[-2:] != ["{}", "+"]:
            term.append(next(rest, ";"))
        terms.append(term)
    actions = [term for term in terms if term[0] in (*_FIND_RUNS, *_FIND_OUTPUTS, "-delete")]

    def matches(action: list[str] | None) -> list[str]:
        """From find itself, with every action taken out."""
        tests = ["-print0" if term is action else "-true" if term in actions else term[0] for term in terms]
        tests = ["(", *(tests or ["-true"]), ")", "-print0"] if action is None else tests
        return _found(run, words[:flags], roots, tests)

    for action in actions:
        if action[0].startswith("-f"):
            run.writes(action[1])
        elif action[0] not in _FIND_OUTPUTS:
            _with_items(run, partial(matches, action), partial(_act, run, action))
    if actions in ([], [["-print"]], [["-print0"]]):
        ending = "\0" if actions == [["-print0"]] else "\n"
        return lambda: "".join(path + ending for path in matches(actions[0] if actions else None))
    return None


def _act(run: ProgramCall, action: list[str], paths: list[str]) -> None:
    verb, *words = action
    if verb == "-delete":
        run.writes(*paths, how=Replace)
    elif words[-1] == "+" and not verb.endswith("dir"):
        run.starts(words[:-2] + paths)
    else:
        for path in paths:
            folder, name = os.path.split(path) if verb.endswith("dir") else ("", path)
            run.inside(folder).starts([word.replace("{}", name) for word in words[:-1]])


def _found(run: ProgramCall, flags: list[str], roots: list[str], tests: list[str]) -> list[str]:
    if not run.shell.with_files or UNKNOWN in "".join([run.scope.folder, *roots]):
        return [UNKNOWN]
    import subprocess

    # Another make of find may have actions that are not known here, such as bfs's -rm.
    strange = [test for test in tests if re.fullmatch(r"--?[a-zA-Z][\w-]*", test) and test not in _FIND_TESTS.split()]
    if strange or UNKNOWN in "".join(tests):
        return roots
    variables = run.shell.environment | {"PATH": os.defpath}  # Never a `find` of the project's own.
    try:
        argv, folder = ["find", *flags, *roots, *tests], run.scope.folder
        done = subprocess.run(argv, cwd=folder, env=variables, input=b"", capture_output=True, timeout=_FIND_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return roots
    paths = os.fsdecode(done.stdout).split("\0")[:-1]
    if len(paths) > MAX_MATCHES:
        return roots
    # As with a glob that matches nothing yet, the pattern is judged in place of its matches.
    names = [tests[n + 1] for n, test in enumerate(tests[:-1]) if test in ("-name", "-iname")]
    return paths or [os.path.join(root, name) for root in roots for name in names] or roots


_RUN_PACKAGE = _wrapper(_RUNNER_VALUED, folder=_RUNNER_FOLDERS, script="-c --call")
READERS: dict[str, Handler] = {
    "env": _wrapper("-u --unset", folder="-C --chdir", script="-S --split-string"),
    "sudo doas": _wrapper("-u -g -h -p -C -T -U --user --group", folder="-D --chdir"),
    "timeout gtimeout": _wrapper("-s -k --signal --kill-after", skips=1),
    "time": _wrapper("-f --format", output="-o --output"),
    "nice ionice": _wrapper("-n -c --adjustment"),
    "stdbuf": _wrapper("-i -o -e"),
    "strace": _wrapper("-e -p -s", output="-o"),
    "flock taskset chrt": _wrapper("-w -E --timeout", skips=1),
    "nohup setsid busybox unbuffer chronic caffeinate cross-env": _wrapper(),
    "npx bunx pnpx uvx": _RUN_PACKAGE,
    "npm pnpm yarn bundle uv poetry pipx pdm pipenv hatch conda": _runner,
    "script su": _script,
    "watch": _watch,
    "xargs parallel": _xargs,
    "find": _find,
}
