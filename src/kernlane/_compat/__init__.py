"""The private names of pytest, its plugins and Python that Kernlane relies on. `check` tries them at start-up."""

import ast
import io
import unittest
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import pytest
from _pytest import runner, threadexception, unraisableexception
from _pytest.assertion import rewrite
from _pytest.config import ConftestImportFailure as ConftestImportFailure
from _pytest.runner import call_and_report as _call_and_report

from kernlane._compat import cases
from kernlane._model.errors import MissingError

_MODIFY = "pytest_collection_modifyitems"
_SELECTING_PLUGINS = ("main", "mark")


def check(session: pytest.Session) -> None:
    """Refuse a pytest that lacks one of them, rather than fail in the middle of a test."""
    config = session.config
    needed: dict[str, tuple[object, str]] = {
        "Session._setupstate": (getattr(session, "_setupstate", None), "teardown_exact"),
        "SetupState": (getattr(session, "_setupstate", None), "stack"),
        "assertion.rewrite": (rewrite, "PYC_TAIL"),
        "FixtureDef": (pytest.FixtureDef, "finish"),
        "PytestPluginManager": (config.pluginmanager, "_importconftest"),
        "Function": (pytest.Function, "_initrequest"),
        "HookCaller": (config.hook.pytest_runtest_logreport, "_remove_plugin"),
        "Config": (config, "known_args_namespace"),
    }
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        needed |= {"TerminalReporter": (terminal, "_show_progress_info")}
        needed |= {"TerminalWriter": (config.get_terminal_writer(), "_file")}
    if config.pluginmanager.has_plugin("tmpdir"):
        needed |= {"the tmpdir plugin's Config": (config, "_tmp_path_factory")}
    if last := config.pluginmanager.get_plugin("lfplugin"):
        needed |= {"LFPlugin": (last, "lastfailed")}
    needed |= {f"the {name} plugin": (config.pluginmanager.get_plugin(name), _MODIFY) for name in _SELECTING_PLUGINS}
    missing = [f"{owner}.{name}" for owner, (holder, name) in needed.items() if not hasattr(holder, name)]
    if missing := missing + cases.missing_names():
        raise MissingError(
            f"Kernlane can't work with pytest {pytest.__version__}, which lacks {', '.join(missing)}. "
            "Upgrade Kernlane, or install an earlier pytest."
        )


# pytest


def early_options(config: pytest.Config) -> Any:
    """The options as they are known before the conftests have loaded."""
    return config.known_args_namespace


def change_test_modules(change: Callable[[ast.Module, str], None], tag: str) -> None:
    """Before pytest rewrites their assertions. It caches the result under `tag`, where no other run looks."""
    rewrite_asserts = rewrite.rewrite_asserts

    def change_and_rewrite(tree: ast.Module, source: bytes, path: str | None = None, config: Any = None) -> None:
        change(tree, path or "")
        rewrite_asserts(tree, source, path, config)

    vars(rewrite).update(rewrite_asserts=change_and_rewrite, PYC_TAIL=f".{tag}{rewrite.PYC_TAIL}")


def take_teardowns_over(session: pytest.Session, tear_down: Callable[[pytest.Item | None], None]) -> None:
    """`tear_down` is called in place of pytest's own teardown of the fixtures, with the test that comes next."""
    vars(session._setupstate)["teardown_exact"] = tear_down


def tear_down_for(session: pytest.Session, kept: object) -> None:
    """Finish all but the fixtures of `kept` and of its parents."""
    state: Any = session._setupstate
    type(state).teardown_exact(state, kept)


def nodes_set_up(session: pytest.Session) -> list[Any]:
    """From the session down."""
    return list(session._setupstate.stack)


def wrap_fixture_teardowns(around: Callable[[pytest.FixtureDef[Any], Callable[[], None]], None]) -> None:
    """No hook comes before a fixture's teardown. `around` is given the fixture, and a function that does it."""
    finish = pytest.FixtureDef.finish

    def finish_within(fixturedef: pytest.FixtureDef[Any], request: Any) -> None:
        __tracebackhide__ = True
        around(fixturedef, partial(finish, fixturedef, request))

    pytest.FixtureDef.finish = finish_within  # type: ignore[method-assign, assignment]


def fixtures_requested_by(item: pytest.Item) -> set[str]:
    """Those that it has asked for as it ran, with ``getfixturevalue``. Call it before the test's teardown has ended."""
    return {*getattr(getattr(item, "_request", None), "fixturenames", ())}.difference(getattr(item, "fixturenames", ()))


def run_phase(item: pytest.Item, when: Literal["setup", "call", "teardown"], **options: Any) -> pytest.TestReport:
    """Nothing hears of the report."""
    return _call_and_report(item, when, log=False, **options)


def replace_calls(call: Callable[[pytest.Item], pytest.TestReport]) -> None:
    """`call` gives the report of each test's call, under any plugin's protocol. It runs outside every hook."""

    def call_and_report(item: pytest.Item, when: Any, log: bool = True, **options: Any) -> pytest.TestReport:
        __tracebackhide__ = True
        if when != "call":
            return _call_and_report(item, when, log, **options)
        report = call(item)
        if log:
            item.ihook.pytest_runtest_logreport(report=report)
        return report

    runner.call_and_report = call_and_report


def tear_down_to_run_again(item: pytest.Item) -> pytest.TestReport:
    """Only the test's own fixtures go. Its captured output and its instance of a class go with them."""
    stack: Any = item.session._setupstate.stack
    shared = {node: stack.pop(node) for node in list(stack) if node is not item}
    try:
        report = run_phase(item, "teardown", nextitem=None)
    finally:
        stack.update(shared)
    item._report_sections.clear()
    if isinstance(item, pytest.Function):
        item._initrequest()
        if isinstance(item.parent, pytest.Class):
            vars(item).pop("_instance", None)
            vars(item)["_obj"] = None
    return report


def shared_fixtures_of(item: pytest.Item) -> set[str]:
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return {name for name, overrides in definitions.items() if overrides and overrides[-1].scope != "function"}


def wrap_conftest_imports(plugins: pytest.PytestPluginManager, before: Callable[[Path], None]) -> None:
    """pytest has no hook that comes before it loads a conftest."""
    import_conftest = plugins._importconftest

    def import_after(path: Path, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not plugins.has_plugin(str(path)):
            before(path)
        return import_conftest(path, *args, **kwargs)

    plugins._importconftest = import_after  # type: ignore[method-assign, assignment]


def try_selecting(session: pytest.Session, items: list[pytest.Item], plugins: Sequence[object]) -> list[pytest.Item]:
    """What ``-k``, ``-m``, ``--deselect`` and the `plugins` leave of `items`. Nobody is told what they deselect."""
    config, manager = session.config, session.config.pluginmanager
    asked = [*plugins, *map(manager.get_plugin, _SELECTING_PLUGINS)]
    modify = manager.subset_hook_caller(_MODIFY, [each for each in manager.get_plugins() if each not in asked])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(config.hook, "pytest_deselected", lambda items: [])
        modify(session=session, config=config, items=items)
    return items


def raises_contexts() -> tuple[Any, ...]:
    """The classes behind ``with pytest.raises(...)`` and ``with self.assertRaises(...)``."""
    return type(pytest.raises(KeyError)), unittest.case._AssertRaisesContext


def basetemp(config: pytest.Config) -> Path | None:
    factory = getattr(config, "_tmp_path_factory", None)
    return factory.getbasetemp() if factory else None


def move_temporary_folders(config: pytest.Config, folder: Path) -> None:
    """The factory is changed in place, since plugins have references to it."""
    config.option.basetemp = str(folder)
    if factory := getattr(config, "_tmp_path_factory", None):
        vars(factory).update(vars(pytest.TempPathFactory.from_config(config, _ispytest=True)))


class _Nowhere(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


def silence_the_terminal(config: pytest.Config) -> None:
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        config.get_terminal_writer()._file, terminal._show_progress_info = _Nowhere(), False


def show_no_file_names(config: pytest.Config) -> None:
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        terminal.showfspath = False


def unhook(config: pytest.Config, plugin: object) -> None:
    """The plugin stays registered, so whatever looks it up or unregisters it still can."""
    for caller in config.pluginmanager.get_hookcallers(plugin) or ():
        caller._remove_plugin(plugin)


def last_failed(config: pytest.Config) -> dict[str, bool]:
    """What ``--lf`` will choose next time."""
    plugin = config.pluginmanager.get_plugin("lfplugin")
    return plugin.lastfailed if plugin else {}


def switch_last_failed_off(config: pytest.Config) -> None:
    if plugin := config.pluginmanager.get_plugin("lfplugin"):
        plugin.active = False


def raise_late_exceptions(config: pytest.Config) -> None:
    """From 8.4 on, pytest does this as it ends, which under ``-W error`` can fail a run."""
    if (queue := getattr(unraisableexception, "unraisable_exceptions", None)) and queue in config.stash:
        unraisableexception.collect_unraisable(config)
    if (queue := getattr(threadexception, "thread_exceptions", None)) and queue in config.stash:
        threadexception.collect_thread_exception(config)


# Its plugins


def leave_distributing_to_the_pool(config: pytest.Config) -> None:
    """pytest-xdist starts no workers. pytest-benchmark times nothing, as under xdist, but without its warning."""
    vars(config.option).update(numprocesses=0, dist="no", distload=False, tx=[], cov_source=[])
    if hasattr(config.option, "benchmark_disable"):
        vars(config.option).update(benchmark_disable=True, benchmark_enable=False)


def xdist_distribution(config: pytest.Config) -> str:
    """The suite's ``--dist``."""
    return str(getattr(config.known_args_namespace, "dist", "no"))


def node_comes_up(config: pytest.Config, name: str, count: int, run: str) -> Any:
    """What stands for a worker in xdist's hooks. They may add to its ``workerinput``."""
    inputs = {"workerid": name, "workercount": count, "testrunuid": run}
    node = _Node(workerinput=inputs, workerinfo={"id": name}, config=config, gateway=SimpleNamespace(id=name))
    if hasattr(config.hook, "pytest_configure_node"):
        config.hook.pytest_configure_node(node=node)
        config.hook.pytest_testnodeready(node=node)
    return node


def node_goes_down(node: Any, workeroutput: Mapping[str, object] | None, error: str | None, plugin: object) -> None:
    """Tell one `plugin`. As under xdist, a worker that has crashed has no ``workeroutput``."""
    if workeroutput is not None:
        vars(node).setdefault("workeroutput", dict(workeroutput))
    others = [each for each in node.config.pluginmanager.get_plugins() if each is not plugin]
    node.config.pluginmanager.subset_hook_caller("pytest_testnodedown", others)(node=node, error=error)


class _Node:
    """Unlike a SimpleNamespace, it can be a key."""

    def __init__(self, **attributes: object) -> None:
        vars(self).update(attributes)


def pose_as_an_xdist_worker(config: pytest.Config, inputs: Mapping[str, object]) -> None:
    """pytest and many plugins tell a worker from the main process by these attributes."""
    vars(config).update(workerinput=dict(inputs), workeroutput={})


def is_a_worker(config: pytest.Config) -> bool:
    return "workerinput" in vars(config)


def keep_pytest_cov_out(config: pytest.Config) -> bool:
    """Call it before the conftests load. Returns whether the user had asked for ``--cov``."""
    asked = bool(getattr(config.known_args_namespace, "cov_source", None))
    config.known_args_namespace.cov_source = []
    return asked


def has_pytest_timeout(config: pytest.Config) -> bool:
    return hasattr(config.option, "timeout_method")


# Python


def forget_finalizers() -> None:
    """After ``atexit._clear``: those that exist won't run at exit, and new ones will."""
    finalize: Any = weakref.finalize
    for finalizer in list(finalize._registry):
        finalizer.atexit = False
    finalize._registered_with_atexit = False
