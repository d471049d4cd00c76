"""What the reports say of the kernels and their resources."""

from kernlane._model.kernels import KernelChange, KernelSummary, Usage
from kernlane._util.text import plural

_UNITS = {"registers": "registers", "spills": "bytes spilled", "shared_memory": "bytes of shared memory"}


def describe_kernels(summary: KernelSummary | None) -> list[str]:
    if not (summary and summary.total):
        return []
    unchanged = "; none has changed its resources against the base" * (summary.changes == ())
    ran = f", and {summary.ran} ran" * bool(summary.ran)
    return [f"{summary.compiled} of the project's {plural(summary.total, 'kernel')} compiled{ran}{unchanged}"]


def describe_spills(summary: KernelSummary | None) -> list[str]:
    return [
        f"{_place_of(each)}: {each.resources.spills} bytes a thread, with {each.resources.registers} registers"
        for each in (summary.spilling if summary else ())
    ]


def describe_changes(summary: KernelSummary | None) -> list[str]:
    return [f"{_place_of(each)}: {_differences(each)}" for each in (summary.changes or () if summary else ())]


def _differences(change: KernelChange) -> str:
    pairs = ((unit, getattr(change.before, name), getattr(change.after, name)) for name, unit in _UNITS.items())
    return ", ".join(f"{before} to {after} {unit}" for unit, before, after in pairs if before != after)


def _place_of(each: Usage | KernelChange) -> str:
    return f"{each.file}::{each.name} [{each.target}]"
