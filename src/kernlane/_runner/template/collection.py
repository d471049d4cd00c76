"""For any process that collects: says how far it is, steps round fatal imports, and lists what it has found."""

import os
import sys
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from pathlib import Path
from time import monotonic

import pytest

from kernlane._plugin import in_run
from kernlane._plugin.selection.deselect import GROUPS
from kernlane._plugin.selection.marker import declaration_of
from kernlane._plugin.verdicts import judge_collection
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.limits import Limits
from kernlane._runner.protocol.link import Link
from kernlane._runner.template.preload import preloadable
from kernlane._runner.worker.timeouts import Timeouts
from kernlane._util.garbage import few_full_collections

__tracebackhide__ = True

_SAY_EVERY = 1.0


class ImportProgress:
    """A finder that finds nothing. It lets the controller tell a long chain of imports from one that hangs."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._node: str | None = None
        self._said_at = monotonic()
        self.is_over = False
        sys.meta_path.insert(0, self)

    def begin(self, node: str | None, descriptors: Sequence[int] = ()) -> None:
        if not self.is_over:
            self._node, self._said_at = node, monotonic()
            self._link.send(messages.Collecting(node), descriptors)

    def find_spec(self, *_args: object, **_kwargs: object) -> None:
        if monotonic() - self._said_at > _SAY_EVERY:
            self.begin(self._node)

    def end(self) -> None:
        self.is_over = True
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]


class Collection:
    """Its hooks do nothing after `end`, since a test may collect too."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._deselected: list[str] = []
        self._environment: dict[str, str] = {}
        self._collecting = ExitStack()
        self.progress: ImportProgress
        self.errors: dict[str, str] = {}

    @property
    def _only_file(self) -> str | None:
        setup = self._link.setup
        return setup.only_file if isinstance(setup, orders.Worker) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        self._environment = dict(os.environ)
        self._collecting.enter_context(few_full_collections())  # Nearly all that is imported and collected stays.
        self.progress = ImportProgress(self._link)
        self.progress.begin(None, early_config.stash[in_run.OUTPUT].capture_files)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self) -> None:
        self._link.catch_crashes()

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if file := self._only_file:
            config = session.config
            paths = {arg: Path(arg.partition("::")[0]).resolve() for arg in config.args}
            config.args = [arg for arg in paths if Path(file).resolve().is_relative_to(paths[arg])] or config.args

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        file = self._only_file
        return True if file and not Path(file).is_relative_to(collection_path) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if problem := self._link.setup.fatal_imports.get(collector.nodeid):
            return pytest.CollectReport(collector.nodeid, "failed", problem, [])
        if isinstance(collector, pytest.File | pytest.Directory):
            self.progress.begin(collector.nodeid)
        return None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and not self.progress.is_over:
            self._link.send(messages.Uncollected(verdict := judge_collection(report)))
            self.errors[report.nodeid] = verdict.message

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += (item.nodeid for item in items)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        if not self.progress.is_over:
            self.progress.begin(None)
            self._link.send(messages.Allow(Limits.of(self._link.plan.request).start))
        Timeouts(self._link, config).check(items)
        yield

    def end(self) -> None:
        """Put back what collecting has changed. A fork must come after this."""
        self.progress.end()
        self._collecting.close()

    def announce(self, session: pytest.Session) -> None:
        lists, groups = self._link.setup.role.lists, session.config.stash.get(GROUPS, {})
        tests = {
            item.nodeid: messages.Listing(item.nodeid, _file_of(item), declaration_of(item).need, groups.get(item))
            for item in (session.items if lists else ())
        }
        deselected = tuple(self._deselected if lists else ())
        libraries = preloadable(self._environment)
        self._link.send(messages.Ready(tuple(tests.values()), deselected, libraries, os.getsid(0), os.getpid()))


def _file_of(item: pytest.Item) -> str:
    """The one that must be collected to have it. A suite may point an item's own path at a data file."""
    return str(next((node for node in item.listchain() if isinstance(node, pytest.File)), item).path)
