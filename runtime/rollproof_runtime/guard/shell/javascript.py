"""Check whether inline JavaScript clearly only reads and prints. Anything outside the allowlist is undecided."""

import re

_SAFE_CALLS = """if for while catch function log error table dir parse stringify keys values entries fromEntries isArray
    map filter find some every forEach reduce sort slice join split trim includes startsWith endsWith replace match test
    toString toFixed push concat String Number Set Date cwd exit resolve basename dirname readFileSync readdirSync
    existsSync statSync on"""
_SAFE_REQUIRE = r"""\brequire\((['"])(?:(?:node:)?(?:fs|path|os)|[\w./@-]+\.json)\1\)"""
_STRING_LITERAL = r""""(?>(?:\\.|[^"\\\n])*)"?|'(?>(?:\\.|[^'\\\n])*)'?"""


def is_read_only(code: str) -> bool:
    code = re.sub(f"{_SAFE_REQUIRE}|{_STRING_LITERAL}", "0", code)
    # A slash or a backtick outside a string is rejected, because a regular expression or a template may hide a quote.
    if re.search(r"[/`\\]|[)\].]\s*\(|\b(?:import|require|eval|promises)\b", code):
        return False
    # A name that ends in Sync counts as a call even without parentheses, as in `forEach(fs.rmSync)`.
    called = re.findall(r"(?<![\w$])[\w$]++(?:(?<=Sync)|(?=\s*\())", code)
    return set(called) <= set(_SAFE_CALLS.split())
