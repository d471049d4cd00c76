"""The words for what ``--sanitize guard`` has found."""

import os
from collections.abc import Sequence

from kernlane._sanitize.allocator.library import Finding, Kind

_WROTE = {Kind.BEFORE: "before the start", Kind.AFTER: "past the end"}
_OF_THE_HARNESS = ("/_pytest/", "/pluggy/", "/kernlane/_")
_MOST_LISTED = 8


def describe_damage(findings: Sequence[Finding]) -> str:
    """A line for each tensor whose canary was overwritten."""
    damaged = (each for each in findings if each.kind in _WROTE)
    return "\n".join(f"guard: a kernel wrote {_WROTE[each.kind]} of {_describe(each)}" for each in damaged)


def describe_fault(findings: Sequence[Finding], error: str) -> str:
    """The driver does not say which address it was, so this lists the tensors that were alive at the time."""
    if not (suspects := _listed(findings, Kind.SUSPECT)):
        return ""
    return (
        f"guard: a kernel read or wrote unmapped memory, such as follows each tensor ({error.partition(' ')[0]})\n"
        f"These tensors were alive at that moment, the newest first:\n{suspects}\n"
        "--sanitize memcheck names the kernel and its line."
    )


def describe_poison(findings: Sequence[Finding]) -> str:
    """Many such tensors are harmless, so this only explains a test that has failed anyway."""
    unwritten = _listed(findings, Kind.UNWRITTEN)
    return unwritten and f"guard: tensors start out full of NaN, and a part of these was never written:\n{unwritten}"


def _listed(findings: Sequence[Finding], kind: Kind) -> str:
    lines = [f"  {_describe(each)}" for each in findings if each.kind is kind]
    rest = [f"  and {len(lines) - _MOST_LISTED} older ones"] * (len(lines) > _MOST_LISTED)
    return "\n".join([*lines[:_MOST_LISTED], *rest])


def _describe(finding: Finding) -> str:
    root = os.environ.get("KERNLANE_ROOT", "") + os.sep
    places = [place.removeprefix(root) for place in finding.site if not any(map(place.__contains__, _OF_THE_HARNESS))]
    where = f"at {', called from '.join(places)}" if places else "by native code, as in a backward pass"
    return f"a tensor of {finding.size:,} bytes, allocated {where}"
