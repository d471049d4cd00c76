"""Finds the modules that may keep what is read while the tests are collected.

A module is imported once, for all test files. What the module reads or imports at that time is therefore put down to
the module, as its *holder*, and a test file inherits that by importing the module. A holder's name is the path of a
file of the project, or the top-level name of a library.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from os.path import dirname, join, normpath  # Bound now, since a test may patch os.
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType, NoneType
from typing import Any

_STANDARD_LIBRARY = join(dirname(os.__file__), "")  # noqa: PTH118, PTH120
_KEEP_NOTHING = (ModuleType, FunctionType, BuiltinFunctionType, type, PurePath, str, bytes, int, float, tuple, NoneType)


class Holders:
    def __init__(self, root: str) -> None:
        self._root = join(root, "")  # noqa: PTH118
        self._paths: dict[str, str | None] = {}
        self._sharers: dict[tuple[str, CodeType, int], set[str]] = {}

    def is_the_projects(self, path: str) -> bool:
        """`path` is absolute and normal. An environment may lie inside the project."""
        inside = f"{path}/".startswith(self._root)
        return inside and "/site-packages/" not in path and not path.startswith(_STANDARD_LIBRARY)

    def imported(self, name: str, members: Iterable[object]) -> set[str]:
        """The modules that an import stands for: `name`, its parents, and its `members` that are modules.

        A file of the project that is not loaded yet is left out. Executing that file raises an audit event.
        """
        if "*" in members:
            listed = _namespace(sys.modules.get(name)).get("__all__")
            members = listed if isinstance(listed, list | tuple) else ()
        parts = name.split(".")
        names = [".".join(parts[: count + 1]) for count in range(len(parts))]
        names += [f"{name}.{member}" for member in members]
        found = {file for each in names if (file := self.file_of(_namespace(sys.modules.get(each))))}
        return found if parts[0] in sys.stdlib_module_names else {*found, parts[0]}

    def loaded(self) -> set[str]:
        """The project's modules that this process has imported so far."""
        return {file for module in list(sys.modules.values()) if (file := self.file_of(_namespace(module)))}

    def on_the_stack(self, frame: FrameType | None, otherwise: str) -> set[str]:
        """The project's files from `frame` outwards to the one that is being imported, and libraries being imported.

        `otherwise` is added if no file of the project is being imported, as in a hook of pytest's or in a thread.
        """
        found = set()
        for each in _outwards(frame):
            is_body = each.f_code.co_name == "<module>"
            package = str(each.f_globals.get("__name__")).partition(".")[0]
            if package == "__main__" or (package == "kernlane" and not is_body):
                continue
            if file := self.file_of(each.f_globals):
                found.add(file)
                if is_body:
                    return found
            elif is_body:
                found.add(package)
        return {*found, otherwise}

    def sharing_objects_with(self, frame: FrameType | None) -> set[str]:
        """The project's modules with a global object that the project's innermost code on the stack names.

        Such an object, like a ``functools.cache`` or a template loader, can keep a file's content with no frame of its
        module on the stack.
        """
        for each in _outwards(frame):
            if (file := self.file_of(each.f_globals)) and not str(each.f_globals.get("__name__")).startswith(
                "kernlane"
            ):
                place = (file, each.f_code, each.f_lasti)
                if place not in self._sharers:
                    self._sharers[place] = self._modules_with(self._objects_named(each))
                return self._sharers[place]
        return set()

    def file_of(self, namespace: Mapping[str, Any]) -> str | None:
        """The file of the module with these globals, if the module is the project's."""
        file = namespace.get("__file__")
        if type(file) is not str:
            return None
        if file not in self._paths:
            path = normpath(join(self._root, file))  # noqa: PTH118
            self._paths[file] = path if self.is_the_projects(path) else None
        return self._paths[file]

    def _objects_named(self, frame: FrameType) -> set[int]:
        """The ids of the globals that the frame's code names, also as attributes of the project's modules."""
        namespaces: list[Mapping[str, Any]] = [frame.f_globals]
        found = set()
        for namespace in namespaces:
            for value in map(namespace.get, frame.f_code.co_names):
                if not issubclass(type(value), _KEEP_NOTHING):
                    found.add(id(value))
                elif self.file_of(inner := _namespace(value)) and not any(inner is each for each in namespaces):
                    namespaces.append(inner)
        return found

    def _modules_with(self, objects: set[int]) -> set[str]:
        namespaces = map(_namespace, list(sys.modules.values())) if objects else ()
        return {
            file
            for namespace in namespaces
            if (file := self.file_of(namespace)) and not objects.isdisjoint(map(id, list(namespace.values())))
        }


def _namespace(module: object) -> Mapping[str, Any]:
    """The globals of an entry of ``sys.modules``. An ordinary look-up would make a lazy module load itself."""
    try:
        namespace: Mapping[str, Any] = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}
    return namespace


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
