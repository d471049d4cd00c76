"""Runs a CTest test among the others: after its fixtures, under its locks, and only on this run's build."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from kernlane._build.ctest import list_tests
from kernlane._model.ctest import CTest
from kernlane._plan import CTestPlan
from kernlane._plugin.ctest.process import Result, Show, Status, run_test
from kernlane._plugin.ctest.records import Record, Records
from kernlane._selection.ctest import Relations

_FILE_CLOCK_LAG = 20_000_000
"""In nanoseconds: a file's time comes from a clock that ticks coarsely."""


class Execution:
    def __init__(self, plan: CTestPlan, relations: Relations, scratch: Path) -> None:
        self._plan, self._relations = plan, relations
        self._tests = {test.name: test for test in plan.tests}
        self._builders = [test.name for test in plan.tests if _builds(test)]
        self._records = Records(scratch / "ctest")
        self._has_serial_tests = any(test.properties.get("RUN_SERIAL") for test in plan.tests)
        self._set_up_here: dict[str, int] = {}
        self.waiting: Callable[[], AbstractContextManager[None]] = nullcontext
        """Is entered around a wait for other tests."""

    def run(self, test: CTest, show: Show) -> Result:
        """For the pool, which hands the tests out in their order."""
        with self._kept_apart(test):
            self._records.write(test.name, Record(began := time.time_ns()))
            if self._relations.cleanups[test.name]:
                self._set_up_here[test.name] = began
            result = self._lacking_setup(test) or self._run_on_this_build(test, show)
            self._records.write(test.name, Record(began, time.time_ns(), result))
        return result

    def run_in_any_order(self, test: CTest, selected: Collection[str], show: Show) -> Result:
        """For xdist. It first runs the `selected` tests that must come earlier, and leaves their items the results."""
        for earlier in self._relations.in_order(self._relations.all_earlier(test.name, selected)):
            with self._records.lock("turn", earlier):
                if not self._records.read(earlier):
                    output: list[bytes] = []
                    self.run(self._tests[earlier], output.append)
                    self._amend(earlier, unreported=b"".join(output))
        with self._records.lock("turn", test.name):
            if (record := self._records.read(test.name)) and record.result and record.unreported is not None:
                self._amend(test.name, unreported=None)
                show(record.unreported)
                return record.result
            return self.run(test, show)

    def beside_others(self) -> AbstractContextManager[None]:
        """Around any test that must not overlap one with RUN_SERIAL."""
        return self._records.lock("serial", shared=True) if self._has_serial_tests else nullcontext()

    def clean_up_again(self) -> Iterator[tuple[str, Result]]:
        """A retry repeats a fixture's set-up, here, after the clean-up has had its turn."""
        due = [
            cleanup
            for setup, began in self._set_up_here.items()
            for cleanup in sorted(self._relations.cleanups[setup])
            if (record := self._records.read(cleanup)) and record.began < began
        ]
        for name in self._relations.in_order(dict.fromkeys(due)):
            yield name, self.run(self._tests[name], lambda _: None)

    def _amend(self, name: str, *, unreported: bytes | None) -> None:
        record = self._records.read(name)
        assert record
        self._records.write(name, replace(record, unreported=unreported))

    @contextmanager
    def _kept_apart(self, test: CTest) -> Iterator[None]:
        """Every process takes the locks in one order, so none can deadlock."""
        is_serial, resources = test.properties.get("RUN_SERIAL"), sorted(set(test.listed("RESOURCE_LOCK")))
        with ExitStack() as holding:
            with self.waiting() if resources else nullcontext():
                holding.enter_context(self._records.lock("serial") if is_serial else self.beside_others())
                for resource in resources:
                    holding.enter_context(self._records.lock("resource", resource))
            yield

    def _lacking_setup(self, test: CTest) -> Result | None:
        for setup in () if test.properties.get("DISABLED") else sorted(self._relations.setups[test.name]):
            record = self._records.read(setup)
            if not (record and record.result) or record.result.status.is_failure:
                problem = "failed" if record else "has not run"
                return Result(Status.NOT_STARTED, f"Not run: its fixture's set-up, {self._tests[setup].id}, {problem}")
        return None

    def _run_on_this_build(self, test: CTest, show: Show) -> Result:
        binaries = self._plan.binaries
        if not test.command and not test.properties.get("DISABLED"):  # An earlier test may have built the program.
            listed = list_tests(self._plan.program, self._plan.trees)
            test = replace(test, command=next((each.command for each in listed if each.name == test.name), ()))
            if test.command and not self._relations.earlier[test.name]:
                binaries = binaries.with_late(test.command[0])
        result = run_test(self._plan.program, test, self._records.folder, show)
        changed = [file for file, at in binaries.changed(test.command).items() if not self._was_building(at)]
        if changed and not test.properties.get("DISABLED"):
            return Result(
                Status.NOT_STARTED,
                f"{changed[0]} changed after this run's build, so the test's result does not count.\n"
                "Another run or build has probably used the build folder meanwhile. Run the tests again.",
            )
        return result

    def _was_building(self, at: int) -> bool:
        """Whether a test of this run was building at that time."""
        records = filter(None, map(self._records.read, self._builders))
        return any(record.began - _FILE_CLOCK_LAG <= at <= (record.ended or math.inf) for record in records)


def _builds(test: CTest) -> bool:
    is_a_build_tool = bool(test.command) and Path(test.command[0]).name in ("make", "gmake", "ninja")
    return is_a_build_tool or not {"--build", "--build-and-test"}.isdisjoint(test.command)
