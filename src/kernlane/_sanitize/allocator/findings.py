"""The words for what ``--sanitize guard`` has found."""

import os
from collections.abc import Sequence

from kernlane._sanitize.allocator.library import Finding, Kind

_WROTE = {Kind.BEFORE: "before the start", Kind.AFTER: "past the end"}
_OF_THE_HARNESS = ("/_pytest/", "/pluggy/", "/kernlane/_")
_MOST_LISTED = 8


def describe_errors(findings: Sequence[Finding], sticky_error: str | None) -> list[str]:
    """Each canary that was overwritten, and then any fault on unmapped memory.

    The driver does not say at which address that was, so this lists the tensors that were alive at the time.
    """
    damaged = (each for each in findings if each.kind in _WROTE)
    errors = [f"guard: a kernel wrote {_WROTE[each.kind]} of {_describe(each)}" for each in damaged]
    if "ILLEGAL_ADDRESS" in (sticky_error or "") and (suspects := _listed(findings, Kind.SUSPECT)):
        errors.append(
            "guard: a kernel read or wrote unmapped memory, such as follows each tensor\n"
            f"These tensors were alive at that moment, the newest first:\n{suspects}\n"
            "--sanitize memcheck names the kernel and its line."
        )
    return errors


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
