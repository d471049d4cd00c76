"""A probe is a byte of device memory that a kernel sets as it comes to some of its lines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

from kernlane._devices.backends.cuda.driver import DriverError
from kernlane._devices.backends.cuda.modules import Module
from kernlane._kernels.events import Lines

Place = tuple[str, list[int]]
"""A file, and the lines of it that run whenever the first of them does."""


class Probes:
    """Those of one loaded module. Its methods raise `DriverError`."""

    def __init__(self, module: Module, arrays: Mapping[str, list[Place]]) -> None:
        """`arrays` has what each byte stands for, by the name of the module's variable."""
        self._module = module
        starts = module.addresses_of(arrays)
        if not starts:
            raise DriverError("the driver finds none of them in a module")
        self._landmark = dict(islice(starts.items(), 1))
        self._places = {
            start + offset: place for name, start in starts.items() for offset, place in enumerate(arrays[name])
        }
        self._spans = list(_spans_of(sorted(self._places)))

    def are_in(self, module: Module) -> bool:
        """After a reset of its device, the same code is loaded anew, and other data may be where these were."""
        return module.handle == self._module.handle and module.addresses_of(self._landmark) == self._landmark

    def read(self, *, wait: bool) -> Lines:
        """The lines that have run. Unless it is to `wait` for the device, a kernel that hangs can't hold this up."""
        if wait:
            self._module.wait()
        lines: dict[str, set[int]] = defaultdict(set)
        for span in self._spans:
            for address, byte in zip(span, self._module.read(span), strict=True):
                if byte:
                    file, numbers = self._places[address]
                    lines[file].update(numbers)
        return lines

    def clear(self) -> None:
        self._module.wait()
        for span in self._spans:
            self._module.zero(span)
        self._module.wait()


def _spans_of(addresses: list[int]) -> Iterator[range]:
    first = 0
    for position, address in enumerate(addresses, 1):
        if position == len(addresses) or addresses[position] != address + 1:
            yield range(addresses[first], address + 1)
            first = position
