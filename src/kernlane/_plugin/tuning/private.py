from collections.abc import Callable
from typing import Any, Literal

import pytest
from _pytest import runner


def run_phase(item: pytest.Item, when: Literal["setup", "call", "teardown"], **options: Any) -> pytest.TestReport:
    """Nothing hears of the report."""
    return _CALL_AND_REPORT(item, when, log=False, **options)


def replace_calls(call: Callable[[pytest.Item], pytest.TestReport]) -> None:
    """`call` gives the report of each test's call, under any plugin's protocol. It runs outside every hook."""

    def call_and_report(item: pytest.Item, when: Any, log: bool = True, **options: Any) -> pytest.TestReport:
        __tracebackhide__ = True
        if when != "call":
            return _CALL_AND_REPORT(item, when, log, **options)
        report = call(item)
        if log:
            item.ihook.pytest_runtest_logreport(report=report)
        return report

    runner.call_and_report = call_and_report


def tear_down_to_run_again(item: pytest.Item) -> pytest.TestReport:
    """Only the test's own fixtures go. Its captured output and its instance of a class go with them."""
    stack: Any = item.session._setupstate.stack
    shared = {node: stack.pop(node) for node in list(stack) if node is not item}
    try:
        report = run_phase(item, "teardown", nextitem=None)
    finally:
        stack.update(shared)
    item._report_sections.clear()
    if isinstance(item, pytest.Function):
        item._initrequest()
        if isinstance(item.parent, pytest.Class):
            vars(item).pop("_instance", None)
            vars(item)["_obj"] = None
    return report


_CALL_AND_REPORT = runner.call_and_report
