"""What the reports say of a run's kernels, and the gate of ``--require-kernels``."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from kernlane._model.errors import GateError
from kernlane._model.kernels import Kernel, KernelChange, KernelSummary, Resources, State, Usage
from kernlane._util.text import plural

_SETTING = "tool.kernlane.compile.unreached"


def summarise(kernels: Sequence[Kernel], base: Iterable[Kernel] | None) -> KernelSummary:
    """A kernel or a target that only one side has compiled is no change, since runs differ in what they reach."""
    now, before = _by_place(kernels), _by_place(base or ())
    spilling = (Usage(*place, needs) for place, needs in now.items() if needs.spills)
    changes = (
        KernelChange(*place, before[place], now[place]) for place in now if before.get(place, now[place]) != now[place]
    )
    return KernelSummary(
        total=len(kernels),
        compiled=sum(kernel.state > State.UNREACHED for kernel in kernels),
        ran=sum(kernel.state is State.RAN for kernel in kernels),
        spilling=tuple(sorted(spilling, key=lambda each: -each.resources.spills)),
        changes=None
        if base is None
        else tuple(sorted(changes, key=lambda each: each.before.spills - each.after.spills)),
    )


def _by_place(kernels: Iterable[Kernel]) -> dict[tuple[str, str, str], Resources]:
    """Without the line, which any edit moves."""
    found: dict[tuple[str, str, str], Resources] = {}
    for kernel in kernels:
        for target, needs in kernel.resources.items():
            place = kernel.name, kernel.file, target
            found[place] = needs.or_worse(found.get(place, needs))
    return found


def require_kernels(kernels: Sequence[Kernel], exceptions: Sequence[str], *, is_the_whole_scope: bool) -> None:
    """Unless it `is_the_whole_scope`, an exception may well be about a file that this run leaves out."""
    if not kernels:
        raise GateError(
            "--require-kernels finds no kernel in the measured sources. Check tool.kernlane.coverage.sources."
        )
    unreached = [kernel for kernel in kernels if kernel.state is State.UNREACHED]
    reasons = []
    if missed := [kernel for kernel in unreached if not any(_names(each, kernel) for each in exceptions)]:
        reasons.append(f"no test compiled {plural(len(missed), 'kernel')}:")
        reasons += (f"  {kernel.file}:{kernel.line}: {kernel.name}" for kernel in missed)
        reasons.append(f'Test them, or list them in {_SETTING}, as "{missed[0].file}::{missed[0].name}".')
    for exception in (each for each in exceptions if not any(_names(each, kernel) for kernel in unreached)):
        if any(_names(exception, kernel) for kernel in kernels):
            reasons.append(f"{_SETTING} has {exception!r}, which a test has compiled. Remove it.")
        elif is_the_whole_scope:
            reasons.append(f"{_SETTING} has {exception!r}, which is no kernel of the measured sources. Remove it.")
    if reasons:
        raise GateError("\n".join(reasons))


def _names(exception: str, kernel: Kernel) -> bool:
    """It is a path or a folder, a kernel's name, or both with ``::`` between them. Each may have wildcards."""
    file, has_both, name = exception.partition("::")
    is_in_the_file = fnmatchcase(kernel.file, file) or kernel.file.startswith(f"{file.rstrip('/')}/")
    return (
        is_in_the_file and fnmatchcase(kernel.name, name)
        if has_both
        else is_in_the_file or fnmatchcase(kernel.name, file)
    )
