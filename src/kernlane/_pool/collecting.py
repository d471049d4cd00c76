"""A worker's collection: saying which file it is at, stepping round fatal ones, and listing what it found."""

import os
import zlib
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

from kernlane._plugin import in_run
from kernlane._plugin.selection.marker import declaration_of, xdist_group_of
from kernlane._pool import messages
from kernlane._pool.forwarding import Forwarder
from kernlane._util.garbage import few_full_collections


class Collection:
    def __init__(self, brief: messages.Brief, forwarder: Forwarder) -> None:
        self._brief = brief
        self._forwarder = forwarder
        self._deselected: list[str] = []
        self._distribution = ""
        self._is_over = False
        """A test may collect too."""

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = session.config
        self._distribution = getattr(config.known_args_namespace, "dist", "no")
        self._forwarder.send(messages.Collecting(None), config.stash[in_run.OUTPUT].capture_files)
        if file := self._brief.only_file:
            paths = {arg: Path(arg.partition("::")[0]).resolve() for arg in config.args}
            config.args = [arg for arg in paths if Path(file).resolve().is_relative_to(paths[arg])] or config.args

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with few_full_collections():  # Nearly all that is imported and collected stays.
            return (yield)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        file = self._brief.only_file
        return True if file and not Path(file).is_relative_to(collection_path) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if problem := self._brief.fatal_imports.get(collector.nodeid):
            return pytest.CollectReport(collector.nodeid, "failed", problem, [])
        if isinstance(collector, pytest.File | pytest.Directory) and not self._is_over:
            self._forwarder.send(messages.Collecting(collector.nodeid))
        return None

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += (item.nodeid for item in items if self._brief.lists_tests)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Generator[None, object, object]:
        if not self._is_over:
            self._forwarder.send(messages.Collecting(None))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        tests = {item.nodeid: self._listing(item) for item in session.items if self._brief.lists_tests}
        collected = (*session.items, *session.config.stash[in_run.NARROWING].left_out)
        checksum = sum(zlib.crc32(item.nodeid.encode(errors="replace")) for item in collected)
        self._forwarder.send(messages.Ready(tuple(tests.values()), tuple(self._deselected), os.getsid(0), checksum))
        self._is_over = True
        return (yield)

    def _listing(self, item: pytest.Item) -> messages.Listing:
        return messages.Listing(
            item.nodeid, str(item.path), declaration_of(item).need, xdist_group_of(item, self._distribution)
        )
