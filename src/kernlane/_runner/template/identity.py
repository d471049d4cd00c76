"""Notices a suite that asks which worker it is in, or which device it has, before there is any worker."""

import os
import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any

import pytest

from kernlane._util.installed import is_installed

WORKER_VARIABLE = "PYTEST_XDIST_WORKER"

_GO_BETWEENS = frozenset({*sys.stdlib_module_names, "xdist"})


class IdentityWatch(ExitStack):
    """Until it is closed, `notice` is called with a reason for each such question.

    pytest and the packages `plugins` ask only to tell the main process from the others, and are rightly answered.
    `own_variables` are those that will differ between workers.
    """

    def __init__(
        self,
        config: pytest.Config,
        plugins: Collection[str],
        own_variables: Collection[str],
        notice: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._root, self._notice = config.rootpath, notice
        self._excused = {"_pytest", "pluggy", *plugins}
        os.environ.pop(WORKER_VARIABLE, None)  # That of an enclosing run.
        self._watch_the_environment(own_variables)
        self._watch(config, {name: self._watched(name) for name in ("workerinput", "workeroutput")})

    def _watch(self, instance: object, members: dict[str, Any]) -> None:
        self.callback(setattr, instance, "__class__", kind := type(instance))
        instance.__class__ = type(kind.__name__, (kind,), members)

    def _watch_the_environment(self, own_variables: Collection[str]) -> None:
        usual = type(os.environ)

        def get(environ: Any, name: str) -> Any:
            if name == WORKER_VARIABLE:
                self._asked(name, caller(sys._getframe(1)))
            elif name in own_variables and (frame := caller(sys._getframe(1))) and _matters(frame):
                self._asked(name, frame)
            return usual.__getitem__(environ, name)

        self._watch(os.environ, {"__getitem__": get})

    def _watched(self, name: str) -> property:
        def get(config: object) -> Any:
            self._asked(f"config.{name}", caller(sys._getframe(1)))
            if name not in vars(config):
                raise AttributeError(f"'Config' object has no attribute {name!r}")
            return vars(config)[name]

        return property(get, lambda config, value: vars(config).update({name: value}))

    def _asked(self, what: str, frame: FrameType | None) -> None:
        if frame and _package_of(frame) not in self._excused:
            self._notice(f"{place_of(frame, self._root)} reads {what} before any test, and it differs in each worker")


def _matters(asker: FrameType) -> bool:
    """A default does not, since each worker's own value replaces it."""
    frames = takewhile(lambda frame: frame is not asker, (frame for frame, _ in walk_stack(sys._getframe())))
    return not is_installed(asker.f_code.co_filename) and all(each.f_code.co_name != "setdefault" for each in frames)


def place_of(frame: FrameType, root: os.PathLike[str]) -> str:
    return f"{frame.f_code.co_filename.removeprefix(os.path.join(root, ''))}:{frame.f_lineno}"  # noqa: PTH118


def caller(frame: FrameType | None) -> FrameType | None:
    """`frame`, or the nearest above it that is no go-between.

    ``None`` if that is Kernlane's. It works in the midst of the suite's imports, as when it asks the query helper.
    """
    while frame and _package_of(frame) in _GO_BETWEENS:
        frame = frame.f_back
    return frame if frame and _package_of(frame) != "kernlane" else None


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
