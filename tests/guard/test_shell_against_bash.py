"""The shell analysis, compared with real bash on generated scripts."""

import os
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from rollproof_runtime.guard import acts
from rollproof_runtime.guard.shell import analyzer

_PIECES = [
    *[
        "a",
        "b.c",
        "x-",
        "=",
        "==",
        "%",
        ":",
        "+",
        "@",
        "2",
        "é",
        "\\ ",
        "\\$",
        "\\'",
        "a#",
        "\\\n",
        ".{p,q}",
        ".{1..2}",
    ],
    *[
        "''",
        '""',
        "'$A > b'",
        '"$A $B"',
        '"\\"`echo t`"',
        '"a$"',
        '"$ a"',
        "$'\\x41\\''",
        "'*'",
        '"{p,q}"',
        '"~"',
        "'\n'",
    ],
    *["$A", "${A}", "$A-$A.", "$B", "$E", '"$E"', "${N:-d}", "${A%e}", "${B#t}", "${A/n/m}", "$(echo s)", "`echo t`"],
]
_WORDS = st.lists(st.sampled_from(_PIECES), min_size=1, max_size=3).map(lambda pieces: "w" + "".join(pieces))
_FORMS = [
    *["{}", "\\{}", "V=1 {}", "( {} )", "{{ {}; }}", "true && {}", "false || {}", ": | : | {}", "{} 2>&1 | cat"],
    *["{} # it's", "if true; then {}; fi", ": $( {} )", ': "$( {} )"', "cat <<E; {}\nit's `:`\nE", "[ a = a ] && {}"],
    *[
        "cat <<-'E' >/dev/null | {}\n\t$(touch no)\n\tE",
        "echo == a; {}",
        "f() {{ {}; }}; f",
        "{} <<< 'x'",
        ": | :",
        ": | :\n: | : | :\n\n# a\n{} >/dev/null",
    ],
    *[
        "for i in 1; do {}; done",
        "case a in a) {} ;; esac",
        "! {}",
        "time {}",
        "V=$(:) 2>/dev/null && {}",
        "set 1; for i do {}; done",
        "eval :; {} >/dev/null",
    ],
]
_TOUCH = st.builds(str.format, st.sampled_from(["touch {}", "touch 2>/dev/null {}", "touch -- {} z"]), _WORDS)
_LINES = st.builds(str.format, st.sampled_from(_FORMS), _TOUCH)


@given(st.lists(_LINES, min_size=1, max_size=4))
@settings(max_examples=300)
def test_the_predicted_files_are_those_that_bash_makes(tmp_path_factory, lines):
    folder = tmp_path_factory.mktemp("bash")
    script = "A=one B='two words' E=\n" + "\n".join(lines)
    predicted_acts = analyzer.analyze_command(script, str(folder), {}, checks_files=True)
    subprocess.run(["bash", "-c", script], cwd=folder, env={"PATH": os.defpath}, capture_output=True, check=False)
    predicted_files = {os.path.basename(act.path) for act in predicted_acts if isinstance(act, acts.Write)}
    if any(isinstance(act, acts.Undecided) for act in predicted_acts):  # Such as a variable that was never set.
        assert "does not parse" not in str([*map(str, predicted_acts)])
        assert predicted_files <= set(os.listdir(folder))
    else:
        assert predicted_files == set(os.listdir(folder))
