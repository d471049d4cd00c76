"""Fails a test for a sanitizer's report from one of its child processes, even if the test ignores how that ended.

A report in the worker itself ends the worker, and is then the test's crash.
"""

from collections.abc import Generator
from pathlib import Path

import pytest

from kernlane._model.sanitizers import is_accepted, of_the_host
from kernlane._plan import Plan
from kernlane._plugin.device.sanitizers import convict
from kernlane._plugin.selection.marker import declaration_of
from kernlane._sanitize.allocator.boot import REPORTS, SUFFIX
from kernlane._sanitize.host import OPTIONS
from kernlane._sanitize.reports import report_in
from kernlane._util.unmocked import json, os, read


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
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        found = [
            each for each in self._found(report) if not is_accepted(each, self._plan.project.settings.sanitize.accept)
        ]
        if found and not declaration_of(item).allow_faults:
            own = [f"The test's own outcome:\n{report.longreprtext}"] if report.failed else []
            texts = (
                f"{headline}, in a child process\n{rest}".rstrip()
                for headline, _, rest in (each.partition("\n") for each in found)
            )
            report.longrepr = "\n\n".join([*texts, *own])
            convict(report)
        return report

    def _found(self, report: pytest.TestReport) -> list[str]:
        """A fork writes to the worker's own standard error."""
        logs = self._take_logs()
        found = [error for name, text in logs.items() if name.endswith(SUFFIX) for error in json.loads(text)]
        if of_the_host(self._plan.request.sanitize):
            printed = "".join(text for _, text in report.get_sections(f"Captured stderr {report.when}"))
            found += (str(each) for text in (*logs.values(), printed) if (each := report_in(text)))
        return list({each.partition("\n")[0]: each for each in found}.values())

    def _take_logs(self) -> dict[str, str]:
        paths = [f"{self._folder}/{name}" for name in sorted(os.listdir(self._folder))] if self._folder else []
        logs = {path: text for path in paths if (text := read(path).decode(errors="replace"))}
        for path in logs:
            os.unlink(path)
        return logs
