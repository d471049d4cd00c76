"""Adjusts pytest and its plugins to their process's part in the pool."""

import faulthandler
import io
import os
from collections.abc import Generator
from typing import TextIO

import pytest

from kernlane._plugin import in_run
from kernlane._pool import messages

__tracebackhide__ = True


def keep_xdist_out(config: pytest.Config) -> None:
    vars(config.option).update(numprocesses=0, dist="no", distload=False, tx=[])


def keep_pytest_cov_out(config: pytest.Config) -> bool:
    """Before conftests load. Returns whether the user had asked for it."""
    asked = bool(getattr(config.known_args_namespace, "cov_source", None))
    config.known_args_namespace.cov_source = []
    return asked


class _Nowhere(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


class WorkerSetup:
    """Leaves to the controller what a run does once: the terminal, report files, the cache and ``--maxfail``."""

    def __init__(self, brief: messages.Brief, stacks: TextIO) -> None:
        self._brief = brief
        self._stacks = stacks

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        keep_pytest_cov_out(early_config)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        keep_xdist_out(config)
        vars(config.option).update(basetemp=str(self._brief.basetemp), cacheclear=False, cov_source=[])
        if hasattr(config.option, "benchmark_disable"):  # Or else it does so itself, with a warning.
            vars(config.option).update(benchmark_disable=True, benchmark_enable=False)
        # pytest and many plugins tell a worker from a controller by these attributes of xdist's.
        vars(config).update(workerinput=dict(self._brief.identity), workeroutput={})
        config.stash[in_run.GUARD].pooled = True
        config.stash[in_run.CHECKS].capability = self._brief.capability
        config.stash[in_run.CHECKS].partial = not self._brief.lists_tests
        config.stash[in_run.NARROWING].decides = self._brief.lists_tests
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        faulthandler.enable(self._stacks)  # pytest has just pointed it at the terminal.
        if terminal := config.pluginmanager.get_plugin("terminalreporter"):
            config.get_terminal_writer()._file, terminal._show_progress_info = _Nowhere(), False
        if not self._brief.lists_tests and (last_failed := config.pluginmanager.get_plugin("lfplugin")):
            last_failed.active = False  # It would choose among other tests than it did in the worker that listed them.

    def pytest_runtest_logstart(self) -> None:
        if os.fstat(self._stacks.fileno()).st_size:  # A fork of an earlier test has crashed.
            self._stacks.truncate(0)
