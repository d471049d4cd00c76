"""Device code, and how far each statement of it got."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace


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
class Kernel:
    """A function that runs on a device. A helper that kernels call is one too."""

    name: str
    file: str
    line: int
    """Where its name is."""
    statements: Mapping[int, State]
    """By the line on which each begins."""

    @property
    def state(self) -> State:
        furthest = max(self.statements.values(), default=State.UNREACHED)
        return State.RAN if furthest is State.UNCERTAIN else furthest

    @property
    def missed_lines(self) -> list[int]:
        """The statements that are known not to have got as far as the kernel."""
        bar = min(self.state, State.UNCERTAIN)
        return [line for line, state in sorted(self.statements.items()) if state < bar]

    def reaching(self, states: Mapping[int, State]) -> "Kernel":
        """With each statement taken as far as `states` has its line."""
        return replace(
            self, statements={line: max(own, states.get(line, own)) for line, own in self.statements.items()}
        )


def joined(kernels: Iterable[Kernel]) -> list[Kernel]:
    """One of each, as far as any of the runs took it."""
    known: dict[tuple[str, int, str], Kernel] = {}
    for kernel in kernels:
        place = kernel.file, kernel.line, kernel.name
        known[place] = known.get(place, kernel).reaching(kernel.statements)
    return [known[place] for place in sorted(known)]
