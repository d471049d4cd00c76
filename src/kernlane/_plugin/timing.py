"""The ``time_kernel`` fixture. A time travels as a property of its test, so it reaches any runner's reports."""

import math
import statistics
import sys
import timeit
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, Literal

import pytest

from kernlane._devices.driver import Driver
from kernlane._plugin.usage import ACCOUNTING, torch_allocator
from kernlane._text import format_seconds
from kernlane._units import MIB

__tracebackhide__ = True

PROPERTY = "kernlane_seconds"

_WARM_UP_SECONDS = 0.025
_TIMED_SECONDS = 0.1
_FEWEST_SAMPLES = 5
_MOST_SAMPLES = 500
_SHORTEST_HOST_SAMPLE = 2e-4
_FLUSH_BYTES = 256 * MIB
_MOST_FLUSHES = 64


class KernelTimer:
    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        accounting = item.config.stash.get(ACCOUNTING, None)  # Absent under a plain pytest.
        self._times = not accounting or accounting.has_the_device_alone
        self._names: set[str] = set()

    def __call__(
        self, kernel: Callable[..., Any], *inputs: Any, name: str = "", clock: Literal["device", "host"] | None = None
    ) -> Any:
        """Returns the output of the first call."""
        if clock not in (None, "device", "host"):
            raise ValueError(f"time_kernel: clock is {clock!r}, but must be 'device' or 'host'.")
        if name in self._names:
            raise ValueError(f"time_kernel was called twice with name={name!r}. Give each call a name of its own.")
        self._names.add(name)
        output = kernel(*inputs)  # It compiles and tunes.
        if self._times:
            backend = _accelerator(clock, [inputs, output])
            samples = (
                on_the_device(lambda: kernel(*inputs), backend) if backend else on_the_host(lambda: kernel(*inputs))
            )
            record(self._item, name, statistics.median(samples))
        return output


def record(item: pytest.Item, name: str, seconds: float) -> None:
    item.user_properties.append((f"{PROPERTY} {name}" if name else PROPERTY, seconds))


def times_in(test: str, properties: Iterable[tuple[str, Any]]) -> dict[str, float]:
    """By the name of the benchmark, which is the test's id and then the call's own name."""
    parts = ((*str(key).partition(" "), value) for key, value in properties)
    return {test + space + name: float(value) for key, space, name, value in parts if key == PROPERTY}


def describe_times(reports: Iterable[pytest.TestReport]) -> list[str]:
    times = (entry for report in reports for entry in times_in(report.nodeid, report.user_properties).items())
    return [f"{format_seconds(seconds):>10}  {name}" for name, seconds in times]


def on_the_device(call: Callable[[], object], backend: Any) -> list[float]:
    """Seconds between two events of the current stream, with the L2 cache overwritten before each call.

    Overwriting also keeps the device busy while Python launches the kernel, or the events would time the launch.
    """
    torch = sys.modules["torch"]
    scratch = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device=backend.__name__.rpartition(".")[2])

    def sample(work: Callable[[], object], count: int, flushes: int) -> list[float]:
        pairs = [(backend.Event(enable_timing=True), backend.Event(enable_timing=True)) for _ in range(count)]
        for start, end in pairs:
            for _ in range(flushes):
                scratch.zero_()
            start.record()
            work()
            end.record()
        backend.synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in pairs]

    flush = statistics.median(sample(scratch.zero_, 3, 1))
    launches: list[float] = []
    kernel = statistics.median(sample(lambda: launches.append(timeit.timeit(call, number=1)), 3, 1))
    flushes = min(_MOST_FLUSHES, 1 + int(2 * statistics.median(launches) / flush))
    each = kernel + flushes * flush
    sample(call, min(_MOST_SAMPLES, int(_WARM_UP_SECONDS / each)), flushes)
    return sample(call, _samples_of(each), flushes)


def on_the_host(call: Callable[[], object]) -> list[float]:
    """Short calls are timed in batches. Work that they queued on a GPU is waited for, whichever library queued it."""
    driver, backend = Driver.load(only_if_loaded=True), torch_allocator()
    wait = backend.synchronize if backend else driver.sticky_error if driver else lambda: None

    def now() -> float:
        wait()
        return timeit.default_timer()

    timer = timeit.Timer(call, timer=now)
    warm_up = [timer.timeit(1)]
    ends = now() + _WARM_UP_SECONDS - warm_up[0]
    while now() < ends:
        warm_up.append(timer.timeit(1))
    batch = math.ceil(_SHORTEST_HOST_SAMPLE / (each := max(min(warm_up), 1e-7)))
    return [seconds / batch for seconds in timer.repeat(_samples_of(each * batch), batch)]


def _samples_of(seconds: float) -> int:
    return max(_FEWEST_SAMPLES, min(_MOST_SAMPLES, int(_TIMED_SECONDS / seconds)))


def _accelerator(clock: str | None, values: object) -> ModuleType | None:
    """The module whose events should time a call that takes and gives `values`."""
    backend: ModuleType | None = torch_allocator()
    if clock == "device" and not backend:
        raise ValueError("time_kernel: clock='device' needs torch to have used an accelerator. Leave `clock` out.")
    places = set(_places_of(values)) if backend else set()
    return None if clock == "host" or (not clock and places == {"cpu"}) else backend


def _places_of(value: object) -> Iterator[str]:
    if isinstance(value, sys.modules["torch"].Tensor):
        yield value.device.type
    elif hasattr(value, "__array_interface__"):
        yield "cpu"
    elif isinstance(value, list | tuple | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _places_of(entry)
