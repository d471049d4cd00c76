"""Sets a pytest process up for compiling: the stand-in if it has one, and what `requires` and the toolchain allow."""

import importlib
import importlib.util
import os
import re
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

import pytest

from kernlane import __version__, _compat
from kernlane._model.errors import ExitCode
from kernlane._os.log import log
from kernlane._plan import Plan, Role
from kernlane._plugin.selection.marker import declaration_of
from kernlane._standin.gpu import Gpu
from kernlane._standin.install import INSTALLATION
from kernlane._standin.standin import BadLaunch
from kernlane._standin.state import StandInState
from kernlane._standin.tally import Fact, Tally, describe
from kernlane._standin.toolchain import first_release, who_knows
from kernlane._standin.values import guards
from kernlane._standin.values.code_of_tests import CodeOfTests
from kernlane._state.journal import Journal
from kernlane._util.patches import Patches


class Targeting:
    """Created before any conftest is imported, since a conftest may ask about the GPU."""

    def __init__(self, plan: Plan, role: Role, journal: Journal) -> None:
        self._plan = plan
        self._gpu = role.standin
        self._journal = journal
        tally = Tally(str(plan.scratch / f"tally-{os.getpid()}"))
        settings = plan.project.settings.compile
        INSTALLATION.declared, INSTALLATION.value_checks = settings.adapters, settings.value_checks
        INSTALLATION.state = StandInState(tally=tally, precompiling=role.precompiles, judged=True)
        for context in _compat.raises_contexts():
            context.__exit__ = _forgiving(context.__exit__, tally)
        if role.standin:
            Patches().wrap(pytest.CaptureFixture, "readouterr")(tally.reading)  # It lacks what kernels would print.
            guards.install(INSTALLATION.state, CodeOfTests(str(plan.project.root.resolve()), settings.test_code))
            _compat.change_test_modules(guards.add_guards, f"kernlane-{__version__}")
            INSTALLATION.enter(role.standin)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if (gpu := self._gpu) and self._plan.request.compile_only:
            _import_jits_named_in(session)
            INSTALLATION.attach_imported()
            self._require_a_toolchain(gpu)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs after the skip markers, and before any fixture."""
        need, gpu = declaration_of(item).need, self._gpu
        if need.requires and gpu and not need.requires.runs_on(gpu.target):
            pytest.skip(f"it requires {need.requires}, which {gpu.target} can't run")
        if need.requires and not gpu and not any(device.runs(need.requires) for device in self._plan.devices):
            pytest.skip(f"it requires {need.requires}, which no device here can run. The pool would compile it.")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """A test may have been the first to import a JIT."""
        ran = yield
        if (gpu := self._gpu) and self._plan.request.compile_only:
            self._require_a_toolchain(gpu)
        return ran

    def _require_a_toolchain(self, gpu: Gpu) -> None:
        problems = list(INSTALLATION.problems().values())
        if not INSTALLATION.attached and not first_release(gpu.target):
            problems.append(f"{gpu.target} is unknown. {who_knows(gpu.target)}")
        if problems:
            self._journal.stopped(ExitCode.MISSING, "\n".join(f"--compile-only: {problem}" for problem in problems))
            pytest.exit("the toolchain is unfit", ExitCode.MISSING)


def _import_jits_named_in(session: pytest.Session) -> None:
    """So that one which is imported inside a test has its toolchain checked before any test, too."""
    sources = [path.read_bytes() for path in {item.path for item in session.items} if path.suffix == ".py"]
    for name in INSTALLATION.adapters:
        statement = re.compile(rf"^[ \t]+(import|from) {re.escape(name)}\b".encode(), re.MULTILINE)
        if any(map(statement.search, sources)) and importlib.util.find_spec(name.partition(".")[0]):
            try:
                importlib.import_module(name)
            except Exception as error:  # The test that imports the module will raise this again.
                log.info("%s can't be imported on the stand-in: %r", name, error)


def _forgiving(leave: Callable[..., Any], tally: Tally) -> Callable[..., Any]:
    """A compile error that ``pytest.raises`` or ``assertRaises`` accepts is what the test is about."""

    def leave_and_forgive(context: object, kind: object, error: BaseException | None, trace: object) -> Any:
        __tracebackhide__ = True
        if isinstance(error, BadLaunch):  # A real launcher has its own class and words for that.
            tally.remove(Fact.FAULT, describe(error))
            tally.guess()
            with suppress(AssertionError):
                leave(context, kind, error, trace)
            return True
        accepted = leave(context, kind, error, trace)
        seen = set()
        while accepted and error and id(error) not in seen and (tally[Fact.ERROR] or tally[Fact.FAULT]):
            seen.add(id(error))
            tally.remove(Fact.FAULT, describe(error))
            tally.remove(Fact.ERROR, describe(error))
            error = error.__cause__ or error.__context__
        return accepted

    return leave_and_forgive
