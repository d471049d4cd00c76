"""How a request's field declares a flag. The parser, Invoke's tasks, ``repro`` and the reference derive from that."""

import dataclasses
import enum
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from kernlane._model.values import Value


class Trait(enum.Flag):
    """What the rest of Kernlane must know of a flag."""

    NEEDS_POOL = enum.auto()
    """It is refused with ``--runner xdist`` and with ``--workers 0``."""
    NEEDS_COVERAGE = enum.auto()
    """It is refused without ``--coverage``."""
    CHOOSES = enum.auto()
    """It chooses which of a lane's tests run. A run takes at most one such flag."""
    DIVIDES = enum.auto()
    """It leaves some of the chosen tests to other runs."""
    SAMPLES = enum.auto()
    """It leaves out some cases of each test function."""
    SHARDS_AGREE = enum.auto()
    """Shards that differ in it belong to different lanes."""
    IN_REPRO = enum.auto()
    """``kernlane repro`` takes it from a results file, which is not trusted: it must not write files or load code."""
    IN_COMMAND = enum.auto()
    """It goes in the command that repeats one failed test."""
    ALWAYS_STATED = enum.auto()
    """``repro`` and a failure's command state it even at its default."""
    UNRECORDED = enum.auto()
    """It is left out of the flags that ``results.json`` records."""

    PARTIAL = CHOOSES | DIVIDES
    """Either of these makes a run a part of its lane, which may well be empty."""


class Flag(NamedTuple):
    name: str
    """The field's, such as ``time_limit``."""
    default: Any
    """`dataclasses.MISSING` if the flag is required."""
    value: Value | None
    """``None`` for a switch."""
    meaning: str
    """Markdown, with links from the folder of the docs."""
    traits: Trait
    otherwise: str
    """What holds without the flag, where `default` does not say."""
    without_pool: str | None
    """The one value that is accepted without the pool, though the flag needs the pool."""

    @property
    def spelling(self) -> str:
        return spelling_of(self.name)

    @property
    def is_required(self) -> bool:
        return self.default is dataclasses.MISSING

    @property
    def described_default(self) -> str:
        """In Markdown. It is empty if nothing happens without the flag."""
        if self.otherwise or self.is_required or not self.value or self.default in (None, ()):
            return self.otherwise
        return f"`{self.default}`" if isinstance(self.default, str) else f"{self.default:g}"

    @property
    def help(self) -> str:
        """The meaning and the default, as plain text."""
        text = f"{self.meaning} Default: {self.described_default}." if self.described_default else self.meaning
        return re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text).replace("`", "")

    def is_set_in(self, values: Mapping[str, object]) -> bool:
        """`values` has the fields of a request, as they are or as a results file records them."""
        return values.get(self.name) not in (None, "", [], self.default)

    def words(self, value: object) -> list[str]:
        """The arguments that the parser turns into `value`."""
        if not self.value:
            return [self.spelling] if value else []
        parts = value if isinstance(value, list | tuple) else ["none" if value is None else value]
        return [self.spelling, self.value.separator.join(map(str, parts))]


def flag(
    value: Value | None,
    meaning: str,
    *traits: Trait,
    default: object = None,
    otherwise: str = "",
    without_pool: str | None = None,
) -> Any:
    """A dataclass field that is also a flag. `Flag` says what the arguments mean."""
    joined = Trait(sum(trait.value for trait in set(traits)))
    declared = Flag("", default, value, meaning, joined, otherwise, without_pool)
    return dataclasses.field(default=default, metadata={Flag: declared})


def switch(meaning: str, *traits: Trait) -> Any:
    """A flag that takes no value."""
    return flag(None, meaning, *traits, default=False)


def flags_of(request: Any, traits: Trait | None = None) -> list[Flag]:
    """The flags of a request or of its class, in order. With `traits`, only the flags that have one of them."""
    declared = (
        each.metadata[Flag]._replace(name=each.name) for each in dataclasses.fields(request) if Flag in each.metadata
    )
    return [each for each in declared if traits is None or each.traits & traits]


def spelling_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"
