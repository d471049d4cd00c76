"""Sets up each pytest process of a ``kernlane run``, whichever runner started it. PYTEST_DONT_REWRITE"""

import argparse
from collections.abc import Generator

import pytest

from kernlane import _plugin
from kernlane._plan import load_plan
from kernlane._plugin.checkpoint import Evidence
from kernlane._plugin.compile.judge import CompileJudge
from kernlane._plugin.compile.setup import Targeting
from kernlane._plugin.device.faults import DeviceGuard
from kernlane._plugin.device.usage import ACCOUNTING, Accounting
from kernlane._plugin.output import OutputCap
from kernlane._plugin.seeds import Seeding
from kernlane._plugin.selection.checks import Checks
from kernlane._plugin.selection.deselect import Narrowing
from kernlane._plugin.selection.same_names import Siblings
from kernlane._plugin.selection.scripts import ExampleCollection
from kernlane._state.journal import Journal

CHECKS = pytest.StashKey[Checks]()
GUARD = pytest.StashKey[DeviceGuard]()
NARROWING = pytest.StashKey[Narrowing]()
OUTPUT = pytest.StashKey[OutputCap]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--kernlane-plan", help=argparse.SUPPRESS)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    """Runs once capturing has begun, and before any conftest is imported."""
    options, plugins = early_config.known_args_namespace, early_config.pluginmanager
    plan = load_plan(options.kernlane_plan)
    journal = Journal(plan.journal)
    if not plugins.is_registered(_plugin):  # The user has switched autoloading off.
        plugins.register(_plugin)
    if options.importmode != "importlib":
        plugins.register(Siblings(early_config))
    if plan.request.seed is not None:
        plugins.register(Seeding(plan.request.seed))
    early_config.stash[OUTPUT] = OutputCap(captured=getattr(options, "capture", "no") == "fd")
    early_config.stash[GUARD] = DeviceGuard(plan, journal)
    early_config.stash[ACCOUNTING] = Accounting(plan)
    early_config.stash[CHECKS] = Checks(plan, journal)
    early_config.stash[NARROWING] = Narrowing(plan, journal)
    if plan.examples.scripts or plan.examples.tested:
        plugins.register(ExampleCollection(plan))
    # The guard comes last, so that it wraps the others and ends a ruined process only after its evidence is saved.
    for plugin in (
        early_config.stash[OUTPUT],
        early_config.stash[ACCOUNTING],
        early_config.stash[CHECKS],
        early_config.stash[NARROWING],
        Targeting(plan, journal),  # Later plugins are called first, and its skip must come before their error.
        CompileJudge(plan),
        Evidence(plan.libraries, journal),
        early_config.stash[GUARD],
    ):
        plugins.register(plugin)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    if not has_pytest_timeout(config):
        config.addinivalue_line("markers", "timeout(seconds): how long the test may take under the pool")


def has_pytest_timeout(config: pytest.Config) -> bool:
    return hasattr(config.option, "timeout_method")
