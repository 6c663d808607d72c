"""What the replay tasks' flags may say."""

import math
from collections.abc import Iterable

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.cli import command
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.pins.manifest import Manifest, RunnerName
from rollproof_playbooks.replay.trials.ledger import TokenPrice
from rollproof_playbooks.replay.trials.windows import WindowGuard


def _bad_flag(flag: str, expected: str, found: object) -> RollproofError:
    return RollproofError("BAD_CALL", f"--{flag}: expected {expected}, found {found!r}.")


def load_manifest(named: str | None, *, may_be_new: bool = False) -> Manifest:
    return Manifest.load(files.resolve_path(command.required("manifest", named)), may_be_new=may_be_new)


def parse_task_id(text: str) -> str:
    if not (name := text.strip()).isprintable() or "," in name or not 0 < len(name) <= 200:
        raise _bad_flag("task", "a name of up to 200 characters with no comma", text)
    return name


def parse_runner(text: str) -> RunnerName:
    if text not in list(RunnerName):
        raise _bad_flag("runner", " or ".join(RunnerName), text)
    return RunnerName(text)


def parse_names(values: Iterable[str]) -> tuple[str, ...]:
    """From a flag that is repeated, or has commas."""
    return tuple(dict.fromkeys(command.names(",".join(values))))


def parse_count(flag: str, text: str) -> int:
    digits = text.strip().replace("_", "")
    if not (digits.isdecimal() and len(digits) < 16 and int(digits)):
        raise _bad_flag(flag, "a whole number above zero", text)
    return int(digits)


def parse_by_arm(flag: str, values: Iterable[str]) -> dict[str, str]:
    found = {}
    for value in values:
        arm, _, rest = (part.strip() for part in value.partition("="))
        if not (arm and rest) or arm in found:
            raise _bad_flag(flag, "ARM=VALUE, once for an arm", value)
        found[arm] = rest
    return found


def parse_price(text: str) -> TokenPrice:
    figures = [_parse_number(part.strip().removeprefix("$")) for part in text.split(",")]
    if len(figures) not in (2, 3) or not all(0 <= figure < math.inf for figure in figures):
        raise _bad_flag("price", "ARM=INPUT,OUTPUT[,CACHED] in US dollars for a million tokens", text)
    return TokenPrice(input=figures[0], output=figures[1], cached_input=(*figures, figures[0])[2])


def parse_guard(five_hour: str, seven_day: str, poll: float, max_age: float) -> WindowGuard:
    limits = {}
    for name, flag, text in (("fiveHour", "five-hour-limit", five_hour), ("sevenDay", "seven-day-limit", seven_day)):
        if text.strip() != "none":
            limits[name] = _parse_number(text.strip().removesuffix("%"))
            if not 1 <= limits[name] <= 100:
                raise _bad_flag(flag, "a percentage from 1 to 100, or none", text)
    if not limits:
        raise RollproofError("BAD_CALL", "With neither window there is no guard. Use --windows ARM=none and a budget.")
    if poll >= max_age:
        raise RollproofError("BAD_CALL", "--poll must be shorter than --max-age, or every reading would go stale.")
    return WindowGuard(limits=limits, poll_seconds=poll, max_age_seconds=max_age)


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
