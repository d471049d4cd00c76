"""Sets up each pytest process of a ``kernlane run``, whichever runner started it. PYTEST_DONT_REWRITE"""

import argparse
import os
from collections.abc import Generator
from dataclasses import replace

import pytest

from kernlane import _compat, _plugin
from kernlane._coverage import recording
from kernlane._model.errors import MissingError
from kernlane._os.log import log_to
from kernlane._plan import Role, load_plan
from kernlane._plugin.broken_machine import BrokenMachine
from kernlane._plugin.checkpoint import Checkpoints
from kernlane._plugin.compile.judge import CompileJudge
from kernlane._plugin.compile.setup import Targeting
from kernlane._plugin.ctest.plugin import CTestCollection
from kernlane._plugin.dependencies import Owners
from kernlane._plugin.device.faults import DeviceGuard
from kernlane._plugin.device.pinning import Pinning
from kernlane._plugin.device.sanitizers import sanitizer_for
from kernlane._plugin.device.usage import ACCOUNTING, Accounting
from kernlane._plugin.leaks import Leaks
from kernlane._plugin.output import OutputCap
from kernlane._plugin.ports import OwnPort
from kernlane._plugin.sanitized_children import SanitizedChildren
from kernlane._plugin.seeds import Seeding
from kernlane._plugin.selection.checks import Checks
from kernlane._plugin.selection.deselect import Deselection
from kernlane._plugin.selection.same_names import SameNames
from kernlane._plugin.selection.scripts import ExampleCollection
from kernlane._plugin.session_verdict import SessionVerdict
from kernlane._plugin.teardowns import SharedTeardowns
from kernlane._plugin.tuning.plugin import Autotuning
from kernlane._reports.secrets import masker
from kernlane._state.journal import Journal, LoggedJournal
from kernlane._tuning import boot
from kernlane._util.stopwatch import Stopwatch

ROLE = pytest.StashKey[Role]()
"""The pool sets it before this plugin's hooks are called."""
GUARD = pytest.StashKey[DeviceGuard]()
JOURNAL = pytest.StashKey[Journal]()
OUTPUT = pytest.StashKey[OutputCap]()
LEAKS = pytest.StashKey[Leaks]()
TEARDOWNS = pytest.StashKey[SharedTeardowns]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--kernlane-plan", help=argparse.SUPPRESS)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    """Runs once capturing has begun, and before any conftest is imported."""
    options, plugins = _compat.early_options(early_config), early_config.pluginmanager
    plan, role = load_plan(options.kernlane_plan), early_config.stash.get(ROLE, Role())
    if not role.pooled:  # The pool's processes have inherited the log, but xdist's workers have not.
        log_to(plan.log, os.environ.get("PYTEST_XDIST_WORKER", "runner"), masker(os.environ))
    plan = replace(plan, devices=role.devices_of(plan))
    journal = early_config.stash[JOURNAL] = LoggedJournal() if role.precompiles else Journal(plan.journal)
    if not plugins.is_registered(_plugin):  # The user has switched autoloading off.
        plugins.register(_plugin)
    if options.importmode != "importlib":
        plugins.register(SameNames(early_config))
    if plan.request.seed is not None:
        plugins.register(Seeding(plan.request))
    output = early_config.stash[OUTPUT] = OutputCap(captured=getattr(options, "capture", "no") == "fd")
    sanitizer = sanitizer_for(plan, journal)
    guard = early_config.stash[GUARD] = DeviceGuard(plan, role, journal, sanitizer)
    early_config.stash[TEARDOWNS] = SharedTeardowns(role, guard, output, journal)
    tuning = boot.session()
    early_config.stash[ACCOUNTING] = Accounting(plan, tuning.stopwatch if tuning else Stopwatch())
    if tuning:
        plugins.register(Autotuning(plan, tuning, guard, journal))
    if plan.request.workers != 0:
        plugins.register(OwnPort())
    if plan.examples.scripts or plan.examples.tested:
        plugins.register(ExampleCollection(plan))
    if plan.ctest:
        plugins.register(CTestCollection(plan, role, journal))
    # The guard comes last, so that it wraps the others and ends a ruined process only after its evidence is saved.
    for plugin in (
        output,
        early_config.stash[TEARDOWNS],
        SessionVerdict(early_config, journal),
        BrokenMachine(journal),
        early_config.stash.setdefault(LEAKS, Leaks()),
        Pinning(plan, journal),
        early_config.stash[ACCOUNTING],
        Checks(plan, role, journal),
        Deselection(plan, role, journal),
        Targeting(plan, role, journal),  # Later plugins are called first, and its skip must come before their error.
        CompileJudge(plan, role),
        Checkpoints(plan, journal),
        *[SanitizedChildren(plan)] * bool(plan.request.sanitize),
        *filter(None, [sanitizer]),
        *map(Owners, filter(None, [recording.reads()])),
        guard,
    ):
        plugins.register(plugin)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    if not _compat.has_pytest_timeout(config):
        config.addinivalue_line("markers", "timeout(seconds): how long the test may take under the pool")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    try:
        _compat.check(session)
    except MissingError as error:
        session.config.stash[JOURNAL].stopped(error.exit_code, str(error))
        pytest.exit("this pytest is not supported", error.exit_code)
    return (yield)
