"""What happens inside a pytest process.

pytest loads this module wherever Kernlane is installed, so it declares the markers and the fixtures, keeps pytest out
of Kernlane's own folder, and does nothing else. ``kernlane run`` adds the rest through `in_run`. PYTEST_DONT_REWRITE
"""

import os
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest


def pytest_configure(config: pytest.Config) -> None:
    keywords = "memory='31GiB', count=1, exclusive=False, requires=None, capability=None, allow_faults=False"
    config.addinivalue_line("markers", f"kernlane({keywords}): what the test needs of its devices")
    config.addinivalue_line("markers", "slow: takes long; `kernlane run` can also set this from the history")
    config.addinivalue_line("markers", "large_shape: uses large tensors")
    config.addinivalue_line("markers", "autotune: tunes a kernel")
    config.addinivalue_line("markers", "manual: `kernlane run` leaves it out, unless given --manual")


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """It holds copies of tests, and a project's own ``norecursedirs`` may not name hidden folders."""
    return collection_path.name == ".kernlane" or None


@pytest.hookimpl(wrapper=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, object, object]:
    if "kernlane._selection.sizes" not in sys.modules or os.environ.get("KERNLANE_SIZE") == "full":
        return (yield)  # `sample` is not in use, or leaves nothing out.
    from kernlane._plugin.selection.sampled import keep_ids

    return (yield from keep_ids(metafunc))


@pytest.fixture
def compare_kernel(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """``compare_kernel(kernel, golden, *inputs, rtol=None, atol=None)`` checks a kernel against its reference.

    The inputs are on the CPU, where `golden` runs. Under ``kernlane run``, the device is held only around `kernel`.
    """
    from kernlane._plugin.fixtures.compare import Comparison

    return Comparison(request.node)


@pytest.fixture
def time_kernel(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """``time_kernel(kernel, *inputs, name="", clock=None)`` records the median time of a call, and gives its output.

    ``kernlane bench`` compares these times between revisions. ``kernlane run`` shares the device, and so only calls it.
    """
    from kernlane._plugin.fixtures.timing import KernelTimer

    return KernelTimer(request.node)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    passed = terminalreporter.stats.get("passed", ())
    if any(
        str(name).startswith("kernlane_seconds") for test in passed for name, _ in getattr(test, "user_properties", ())
    ):
        from kernlane._plugin.fixtures.timing import describe_times

        terminalreporter.section("kernel times")
        terminalreporter.write_line("\n".join(describe_times(passed)))
