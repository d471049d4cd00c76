"""The pytest plugin that makes a process the pool's controller: it collects nothing, and runs no test."""

import faulthandler
import gc
import os
import sys
from collections.abc import Generator, Mapping

import pytest

from kernlane._model.errors import KernlaneError, UsageError
from kernlane._plan import Plan
from kernlane._pool.configuring import keep_xdist_out
from kernlane._pool.forkserver import ForkServer, HeadStart
from kernlane._pool.limits import Limits
from kernlane._pool.pool import Pool
from kernlane._pool.preload import modules_to_preload, settings_read_at_import
from kernlane._state.journal import Journal
from kernlane._util.garbage import few_full_collections
from kernlane._util.text import plural

_NEED_ONE_PROCESS = {"usepdb": "--pdb", "trace": "--trace", "setupshow": "--setup-show"}


class Controller:
    """Created before the conftests are loaded, so that the fork server's imports overlap with theirs."""

    def __init__(
        self, config: pytest.Config, plan: Plan, workers: int, threads: Mapping[str, str], head_start: HeadStart | None
    ) -> None:
        self._plan = plan
        self._workers = workers
        self._threads = threads["OMP_NUM_THREADS"]
        self._before_conftests = dict(os.environ)
        modules = modules_to_preload(plan.project, config.known_args_namespace.file_or_dir)
        self._server = ForkServer(plan, modules, {**os.environ, **threads}, head_start=head_start)
        config.add_cleanup(self._server.close)
        # No other process is watching this one's imports.
        self._stderr = os.dup(sys.stderr.fileno())
        faulthandler.dump_traceback_later(min(Limits.of(plan.request).start, 1e6), exit=True, file=self._stderr)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        faulthandler.cancel_dump_traceback_later()
        for name, flag in _NEED_ONE_PROCESS.items():
            if getattr(config.option, name, False):
                raise UsageError(f"{flag} needs the tests in one process. Add --workers 0.")
        keep_xdist_out(config)
        if settings := settings_read_at_import(self._before_conftests):
            self._threads = settings.get("OMP_NUM_THREADS", self._threads)
            self._server.restart_with(settings)  # A conftest has set them, counting on coming before torch.
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self, config: pytest.Config) -> None:
        """Python would search all the reports for cycles, several times, as it exits."""
        if terminal := config.pluginmanager.get_plugin("terminalreporter"):
            terminal.stats.clear()

    def pytest_report_header(self) -> str:
        workers = plural(self._workers, "worker")
        return f"kernlane: up to {workers}, OMP_NUM_THREADS={self._threads}, seed {self._plan.request.seed}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        try:
            with few_full_collections():  # pytest keeps every report, so there is little to find.
                Pool(session, self._plan, self._server, self._workers).run()
        except KernlaneError as error:
            Journal(self._plan.journal).stopped(error.exit_code, str(error))
        gc.freeze()  # pytest collects garbage five times as it ends.
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return True
