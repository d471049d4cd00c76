"""In a worker of ``kernlane bench``: keeps the benchmarks alone, has them timed, and says which code they loaded."""

import os
import sys
from collections.abc import Generator

import pytest

import kernlane
from kernlane._build.imports import mapped_files
from kernlane._compat import ConftestImportFailure
from kernlane._model.errors import ExitCode
from kernlane._plugin.fixtures import timing
from kernlane._plugin.selection.marker import declaration_of
from kernlane._runner.protocol import messages
from kernlane._runner.protocol.link import Link
from kernlane._util.audit import listen
from kernlane._util.post_import import namespace_of

FIXTURES = ("time_kernel", "benchmark")

# pytest-benchmark's options: a suite's usual ones would skip the timing, or write into the working tree.
_OVERRIDES = {
    "enable": True,
    "skip": False,
    "only": False,
    "autosave": False,
    "save": None,
    "compare": (),
    "compare_fail": None,
}
_OURS = kernlane.__path__[0] + os.sep
_SECONDS_FOR_EACH_ROUND = "0.1"


class Benchmarking:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._loaded: set[str] = set()
        self._executed: set[str] = set()
        self._has_max_time = False
        listen(["exec"], self._note_execution)  # On both sides, so that it costs them the same.

    def _note_execution(self, _event: str, arguments: tuple[object, ...]) -> None:
        """A file that is run by its path leaves no trace in ``sys.modules``."""
        if (file := getattr(arguments[0], "co_filename", "")).startswith(os.sep):
            self._executed.add(file)

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, args: list[str]) -> Generator[None, object, object]:
        self._has_max_time = any(argument.startswith("--benchmark-max-time") for argument in args)
        try:
            return (yield)
        except ConftestImportFailure as error:
            code = ExitCode.NOTHING_RAN if self._link.plan.side == "base" else ExitCode.GATE_MISSED
            self._link.send(messages.Stopping(code, f"no benchmark can run, since a conftest raised {error}"))
            raise

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        if hasattr(config.option, "benchmark_max_time"):
            vars(config.option).update({f"benchmark_{name}": value for name, value in _OVERRIDES.items()})
            if not self._has_max_time:
                config.option.benchmark_max_time = _SECONDS_FOR_EACH_ROUND
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if any(name in getattr(item, "fixturenames", ()) for name in FIXTURES)]
        for item in items:
            if capability := declaration_of(item).need.capability:
                item.add_marker(
                    pytest.mark.skip(f"it needs the capability {capability!r}, which bench does not set up")
                )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        outcome = yield
        if measured := getattr(getattr(item, "funcargs", {}).get("benchmark"), "stats", None):
            timing.record(
                item, "benchmark" if "time_kernel" in getattr(item, "funcargs", {}) else "", measured["median"]
            )
        return outcome

    def pytest_runtest_logfinish(self) -> None:
        modules = (namespace_of(name).get("__file__") for name in list(sys.modules))
        files = {file for file in modules if isinstance(file, str)} | {file for file in mapped_files() if ".so" in file}
        files |= self._executed
        self._link.send(messages.Used(modules=tuple(f for f in files - self._loaded if not f.startswith(_OURS))))
        self._loaded |= files
