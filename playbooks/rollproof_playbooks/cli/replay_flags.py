"""What the replay tasks' flags may say."""

import math
from collections.abc import Iterable

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.cli import command
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.pins.manifest import Manifest, Runner
from rollproof_playbooks.replay.trials.ledger import Price
from rollproof_playbooks.replay.trials.windows import Guard


def bad(flag: str, expected: str, found: object) -> RollproofError:
    return RollproofError("BAD_CALL", f"--{flag}: expected {expected}, found {found!r}.")


def manifest(named: str | None, *, may_be_new: bool = False) -> Manifest:
    return Manifest.load(files.absolute(command.required("manifest", named)), may_be_new=may_be_new)


def task_id(text: str) -> str:
    if not (name := text.strip()).isprintable() or "," in name or not 0 < len(name) <= 200:
        raise bad("task", "a name of up to 200 characters with no comma", text)
    return name


def runner(text: str) -> Runner:
    if text not in list(Runner):
        raise bad("runner", " or ".join(Runner), text)
    return Runner(text)


def names(values: Iterable[str]) -> tuple[str, ...]:
    """From a flag that is repeated, or has commas."""
    return tuple(dict.fromkeys(command.names(",".join(values))))


def count(flag: str, text: str) -> int:
    digits = text.strip().replace("_", "")
    if not (digits.isdecimal() and len(digits) < 16 and int(digits)):
        raise bad(flag, "a whole number above zero", text)
    return int(digits)


def by_arm(flag: str, values: Iterable[str]) -> dict[str, str]:
    found = {}
    for value in values:
        arm, _, rest = (part.strip() for part in value.partition("="))
        if not (arm and rest) or arm in found:
            raise bad(flag, "ARM=VALUE, once for an arm", value)
        found[arm] = rest
    return found


def price(text: str) -> Price:
    figures = [_number(part.strip().removeprefix("$")) for part in text.split(",")]
    if len(figures) not in (2, 3) or not all(0 <= figure < math.inf for figure in figures):
        raise bad("price", "ARM=INPUT,OUTPUT[,CACHED] in US dollars for a million tokens", text)
    return Price(input=figures[0], output=figures[1], cached_input=(*figures, figures[0])[2])


def guard(five_hour: str, seven_day: str, poll: float, max_age: float) -> Guard:
    limits = {}
    for name, flag, text in (("fiveHour", "five-hour-limit", five_hour), ("sevenDay", "seven-day-limit", seven_day)):
        if text.strip() != "none":
            limits[name] = _number(text.strip().removesuffix("%"))
            if not 1 <= limits[name] <= 100:
                raise bad(flag, "a percentage from 1 to 100, or none", text)
    if not limits:
        raise RollproofError("BAD_CALL", "With neither window there is no guard. Use --windows ARM=none and a budget.")
    if poll >= max_age:
        raise RollproofError("BAD_CALL", "--poll must be shorter than --max-age, or every reading would go stale.")
    return Guard(limits=limits, poll_seconds=poll, max_age_seconds=max_age)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
