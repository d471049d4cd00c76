"""Records what a suite's hooks decide about the session, in whichever process of a run they decide it."""

from collections.abc import Generator

import pytest

from kernlane._model.errors import ExitCode
from kernlane._os.machine import as_a_broken_machine
from kernlane._state.journal import Journal

__tracebackhide__ = True
# A worker may have run few tests, which is no reason to say that the run had none.
_NO_DECISION = (ExitCode.OK, ExitCode.NOTHING_RAN)


class SessionVerdict:
    """The exit status is watched, since a hook may set the very one that a failed test has already caused."""

    def __init__(self, config: pytest.Config, journal: Journal) -> None:
        self._config, self._journal = config, journal
        self._session: pytest.Session | None = None
        self._has_run_a_test = False
        self._failures = 0
        self._assigned: int | None = None

    def pytest_runtest_protocol(self) -> None:
        self._has_run_a_test = True

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        self._failures += report.failed

    pytest_collectreport = pytest_runtest_logreport

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None, object, object]:
        self._session = session
        if session.testsfailed > self._failures:
            self._decide(ExitCode.TESTS_FAILED, "a hook or a fixture added to session.testsfailed")
        elif self._is_a_worker and exitstatus == ExitCode.TESTS_FAILED and not self._failures:
            self._decide(ExitCode.TESTS_FAILED, str(session.shouldfail or "a hook failed a worker's session"))
        self._assigned = None if session.exitstatus is exitstatus else session.exitstatus
        self._watch(session)
        self._config.add_cleanup(self._conclude)
        try:
            return (yield)
        except pytest.exit.Exception as error:
            self._decide(error.returncode, f"a hook called pytest.exit as the session ended: {error.msg}")
            raise
        except Exception as error:
            problem = as_a_broken_machine(error)
            reason = str(problem or f"a hook raised {error!r} as the session ended")
            self._decide(problem.exit_code if problem else ExitCode.TESTS_FAILED, reason)
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        code = yield
        if self._session and code != self._session.exitstatus:
            self._decide(code, f"a pytest_cmdline_main hook changed the exit status to {code:d}")
        return code

    @property
    def _is_a_worker(self) -> bool:
        return "workerinput" in vars(self._config)

    def _watch(self, session: pytest.Session) -> None:
        usual = type(session)

        def assign(session: pytest.Session, name: str, value: object) -> None:
            if name == "exitstatus" and isinstance(value, int):
                self._assigned = value
            usual.__setattr__(session, name, value)

        session.__class__ = type(usual.__name__, (usual,), {"__setattr__": assign})

    def _conclude(self) -> None:
        self._decide(self._assigned, f"a pytest_sessionfinish hook set the exit status to {self._assigned or 0:d}")

    def _decide(self, code: int | None, reason: str) -> None:
        """A process that has only collected has seen too little to judge."""
        if code is not None and code not in _NO_DECISION and (self._has_run_a_test or not self._is_a_worker):
            self._journal.stopped(code, reason)
