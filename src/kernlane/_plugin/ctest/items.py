"""The pytest nodes for CTest's tests."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from kernlane._model.ctest import CTEST, CTest
from kernlane._plugin.ctest.process import Result, Show, Status
from kernlane._plugin.selection.scripts import ScriptError

Run = Callable[[CTest, Show], Result]
# As markers, these would do more than name a set of tests.
_ACTIVE_MARKERS = (
    *("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "kernlane", "timeout"),
    *("xdist_group", "order", "run", "incremental", "dependency", "flaky", "forked", "repeat", "asyncio"),
)
_GRACE_SECONDS = 30.0
"""CTest enforces TIMEOUT. The worker's own limit is later by this much, so that the worker survives."""


class CTestError(ScriptError):
    def __init__(self, result: Result) -> None:
        super().__init__(result.message)
        self.status = result.status


def markers_of(test: CTest) -> list[str]:
    """A label keeps the characters that ``-m`` can spell."""
    names = (re.sub(r"[^\w+./-]", "_", label) for label in test.listed("LABELS") if label)
    return [CTEST, *(f"label_{name}" if name in _ACTIVE_MARKERS or name[0] == "_" else name for name in names)]


class CTestSuite(pytest.Collector):
    def __init__(self, *, tests: Sequence[CTest], run: Run, skip_reason: str | None, **node: Any) -> None:
        super().__init__(**node)
        self.tests, self.run, self.skip_reason = tests, run, skip_reason

    def collect(self) -> Iterator[pytest.Item]:
        return (CTestItem.from_parent(self, name=test.name, nodeid=test.id, test=test) for test in self.tests)


class CTestItem(pytest.Item):
    """As a descendant of the worker, its program has the worker's lease, timeout and coverage."""

    parent: CTestSuite

    def __init__(self, *, test: CTest, **node: Any) -> None:
        super().__init__(**node)
        self.test = test
        for marker in markers_of(test):
            self.add_marker(marker)
        if (seconds := test.properties.get("TIMEOUT")) is not None:
            after_match = test.properties.get("TIMEOUT_AFTER_MATCH", {}).get("timeout", 0)
            grace = _GRACE_SECONDS + float(test.properties.get("TIMEOUT_SIGNAL_GRACE_PERIOD", 0))
            self.add_marker(pytest.mark.timeout(seconds and seconds + after_match + grace))
        if self.parent.skip_reason:
            self.add_marker(pytest.mark.skip(reason=self.parent.skip_reason))

    def runtest(self) -> None:
        result = self.parent.run(self.test, _show)
        if result.status is Status.SKIPPED:
            pytest.skip(result.message)
        if result.status.is_failure:
            raise CTestError(result)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if excinfo.errisinstance(CTestError) else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        file, line = self.test.defined_at or (self.path, 1)
        return file, line - 1, self.nodeid


def _show(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
