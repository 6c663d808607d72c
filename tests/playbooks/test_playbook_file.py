import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.playbook.model import Playbook
from rollproof_runtime import documents, durations

pytestmark = pytest.mark.quick


MINIMAL = "version: 1\nname: größe\nupstream: {remote: origin}\nchange: {source: topic}\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 25))


def parse(content):
    return documents.parse(Playbook, content, Path("rollout.yaml"), "BAD_PLAYBOOK", version=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "cheks: {}\n", ":5: cheks: unknown key; did you mean checks?"),
        (
            MINIMAL + "checks:\n  a:\n    run: x\n    timout: 1\n",
            ":8: checks.a.timout: unknown key; did you mean timeout?",
        ),
        (MINIMAL + "checks:\n  a: x\n  a: y\n", ":7: duplicate key a; it is also on line 6."),
        (MINIMAL + "checks:\n  a: {run: x, timeout: soon}\n", ":6: checks.a.timeout: expected a duration"),
        (MINIMAL + "checks:\n  a: {run: x, needs: [b]}\n", ":6: checks.a.needs: no check is named b"),
        (MINIMAL + "checks:\n  a: {run: x, needs: [a]}\n", "these checks need each other: a, a"),
        (MINIMAL + "checks: {a: {run: x, report: r}, b: {run: x, report: ./r}}", "a writes this report too"),
        (MINIMAL + "checks:\n  a: ''\n", ":6: checks.a.run: expected a command"),
        (MINIMAL + "checks:\n  a:\n", ":6: checks.a: expected"),
        (MINIMAL + "checks:\n  a: {run: x, report: ../r.xml}\n", "expected a relative path that stays inside"),
        (MINIMAL + "checks:\n\ta: x\n", ":6: not valid YAML"),
        (MINIMAL + "witnesses:\n  w: {run: x}\n", ":6: witnesses.w: say how the base must fail"),
        (MINIMAL.replace("upstream: {remote: origin}\n", ""), "upstream: this key is required"),
        (MINIMAL.replace("origin", "origin, branch: two words"), ":3: upstream.branch: expected a name that git"),
        (MINIMAL.replace("version: ", "version:\xa0"), "no-break space"),
        (MINIMAL.replace("1", "2"), "has format version 2"),
        ("", "the file is empty"),
        ("- a\n", "expected keys with values"),
        (MINIMAL.encode("latin-1"), "not UTF-8 text"),
        pytest.param(BOMB, "more than the limit of 50,000 values", id="alias bomb"),
        pytest.param("[" * 50_000, "nested deeper than the limit", id="deep"),
        ("a: &a [*a]", "nested deeper than the limit"),
    ],
)
def test_a_broken_playbook_says_what_and_where(text, message):
    with pytest.raises(RollproofError) as refused:
        parse(text)
    assert refused.value.message.startswith("rollout.yaml")
    assert message in refused.value.message


@pytest.mark.parametrize("text", ["1234567", "0123456", "1234e56", "1.10", "no", "null", "2027-01-02", "0x1f"])
def test_a_ref_that_looks_like_something_else_keeps_its_text(text):
    playbook = parse(MINIMAL.replace("topic", text).replace("origin", f"origin, branch: {text}"))
    assert playbook.change.source == text
    assert playbook.upstream.branch == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_parses_the_same(encoding):
    assert parse(MINIMAL.replace("\n", " \r\n").encode(encoding)) == parse(MINIMAL)


@given(st.text(alphabet="a é./@{-:lock", min_size=1, max_size=12).filter(str.strip))
def test_any_name_gives_a_branch_that_git_takes(name):
    branch = parse(MINIMAL.replace("größe", json.dumps(name))).branch
    assert subprocess.run(["git", "check-ref-format", f"refs/heads/{branch}"], check=False).returncode == 0


def test_call_arguments_have_json_types():
    playbook = parse(MINIMAL + "e2e: {calls: [{tool: t, arguments: {a: 1, b: '1', c: [true, null, no, 007]}}]}")
    call = playbook.e2e.calls[0]
    assert call.arguments == {"a": 1, "b": "1", "c": [True, None, "no", "007"]}


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99))
def test_a_duration_with_units_equals_its_seconds(hours, minutes, seconds):
    total = hours * 3600 + minutes * 60 + seconds
    assert durations.parse(f"{hours}h {minutes}m{seconds}s") == durations.parse(str(total)) == total


@given(st.text(alphabet="abv: \n-[]{}&*!|>'\"#?,1<\\u\0é", max_size=30))
def test_no_playbook_text_causes_a_traceback(text):
    try:
        name = parse(MINIMAL + text).name
    except RollproofError as error:
        name = error.code
    assert name in ("größe", "BAD_PLAYBOOK")
