"""A worker's life, in its two forms: forked after collection, or collecting for itself."""

import os
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import NoReturn

import pytest

from kernlane._jits.queries import Queries
from kernlane._model.errors import ExitCode
from kernlane._os.processes import leave
from kernlane._os.writers import freeze
from kernlane._plugin import in_run
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.link import Link
from kernlane._runner.template.collection import Collection
from kernlane._runner.template.preload import settings_missed_by
from kernlane._runner.worker.capability import CapabilitySetup
from kernlane._runner.worker.forked import Heritage
from kernlane._runner.worker.reports import CollectionReports
from kernlane._runner.worker.serving import Serving
from kernlane._runner.worker.setup import Backstage, Ending, run_backstage, run_exit_functions
from kernlane._standin.install import INSTALLATION

__tracebackhide__ = True


def work_in_a_fork(
    link: Link, session: pytest.Session, collection: Collection, heritage: Heritage, queries: Queries
) -> NoReturn:
    """It is inside the collector's ``pytest_runtestloop``, and never returns to it: the rest of that is not its own."""
    config, ending = session.config, Ending(link)
    heritage.take_over(session, _identity(link))
    INSTALLATION.adopt(str(link.plan.scratch / f"tally-{os.getpid()}"))
    for plugin in (ending, *(make(link) for make in link.setup.plugins)):
        config.pluginmanager.register(plugin)
    try:
        serving = Serving(link, session, ending, collection.errors)
        queries.repeat()
        link.send(messages.Ready(session=os.getsid(0), pid=os.getpid()), config.stash[in_run.OUTPUT].capture_files)
        serving.serve()
        session.exitstatus = ExitCode.TESTS_FAILED if session.testsfailed else ExitCode.OK
    except (KeyboardInterrupt, pytest.exit.Exception):
        session.exitstatus = ExitCode.INTERRUPTED
        config.hook.pytest_keyboard_interrupt(excinfo=pytest.ExceptionInfo.from_current())
    except BaseException:
        session.exitstatus = ExitCode.INTERNAL_ERROR
        config.notify_exception(pytest.ExceptionInfo.from_current(), config.option)
    os.chdir(session.startpath)
    with suppress(pytest.exit.Exception):  # `SessionVerdict` has recorded it.
        config.hook.pytest_sessionfinish(session=session, exitstatus=session.exitstatus)
    heritage.clean_up()
    run_exit_functions()
    link.send(messages.Leaving())
    leave(0)


def collect_and_work(link: Link, preloaded: Sequence[str] = ()) -> NoReturn:
    role, collection, backstage = link.setup.role, Collection(link), Backstage(link, lambda: _identity(link))
    plugins = [collection, _Working(link, collection, backstage.ending, preloaded)]
    plugins += [CollectionReports(link)] if role.lists else []
    plugins += (make(link) for make in link.setup.plugins)
    if role.capability and not role.standin:  # The hook is there to set a real device up.
        plugins.append(CapabilitySetup(role.capability, link.plan.project.settings.capabilities[role.capability]))
    run_backstage(link, backstage, plugins)


def _identity(link: Link) -> orders.Identity:
    """If the run is over before the reporter has configured pytest, there is none to wait for."""
    return identity if isinstance(identity := link.receive(), orders.Identity) else leave(0)


class _Working:
    def __init__(self, link: Link, collection: Collection, ending: Ending, preloaded: Sequence[str]) -> None:
        self._link, self._collection, self._ending, self._preloaded = link, collection, ending, preloaded
        self._environment = dict(os.environ)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, object, object]:
        if self._preloaded_too_soon(by_a_conftest=True):
            leave(0)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._collection.end()
        if not self._preloaded_too_soon(by_a_conftest=False):
            freeze()  # pytest would look through all that the suite has imported several times more.
            serving = Serving(self._link, session, self._ending, self._collection.errors)
            self._collection.announce(session)
            serving.serve()
        return True

    def _preloaded_too_soon(self, *, by_a_conftest: bool) -> bool:
        if settings := settings_missed_by(self._preloaded, self._environment):
            self._link.send(messages.PreloadedTooSoon(settings, by_a_conftest))
        return bool(settings)
