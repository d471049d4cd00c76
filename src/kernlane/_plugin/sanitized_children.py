"""Fails a test for a sanitizer's report from one of its child processes, even if the test ignores how that ended.

A report in the worker itself ends the worker, and is then the test's crash.
"""

from collections.abc import Generator
from pathlib import Path

import pytest

from kernlane._model.sanitizers import of_the_host
from kernlane._plan import Plan
from kernlane._sanitize.allocator.boot import REPORTS
from kernlane._sanitize.host import OPTIONS
from kernlane._sanitize.reports import report_in
from kernlane._util.unmocked import os, read


class SanitizedChildren:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._folder: Path | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """A process reads the variables as it starts, so they affect only this one's children."""
        if not self._folder:
            self._folder = self._plan.scratch / f"sanitized-{os.getpid()}"
            self._folder.mkdir(exist_ok=True)
            os.environ[REPORTS] = str(self._folder)
            for name in map(OPTIONS.__getitem__, of_the_host(self._plan.request.sanitize)):
                os.environ[name] = f'{os.environ.get(name, "")}:log_path="{self._folder}/report"'
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """A fork writes to the worker's own standard error."""
        report = yield
        printed = "".join(text for _, text in report.get_sections(f"Captured stderr {report.when}"))
        found = {each.headline: each for text in (*self._logged(), printed) if (each := report_in(text))}
        accepted = self._plan.project.settings.sanitize.accept
        if found := {line: each for line, each in found.items() if not any(map(line.__contains__, accepted))}:
            own = [f"The test's own outcome:\n{report.longreprtext}"] if report.failed else []
            texts = (f"{each.headline}, in a child process\n\n{each.text}".rstrip() for each in found.values())
            report.outcome, report.longrepr = "failed", "\n\n".join([*texts, *own])
            vars(report).pop("wasxfail", None)
        return report

    def _logged(self) -> list[str]:
        paths = [f"{self._folder}/{name}" for name in sorted(os.listdir(self._folder))] if self._folder else []
        texts = [read(path).decode(errors="replace") for path in paths]
        for path in paths:
            os.unlink(path)
        return texts
