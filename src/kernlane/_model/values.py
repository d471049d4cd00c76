"""The kinds of value that a flag takes, and how each is read from a word of the command line."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kernlane._model.targets import Target, parse_target
from kernlane._util.text import suggest


class Value(NamedTuple):
    metavar: str
    parse: Callable[[str], object] = str
    """Raises a ValueError that says how to write the value."""
    adds_up: bool = False
    """Whether a repeated flag adds to the earlier values, where it would otherwise replace them."""
    separator: str = ","
    """What stands between the parts of a value that has several."""
    when_bare: object = None
    """If it may be left out, what the flag alone stands for."""


def number(metavar: str, kind: Callable[[str], float], lowest: float, highest: float, wanted: str) -> Value:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not lowest <= value <= highest:
            raise ValueError(f"{text!r} is not {wanted}")
        return value

    return Value(metavar, parse)


def one_of(*choices: str) -> Value:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not a choice. {suggest(text, choices)}")
        return text

    return Value("|".join(choices), parse)


def some_of(*choices: str) -> Value:
    parse = one_of(*choices).parse
    return Value(",".join(choices), lambda text: list(map(parse, _names(text))), adds_up=True)


def _names(text: str) -> list[str]:
    if not (names := [name for part in text.split(",") if (name := part.strip())]):
        raise ValueError(f"{text!r} names nothing. Write, for example, 'a,b'")
    return names


def _targets(text: str) -> list[Target]:
    return list(dict.fromkeys(map(parse_target, _names(text))))


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"{text!r} is not a shard. Write 2/4 for the second of four, counting from 1")
    return int(match[1]), int(match[2])


def _seed(text: str) -> object:
    return None if text == "none" else number("N", int, 0, 2**64, "a whole number from 0 up, or 'none'").parse(text)


COUNT = number("N", int, 0, 4096, "a whole number from 0 to 4096")
POSITIVE = number("N", int, 1, 1e9, "a whole number from 1 up")
SECONDS = number("SECONDS", float, 0, 1e8, "a number of seconds, such as 600 (0 is no limit)")
PERCENT = number("PERCENT", float, 0, 100, "a percentage from 0 to 100, such as 85")
SEED = Value("N", _seed)
NAMES = Value("A,B", _names, adds_up=True)
TARGETS = Value("TARGETS", _targets)
SHARD = Value("2/4", _shard, separator="/")
FOLDER = Value("DIR", Path)
FILE = Value("FILE", Path)
RESULTS = Value("RESULTS", Path)
LAST_RUN = Path("<the last run>")
RESULTS_OR_LAST = Value("RESULTS", Path, when_bare=LAST_RUN)
REVISION = Value("REF")
