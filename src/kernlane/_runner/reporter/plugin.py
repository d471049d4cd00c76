"""Makes a pytest process the reporter: it collects, forks the template, and then replays what the workers report."""

import os
import socket
import sys
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import NoReturn

import pytest
from msgspec import structs

from kernlane import _compat
from kernlane._model.errors import UsageError
from kernlane._os.processes import fork, leave
from kernlane._os.writers import freeze
from kernlane._plan import Role
from kernlane._plugin import in_run
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.limits import Limits
from kernlane._runner.protocol.link import Link
from kernlane._runner.reporter.progress import showing_progress
from kernlane._runner.reporter.replay import Replay
from kernlane._runner.reporter.serial_hooks import bear_with_serial_hooks
from kernlane._runner.reporter.session import (
    debugging_flags,
    informs_only,
    keep_pytest_cov_out,
    own_workers,
    run_pytest,
)
from kernlane._runner.template.collection import Collection
from kernlane._runner.template.collector import Collector
from kernlane._runner.worker.forked import Heritage
from kernlane._runner.worker.setup import run_exit_functions
from kernlane._standin.gpu import Gpu
from kernlane._state.journal import Journal
from kernlane._util.garbage import few_full_collections
from kernlane._util.text import plural, say

__tracebackhide__ = True


def report(link: Link, forks: socket.socket) -> NoReturn:
    collection = Collection(link)
    code = run_pytest(link.plan, [collection, reporter := _Reporter(link, collection, forks)])
    if reporter.has_given_up:
        run_exit_functions(joining=False)  # No test has run that could stop the suite's threads.
        leave(0)
    link.send(messages.Leaving())
    Journal(link.plan.journal).ended(code, informs_only=False)
    link.send(messages.Allow(Limits.of(link.plan.request).exit))
    run_exit_functions()
    leave(0)


class _Reporter:
    def __init__(self, link: Link, collection: Collection, forks: socket.socket) -> None:
        self._link, self._collection, self._forks = link, collection, forks
        self._collector: Collector | None = None
        self._workers = 0

    @property
    def has_given_up(self) -> bool:
        """Then another reporter, which does not collect, takes its place."""
        return bool(self._collector and self._collector.has_given_up)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        """It waits here, before any of the project's code, for a place on the devices."""
        link = self._link
        link.send(_opened(link, early_config))
        while isinstance(order := link.receive(), orders.Say):
            say(order.line)
        if isinstance(order, orders.Collector):
            link.become(order)
            self._collector = Collector(link, order, self._collection, early_config)
            early_config.pluginmanager.register(self._collector)
        elif isinstance(order, orders.LeaveCollecting):
            standin = next(map(Gpu.typical, link.plan.request.compile_only), None)  # It still loads the conftests.
            link.become(structs.replace(link.setup, role=Role(standin, pooled=True, lists=False), env=order.env))
        else:
            leave(0)  # The pool is not wanted, or the run is over.
        self._workers = int(link.setup.env["PYTEST_XDIST_WORKER_COUNT"])
        early_config.stash[in_run.ROLE] = link.setup.role
        keep_pytest_cov_out(link.plan, early_config)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        if flags := debugging_flags(config):
            raise UsageError(f"{flags[0]} needs the tests in one process. Drop --workers.")
        _compat.leave_distributing_to_the_pool(config)
        return (yield)

    def pytest_report_header(self) -> str:
        workers, threads = plural(self._workers, "worker"), os.environ.get("OMP_NUM_THREADS")
        return f"kernlane: up to {workers}, OMP_NUM_THREADS={threads}, seed {self._link.plan.request.seed}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool | None:
        self._link.send(messages.Configured(_compat.basetemp(session.config) or self._link.plan.scratch))
        return None if self._collector else True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if self._collector:
            fork(partial(self._become_the_template, self._collector, session, self._collector.finish()))
        else:
            self._collection.end()
        self._forks.close()
        self._collection.announce(session)
        freeze()  # pytest would look through all that the suite has imported several times more.
        bear_with_serial_hooks(session.config)
        with showing_progress(self._link.plan, session.config), few_full_collections():
            replay = Replay(self._link, session, self._workers, has_collected=bool(self._collector))
            interruption = replay.until_the_end()
        freeze()
        if session.shouldfail and not interruption:
            raise session.Failed(session.shouldfail)
        if reason := interruption or session.shouldstop:
            raise session.Interrupted(reason)
        return True

    def _become_the_template(self, collector: Collector, session: pytest.Session, heritage: Heritage) -> None:
        self._link.close()
        collector.serve(session, heritage, self._forks)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        session.items = []  # As in pytest-xdist's main process, which tells a hook that they did not run here.
        if self.has_given_up:
            print()
            say("starting again, since this suite can't be forked after collection")
        else:
            self._link.send(messages.Leaving())
        return (yield)


def _opened(link: Link, config: pytest.Config) -> messages.Opened:
    options = _compat.early_options(config)
    arguments = options.file_or_dir or [config.rootpath / path for path in config.getini("testpaths")] or ["."]
    return messages.Opened(
        0 if informs_only(config) else own_workers(link.plan, config),
        keep_order=any(getattr(options, name, False) for name in ("failedfirst", "newfirst", "stepwise")),
        stops_at_failures=bool(options.maxfail or getattr(options, "stepwise", False)),
        roots=tuple(
            Path(path).absolute() for path in arguments if "::" not in str(path) and not getattr(options, "lf", False)
        ),
        patterns=tuple(config.getini("python_files")),
        rootdir=config.rootpath,
        path=tuple(sys.path),
    )
