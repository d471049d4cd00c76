"""A collector is a pytest process that imports the suite for many workers, and finds out if it may fork them."""

import os
import socket
import sys
from collections.abc import Generator
from functools import partial
from types import ModuleType
from typing import Any

import pytest

from kernlane._coverage import recording
from kernlane._devices.backends import backend_of
from kernlane._devices.device import pinned_environment
from kernlane._impact.reads import COLLECTING
from kernlane._jits.queries import Queries
from kernlane._model.errors import UsageError
from kernlane._os.log import log
from kernlane._plugin import in_run
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.link import Link
from kernlane._runner.template.collection import Collection
from kernlane._runner.template.forking import serve
from kernlane._runner.template.identity import IdentityWatch, place_of
from kernlane._runner.template.inheritance import Inheritance, pause_openmp
from kernlane._runner.template.preload import WarmUps, preload
from kernlane._runner.worker.forked import Heritage
from kernlane._runner.worker.main import work_in_a_fork
from kernlane._runner.worker.reports import CollectionReports
from kernlane._runner.worker.setup import Backstage, run_backstage
from kernlane._util.audit import listen

__tracebackhide__ = True


class Collector:
    """Create it before any conftest is imported."""

    def __init__(self, link: Link, setup: orders.Collector, collection: Collection, config: pytest.Config) -> None:
        self._link, self._setup, self._collection, self._config = link, setup, collection, config
        self._devices = setup.role.devices_of(link.plan)
        self._reason: str | None = None
        self._scratch_maker: str | None = None
        self._is_over = False
        distributions = config.pluginmanager.list_plugin_distinfo()
        self._plugins = {_package_of(plugin) for plugin, _ in distributions if "-packages/" in _file_of(plugin)}
        recording.serve(COLLECTING if link.plan.isolate != "none" else None)
        self._inheritance = Inheritance(map(backend_of, self._devices))
        self._look("loading pytest's plugins")
        self._queries, self._warm_ups = Queries(), WarmUps()
        if any(backend_of(device).is_accelerator for device in self._devices):
            self._queries.install()
        differing = pinned_environment(self._devices).keys() if len(self._devices) > 1 else ()
        self._identity = IdentityWatch(config, self._plugins, differing, self._may_not_bear_it)
        listen(["tempfile.mkdtemp"], self._note_a_scratch_folder)
        config.add_cleanup(self._queries.close)

    def pytest_plugin_registered(self, plugin: object) -> None:
        if _is_a_conftest(plugin):
            self._look(f"importing {os.path.relpath(_file_of(plugin), self._config.rootpath)}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        self._look("a pytest_configure or pytest_sessionstart hook")
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, object, object]:
        report = yield
        if isinstance(collector, pytest.File):
            self._look(f"importing {collector.nodeid}")
        return report

    def finish(self) -> Heritage | None:
        """Call it after collection. Gives what `serve` needs, if workers can be forked from this process."""
        self._look("a hook of the collection")
        with recording.saved("the preloaded modules"):
            self._preload()
        self._identity.close()
        self._collection.end()
        self._warm_ups.finish()
        self._queries.close()
        if asked := self._queries.asked:
            log.info("the query helper answered %s", ", ".join(asked))
        self._is_over = True
        if self._setup.insists:
            pause_openmp()
        elif not self._reason:
            self._may_not_bear_it(
                self._inheritance.why_unforkable("a hook of the collection", plugins=self._plugins)
                or self._shared_ending()
            )
        for backend in {backend_of(device) for device in self._devices} if self._reason else ():
            backend.give_up_contexts()  # Its lease is about to end.
        return None if self._reason else Heritage(self._config)

    def serve(self, session: pytest.Session, heritage: Heritage, forks: socket.socket) -> None:
        serve(self._link.plan, forks, partial(self._begin_worker, session, heritage))

    def _begin_worker(self, session: pytest.Session, heritage: Heritage, link: Link, unused: socket.socket) -> None:
        self._link.close()
        unused.close()
        work_in_a_fork(link, session, self._collection, heritage, self._queries)

    def _preload(self) -> None:
        """It comes after the suite's own imports, so that the variables which they set are in time."""
        journal = self._config.stash[in_run.JOURNAL]
        for name in self._setup.preload if not self._reason else ():
            self._collection.progress.begin(name)
            try:
                if problem := self._setup.fatal_imports.get(name) or preload(name):
                    journal.note(f"{name} is not preloaded, so each worker imports it: {problem}")
            except UsageError as error:
                journal.stopped(error.exit_code, str(error))
                pytest.exit("bad usage", error.exit_code)
            self._look(f"preloading {name}")

    def _look(self, deed: str) -> None:
        if not self._is_over and (reason := self._inheritance.look(deed)):
            self._cannot_fork(reason)

    def _may_not_bear_it(self, reason: str | None) -> None:
        if reason and self._setup.insists:
            log.info("the workers are forked as asked, although %s", reason)
        elif reason:
            self._cannot_fork(reason)

    def _cannot_fork(self, reason: str) -> None:
        """It is said at once, so that early workers can collect beside this process."""
        if not self._reason:
            self._reason = reason
            self._link.send(messages.Unforkable(reason))

    def _note_a_scratch_folder(self, _event: str, _args: tuple[Any, ...]) -> None:
        frame = sys._getframe(2).f_back
        while frame and frame.f_globals.get("__name__") == "tempfile":
            frame = frame.f_back
        if frame and frame.f_code.co_filename.endswith("conftest.py"):
            self._scratch_maker = self._scratch_maker or place_of(frame, self._config.rootpath)

    def _shared_ending(self) -> str | None:
        """Each worker calls ``pytest_sessionfinish``, so the first to leave would take away what the others need."""
        for plugin in filter(_is_a_conftest, self._config.pluginmanager.get_plugins()):
            starter = self._scratch_maker or (hasattr(plugin, "pytest_sessionstart") and "pytest_sessionstart")
            if starter and hasattr(plugin, "pytest_sessionfinish"):
                conftest = os.path.relpath(_file_of(plugin), self._config.rootpath)
                return f"pytest_sessionfinish in {conftest} may undo what {starter} has set up for all workers"
        return None


def collect_and_serve(link: Link, forks: socket.socket) -> None:
    """The life of a collector other than the reporter."""
    collection = Collection(link)
    identity = orders.Identity({"workerid": "gw0", "workercount": 1}, link.plan.scratch / f"tmp-{link.setup.number}")
    plugins = [collection, _Serving(link, collection, forks)]
    run_backstage(link, Backstage(link, lambda: identity), plugins + [CollectionReports(link)] * link.setup.role.lists)


class _Serving:
    def __init__(self, link: Link, collection: Collection, forks: socket.socket) -> None:
        self._link, self._collection, self._forks = link, collection, forks
        self._collector: Collector

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        assert isinstance(self._link.setup, orders.Collector)
        self._collector = Collector(self._link, self._link.setup, self._collection, early_config)
        early_config.pluginmanager.register(self._collector)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        heritage = self._collector.finish()
        self._collection.announce(session)
        if heritage:
            self._collector.serve(session, heritage, self._forks)
        return True


def _is_a_conftest(plugin: object) -> bool:
    return _file_of(plugin).endswith("conftest.py")


def _file_of(plugin: object) -> str:
    return str(getattr(plugin, "__file__", "")) if isinstance(plugin, ModuleType) else ""


def _package_of(plugin: object) -> str:
    return str(getattr(plugin, "__name__", "")).partition(".")[0]
