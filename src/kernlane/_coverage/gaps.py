"""What a coverage report lacks, and why."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from kernlane._build.sources import HEADERS, OTHER_LANGUAGES

_MOST_NAMED = 8


@dataclass
class Gaps:
    losses: list[str] = field(default_factory=list)
    """A sentence for each part of the counts that was lost. That can only lower the figure."""
    unmeasured: dict[str, str] = field(default_factory=dict)
    """The reason for each file that the report lacks or has wrong. With these, the figure may be too high."""

    def sentences(self) -> tuple[str, ...]:
        return (*describe_unmeasured(self.unmeasured), *sorted(set(self.losses)))


def describe_unmeasured(unmeasured: Mapping[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in sorted(unmeasured.items()):
        by_reason[reason].append(name)
    return [f"{_some(names)}: {reason}" for reason, names in by_reason.items()]


def never_compiled(names: Iterable[str], *, has_a_build: bool) -> dict[str, str]:
    """The reason for each of these native files, which no instrumented object has read."""

    def reason(suffix: str) -> str:
        if language := OTHER_LANGUAGES.get(suffix):
            return f"lines of {language} can't be measured"
        if not has_a_build:
            return "the run has no instrumented build"
        return "no source of the build includes it" if suffix in HEADERS else "the build never compiled it"

    return {name: reason(PurePosixPath(name).suffix) for name in names}


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(list(names)[:_MOST_NAMED]) + more
