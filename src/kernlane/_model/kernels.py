"""Device code, and how far each statement of it got."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, field, replace


class State(enum.IntEnum):
    """Of two runs' states, the greater holds for both together."""

    UNREACHED = 0
    COMPILED = 1
    UNCERTAIN = 2
    """Only of a statement: its kernel ran, but has no probes to tell whether this branch or loop did."""
    RAN = 3

    @property
    def word(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Resources:
    """What a kernel needs of a GPU."""

    registers: int
    spills: int
    """The bytes of local memory for each thread: what did not fit in registers."""
    shared_memory: int

    def or_worse(self, other: "Resources") -> "Resources":
        return Resources(*map(max, astuple(self), astuple(other)))


def worst_of(*by_target: Mapping[str, Resources]) -> dict[str, Resources]:
    worst: dict[str, Resources] = {}
    for target, needs in (pair for each in by_target for pair in each.items()):
        worst[target] = needs.or_worse(worst.get(target, needs))
    return dict(sorted(worst.items()))


@dataclass(frozen=True)
class Kernel:
    """A function that runs on a device. A helper that kernels call is one too."""

    name: str
    file: str
    line: int
    """Where its name is."""
    statements: Mapping[int, State]
    """By the line on which each begins."""
    resources: Mapping[str, Resources] = field(default_factory=dict)
    """By target, the worst over its specialisations."""

    @property
    def state(self) -> State:
        furthest = max(self.statements.values(), default=State.UNREACHED)
        return State.RAN if furthest is State.UNCERTAIN else furthest

    @property
    def missed_lines(self) -> list[int]:
        """The statements that are known not to have got as far as the kernel."""
        bar = min(self.state, State.UNCERTAIN)
        return [line for line, state in sorted(self.statements.items()) if state < bar]

    def joined_with(self, other: "Kernel") -> "Kernel":
        statements = {line: max(own, other.statements.get(line, own)) for line, own in self.statements.items()}
        return replace(self, statements=statements, resources=worst_of(self.resources, other.resources))


@dataclass(frozen=True)
class Usage:
    name: str
    file: str
    target: str
    resources: Resources


@dataclass(frozen=True)
class KernelChange:
    name: str
    file: str
    target: str
    before: Resources
    after: Resources


@dataclass(frozen=True)
class KernelSummary:
    total: int
    compiled: int
    spilling: tuple[Usage, ...] = ()
    changes: tuple[KernelChange, ...] | None = None
    """``None`` if there was no base to compare with."""
    ran: int = 0


def joined(kernels: Iterable[Kernel]) -> list[Kernel]:
    """One of each, as far as any of the runs took it."""
    known: dict[tuple[str, int, str], Kernel] = {}
    for kernel in kernels:
        place = kernel.file, kernel.line, kernel.name
        known[place] = known.get(place, kernel).joined_with(kernel)
    return [known[place] for place in sorted(known)]
