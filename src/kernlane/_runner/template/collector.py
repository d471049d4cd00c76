"""A collector is a pytest process that imports the suite for many workers, and finds out if it may fork them."""

import os
import socket
import sys
import sysconfig
from collections.abc import Generator
from functools import partial
from types import ModuleType

import pytest

from kernlane import _compat
from kernlane._coverage import recording
from kernlane._devices.backends import backend_of
from kernlane._devices.device import pinned_environment
from kernlane._jits.constants import SlowConstants
from kernlane._jits.libraries import JITS
from kernlane._jits.queries import Queries
from kernlane._model.errors import UsageError
from kernlane._os.log import log
from kernlane._plugin import in_run, ports
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.link import Link
from kernlane._runner.template import hooks
from kernlane._runner.template.collection import Collection
from kernlane._runner.template.forking import serve
from kernlane._runner.template.identity import IdentityWatch
from kernlane._runner.template.inheritance import Inheritance
from kernlane._runner.template.preload import preload
from kernlane._runner.template.scratch import Scratch
from kernlane._runner.worker.forked import Heritage
from kernlane._runner.worker.main import work_in_a_fork
from kernlane._runner.worker.reports import CollectionReports
from kernlane._runner.worker.setup import Backstage, run_backstage
from kernlane._util.installed import is_installed

__tracebackhide__ = True


class Collector:
    """Create it before any conftest is imported.

    As soon as the suite turns out unforkable, it interrupts pytest, so that its process ends and frees what it holds.
    """

    def __init__(self, link: Link, setup: orders.Collector, collection: Collection, config: pytest.Config) -> None:
        self._link, self._setup, self._collection, self._config = link, setup, collection, config
        self._devices = setup.role.devices_of(link.plan)
        self.has_given_up = False
        self._is_over = False
        distributions = config.pluginmanager.list_plugin_distinfo()
        plugins = {_package_of(plugin) for plugin, _ in distributions if is_installed(_file_of(plugin))}
        is_accelerated = any(backend_of(device).is_accelerator for device in self._devices)
        self._constants = SlowConstants(JITS if is_accelerated or setup.role.standin else ())
        recording.excuse(self._constants.pid)
        self._inheritance = Inheritance(map(backend_of, self._devices))
        self._inheritance.look("loading pytest's plugins")
        self._queries = Queries()
        if is_accelerated:
            self._queries.install()
        differing = [*(pinned_environment(self._devices) if len(self._devices) > 1 else ())]
        differing += [ports.VARIABLE] * ports.is_ours_to_choose()
        self._identity = IdentityWatch(config, plugins, differing, self._may_not_bear_it)
        self._scratch = Scratch(config.rootpath)
        config.add_cleanup(self._queries.close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self) -> None:
        self._cannot_fork(hooks.would_lose_data(self._config))

    def pytest_plugin_registered(self, plugin: object) -> None:
        if _is_a_conftest(plugin):
            self._look(f"importing {os.path.relpath(_file_of(plugin), self._config.rootpath)}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        self._look("a pytest_configure or pytest_sessionstart hook")
        self._may_not_bear_it(hooks.why_unforkable(self._config, self._scratch.folder_maker))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, object, object]:
        report = yield
        if isinstance(collector, pytest.File):
            self._look(f"importing {collector.nodeid}")
        return report

    def finish(self) -> Heritage:
        """Call it after collection. Gives what `serve` needs."""
        self._look("a hook of the collection")
        with recording.saved("the preloaded modules"):
            self._preload()
        self._constants.install()
        self._identity.close()
        self._scratch.close()
        self._collection.end()
        self._queries.close()
        if asked := self._queries.asked:
            log.info("the query helper answered %s", ", ".join(asked))
        self._is_over = True
        self._may_not_bear_it(
            self._inheritance.why_unforkable("a hook of the collection")
            or self._scratch.why_unforkable()
            or hooks.why_unforkable(self._config, self._scratch.folder_maker)
        )
        return Heritage(self._config)

    def serve(self, session: pytest.Session, heritage: Heritage, forks: socket.socket) -> None:
        serve(self._link.plan, forks, partial(self._begin_worker, session, heritage))

    def _begin_worker(self, session: pytest.Session, heritage: Heritage, link: Link, unused: socket.socket) -> None:
        self._link.close()
        unused.close()
        work_in_a_fork(link, session, self._collection, heritage, self._queries)

    def _preload(self) -> None:
        """It comes after the suite's own imports, so that the variables which they set are in time."""
        journal = self._config.stash[in_run.JOURNAL]
        for name in self._setup.preload:
            self._collection.progress.begin(name)
            try:
                if problem := self._setup.fatal_imports.get(name) or preload(name):
                    journal.note(f"{name} is not preloaded, so each worker imports it: {problem}")
            except UsageError as error:
                journal.stopped(error.exit_code, str(error))
                pytest.exit("bad usage", error.exit_code)
            self._look(f"preloading {name}")

    def _look(self, deed: str) -> None:
        if self.has_given_up and not self._is_over:
            raise KeyboardInterrupt  # The suite has swallowed the first.
        if not self._is_over:
            self._cannot_fork(self._inheritance.look(deed))

    def _may_not_bear_it(self, reason: str | None) -> None:
        if reason and self._setup.insists:
            log.info("the workers are forked as asked, although %s", reason)
        else:
            self._cannot_fork(reason)

    def _cannot_fork(self, reason: str | None) -> None:
        if not reason:
            return
        if not self.has_given_up:
            self.has_given_up = True
            self._identity.close()
            self._link.send(messages.Unforkable(reason, _projects_files(self._config)))
            _compat.pose_as_an_xdist_worker(self._config, {"workerid": "gw0", "workercount": 1})  # It writes no report.
            _compat.silence_the_terminal(self._config)
        raise KeyboardInterrupt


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
        self._collector.serve(session, heritage, self._forks)
        return True


def _projects_files(config: pytest.Config) -> tuple[str, ...]:
    """Those that have been imported, pytest's settings, and the folder that an installation changes."""
    files = {str(vars(module).get("__file__")) for module in list(sys.modules.values()) if type(module) is ModuleType}
    own = (file for file in files if file.startswith(f"{config.rootpath}/") and not is_installed(file))
    return (*sorted(own), *[str(config.inipath)] * bool(config.inipath), sysconfig.get_path("purelib"))


def _is_a_conftest(plugin: object) -> bool:
    return _file_of(plugin).endswith("conftest.py")


def _file_of(plugin: object) -> str:
    return str(getattr(plugin, "__file__", "")) if isinstance(plugin, ModuleType) else ""


def _package_of(plugin: object) -> str:
    return str(getattr(plugin, "__name__", "")).partition(".")[0]
