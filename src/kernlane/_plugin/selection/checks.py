"""Refuses a selection that is not what it seems: bad markers, exclusions that match nothing, impossible needs."""

import argparse
import os
import shlex
from collections.abc import Generator, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

import pytest

from kernlane._devices.device import why_never
from kernlane._model.ctest import CTEST
from kernlane._model.errors import ExitCode, UsageError
from kernlane._plan import Plan, Role
from kernlane._plugin.selection.marker import declaration_of
from kernlane._state.journal import Journal
from kernlane._util.text import suggest


class Checks:
    def __init__(self, plan: Plan, role: Role, journal: Journal) -> None:
        self._plan = plan
        self._journal = journal
        self._role = role

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except (UsageError, pytest.UsageError) as error:
            reason = "\n".join(map(str, error.args))
            self._journal.stopped(ExitCode.USAGE_ERROR, reason)
            pytest.exit("bad usage", ExitCode.USAGE_ERROR)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        if self._role.lists and self._role.has_every_file:
            self._check_exclusions(config, [item.nodeid for item in items])
        yield
        _check_unique(items)
        for item in items:
            self._check_capability(item)
        needs = (declaration_of(item).need for item in items) if self._plan.request.runner == "xdist" else ()
        if self._plan.devices and any(need.memory or need.exclusive for need in needs):
            self._journal.note("xdist does not respect the memory and exclusive that tests declare. The pool does.")

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs after the skip markers, and before any fixture."""
        need = declaration_of(item).need
        if reason := why_never(need, self._plan.devices):
            pytest.fail(
                f"This test {reason} Give the run more, lower the test's marker, or deselect it.", pytrace=False
            )
        if need.capability != self._role.capability:
            pytest.fail(
                f"This test needs a worker set up for {need.capability!r}, which only the pool has.", pytrace=False
            )

    def _check_capability(self, item: pytest.Item) -> None:
        declared = self._plan.project.settings.capabilities
        if (name := declaration_of(item).need.capability) is not None and name not in declared:
            hint = f" {suggest(name, declared)}" if declared else ""
            raise UsageError(
                f"{item.nodeid}: pytest.mark.kernlane: the capability {name!r} is not declared. "
                f"Add [tool.kernlane.capabilities.{name}] to pyproject.toml.{hint}"
            )

    def _check_exclusions(self, config: pytest.Config, tests: list[str]) -> None:
        typed = _exclusions_in([*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args])
        errors = []
        for flag, value in _unmatched(config, tests, self._plan.request.paths):
            if (flag, value) in typed:
                errors.append(f"{flag} {value!r} matches nothing. Correct it, or remove it.")
            else:
                self._journal.note(f"warning: {flag} {value!r} in {config.inipath} matches nothing")
        if errors:
            raise UsageError("\n".join(errors))


def _check_unique(items: list[pytest.Item]) -> None:
    """Verdicts go by id, so a second test with the same one could fail unseen."""
    seen: dict[str, pytest.Item] = {}
    for item in items:
        if (other := seen.setdefault(item.nodeid, item)) is not item:
            places = f"in {other.path} and {item.path}" if other.path != item.path else f"in {item.path}"
            raise UsageError(
                f"two tests {places} have the id {item.nodeid!r}. "
                "Give them different names, or pass pytest a --rootdir that holds both files."
            )


def _exclusions_in(args: list[str]) -> set[tuple[str, str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--ignore", "--ignore-glob", "--deselect"):
        parser.add_argument(flag, dest=flag, action="append", default=[])
    return {(flag, value) for flag, values in vars(parser.parse_known_args(args)[0]).items() for value in values}


def _unmatched(config: pytest.Config, tests: list[str], paths: Sequence[str]) -> Iterator[tuple[str, str]]:
    """What lies outside a narrowed run still counts as a match, so that one lane serves any ``--dirs``."""
    here = config.invocation_params.dir
    yield from (("--ignore", path) for path in config.option.ignore or () if not (here / path).exists())
    for pattern in config.option.ignore_glob or ():
        if not any(fnmatch(path, os.path.normpath(here / pattern)) for path in _paths_in(config.rootpath)):
            yield "--ignore-glob", pattern
    narrowed = getattr(config.option, "lf", False) or any("::" in argument for argument in (*config.args, *paths))
    for prefix in config.option.deselect or ():
        file = prefix.partition("::")[0]
        elsewhere = narrowed or not any(test.startswith(file) for test in tests)
        if not any(test.startswith(prefix) for test in tests) and not (elsewhere and _is_id_path(config, file)):
            yield "--deselect", prefix


def _is_id_path(config: pytest.Config, file: str) -> bool:
    """pytest compares text, so ``./test_a.py`` and absolute paths match no test."""
    return file == CTEST or (not file.startswith((".", "/")) and (config.rootpath / file).exists())


def _paths_in(root: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (f"{parent}/{name}" for name in (*folders, *files))
