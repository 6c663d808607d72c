"""Parsing the flags of the replay commands."""

import math
from collections.abc import Iterable

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.cli import command
from rollproof_playbooks.replay.files import resolve_path
from rollproof_playbooks.replay.pinning.fixes import FixFromCommit, FixFromSweBench
from rollproof_playbooks.replay.pins.manifest import Manifest, RunnerName
from rollproof_playbooks.replay.trials.ledger import TokenPrice
from rollproof_playbooks.replay.trials.windows import WindowGuard

_MAX_TASK_ID_LENGTH = 200
_MAX_COUNT_DIGITS = 15


def load_manifest(path: str | None, *, may_be_new: bool = False) -> Manifest:
    return Manifest.load(resolve_path(command.required("manifest", path)), may_be_new=may_be_new)


def parse_task_id(text: str) -> str:
    name = text.strip()
    if not name or len(name) > _MAX_TASK_ID_LENGTH or not name.isprintable() or "," in name:
        raise _bad_flag("task", f"a name of up to {_MAX_TASK_ID_LENGTH} characters with no comma", text)
    return name


def parse_fix(
    fix: str | None, base: str | None, prompt_file: str | None, swe_bench: str | None
) -> FixFromCommit | FixFromSweBench:
    if swe_bench:
        return FixFromSweBench(resolve_path(swe_bench))
    return FixFromCommit(command.required("fix", fix), base, resolve_path(command.required("prompt-file", prompt_file)))


def parse_runner(text: str) -> RunnerName:
    if text not in list(RunnerName):
        raise _bad_flag("runner", " or ".join(RunnerName), text)
    return RunnerName(text)


def parse_names(values: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct names from a flag that may be repeated, and whose values may contain commas."""
    return tuple(dict.fromkeys(command.names(",".join(values))))


def parse_count(flag: str, text: str) -> int:
    digits = text.strip().replace("_", "")
    if not digits.isdecimal() or len(digits) > _MAX_COUNT_DIGITS or int(digits) == 0:
        raise _bad_flag(flag, "a whole number above zero", text)
    return int(digits)


def parse_by_arm(flag: str, assignments: Iterable[str]) -> dict[str, str]:
    """Parse a repeated ARM=VALUE flag into each arm's value."""
    values = {}
    for assignment in assignments:
        arm, _, value = (part.strip() for part in assignment.partition("="))
        if not arm or not value or arm in values:
            raise _bad_flag(flag, "ARM=VALUE, at most once for each arm", assignment)
        values[arm] = value
    return values


def parse_price(text: str) -> TokenPrice:
    """Parse INPUT,OUTPUT[,CACHED]. Without a price of its own, cached input costs the same as other input."""
    prices = [_parse_number(part.strip().removeprefix("$")) for part in text.split(",")]
    if len(prices) not in (2, 3) or not all(0 <= price < math.inf for price in prices):
        raise _bad_flag("price", "ARM=INPUT,OUTPUT[,CACHED] in US dollars for a million tokens", text)
    input_price, output_price, *cached = prices
    return TokenPrice(input=input_price, output=output_price, cached_input=cached[0] if cached else input_price)


def parse_guard(five_hour: str, seven_day: str, poll: float, max_age: float) -> WindowGuard:
    limits = {}
    if five_hour.strip() != "none":
        limits["fiveHour"] = _parse_percentage("five-hour-limit", five_hour)
    if seven_day.strip() != "none":
        limits["sevenDay"] = _parse_percentage("seven-day-limit", seven_day)
    if not limits:
        advice = "For an account that has no windows, use --windows ARM=none and --token-budget."
        raise RollproofError("BAD_CALL", f"--five-hour-limit and --seven-day-limit cannot both be none. {advice}")
    if poll >= max_age:
        raise RollproofError("BAD_CALL", "--poll must be shorter than --max-age, or every reading would go stale.")
    return WindowGuard(limits=limits, poll_seconds=poll, max_age_seconds=max_age)


def _parse_percentage(flag: str, text: str) -> float:
    percentage = _parse_number(text.strip().removesuffix("%"))
    if not 1 <= percentage <= 100:
        raise _bad_flag(flag, "a percentage from 1 to 100, or none", text)
    return percentage


def _parse_number(text: str) -> float:
    """Parse a number. Text that is not a number gives NaN, which fails every range check."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def _bad_flag(flag: str, expected: str, value: str) -> RollproofError:
    return RollproofError("BAD_CALL", f"--{flag}: expected {expected}, found {value!r}.")
