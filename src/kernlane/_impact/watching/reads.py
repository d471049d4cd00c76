"""Logs the lines that a process runs and the files that it reads or hands to a program, under the test it serves."""

import hashlib
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from opcode import opmap
from os import environ, fsdecode, getcwd, getpid  # Bound now, since a test may patch os.
from os.path import isfile, join, normpath
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from kernlane._impact.source.includes import includes_of, is_c_like
from kernlane._impact.watching.imports import watch_imports
from kernlane._impact.watching.log import OWNER, PYTEST, ROOTS, SHARED, Kind
from kernlane._impact.watching.programs import can_be_followed, words_of
from kernlane._util.audit import listen
from kernlane._util.dynamo import call_uncompiled
from kernlane._util.installed import is_installed
from kernlane._util.post_import import namespace_of
from kernlane._util.unmocked import json, write

_EVENTS = (
    *("open", "exec", "import", "os.listdir", "os.scandir", "ctypes.dlopen", "ctypes.dlsym"),
    *("subprocess.Popen", "os.posix_spawn", "os.exec", "os.system"),
)
_STANDARD_LIBRARY = f"{Path(os.__file__).parent}/"
_HARNESS = ("_pytest", "pluggy", "kernlane", "coverage")
_LOADERS = ("importlib", "_frozen_importlib", "_frozen_importlib_external", "linecache", "runpy")
"""They read Python files as code, or to quote them."""
_ONLY_PATCH = ("_pytest.monkeypatch", "unittest.mock")
"""They import a module to replace one name in it, which the map reads from the string."""


class Reads:
    """There is one for each process of a run that makes a map. `log` describes what it writes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._roots = tuple(json.loads(environ[ROOTS]))
        self._served = self._background = environ[OWNER]
        self.collected = ""
        """The file that pytest is collecting."""
        self._seen: set[tuple[object, ...]] = set()
        self._line_sets: set[int] = set()
        self._modules: set[str] = set()
        listen(_EVENTS, self._hear)
        watch_imports(self._hear_import)

    def become_pytest(self) -> None:
        """This process, and each fork of it, imports the tests and runs them."""
        self._served = self._background = PYTEST

    def serve(self, name: str) -> str:
        """From here on, all that this process and its children use is put down to `name`. Gives whom it served."""
        return self.resume(hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:16])

    def resume(self, owner: str) -> str:
        earlier, self._served = self._served, owner
        self._seen.clear()
        self.export()
        return earlier

    @property
    def owner(self) -> str:
        return self._served

    def export(self) -> None:
        """For child processes and the C++ counts. A test may have put an older environment back."""
        environ[OWNER] = SHARED if self._served == PYTEST else self._served

    def note(self, kind: Kind, *details: object) -> None:
        self._write([(kind, *details)])

    def note_process(self) -> None:
        """So that, if this process dies with its lines unsaved, it is known whose they were."""
        if self._served not in (PYTEST, SHARED):
            self.note(Kind.PROCESS, str(getpid()))

    def note_lines(self, lines: dict[str, Collection[int]]) -> None:
        """Many tests run the same lines of a file, so each set of lines is written once."""
        entries: list[tuple[object, ...]] = []
        for file, numbers in lines.items():
            if (key := hash(ordered := tuple(sorted(numbers)))) not in self._line_sets:
                self._line_sets.add(key)
                entries.append((Kind.LINE_SET, key, ordered))
            entries.append((Kind.LINES, file, key))
        for name in sys.modules.keys() - self._modules if len(sys.modules) != len(self._modules) else ():
            self._modules.add(name)
            if path := self._file_of(name):
                entries.append((Kind.MODULE, name, path, self._background == PYTEST))
        self._write(entries)

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        frame = sys._getframe(1).f_back
        if event == "open":
            path = self.own_path(args[0]) if args[2] & os.O_ACCMODE != os.O_WRONLY else None
            if path and not (path.endswith(".py") and _is_the_harness(frame)):
                self._hold(Kind.FILE, path)
        elif event == "exec":
            self._hear_of_code(args[0], frame)
        elif event in ("import", "ctypes.dlopen"):  # An import gives a file only for an extension module.
            if path := self.own_path(args[1 if event == "import" else 0]):
                self._hold(Kind.FILE, path)
        elif event in ("os.listdir", "os.scandir"):
            if (path := self.own_path(args[0] or ".")) and not _is_the_harness(frame):
                self._hold(Kind.FOLDER, path)
        elif event == "ctypes.dlsym":
            self.note(Kind.SYMBOL, str(args[1]))
        else:
            self._hear_of_a_program(event, args)

    def _hear_of_code(self, code: object, frame: FrameType | None) -> None:
        """A file that is run by its path, as with ``runpy``, is imported by no statement."""
        if isinstance(code, CodeType) and code.co_name == "<module>" and (path := self.own_path(code.co_filename)):
            self.note(Kind.EXECUTED, path)
            if frame and frame.f_globals.get("__name__") == "runpy":
                self._expose(path)
            elif (caller := _first_outside(frame, _LOADERS)) and not _is_importing(caller):
                self._expose(path, caller)

    def _hear_import(self, frame: FrameType, name: str, members: Sequence[str]) -> None:
        """The map can read the project's own import statements. After any other import, any name may be used."""
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or (top in sys.modules and not self._may_be_the_projects(top)):
            return
        caller = _first_outside(frame, (*_LOADERS, "pkgutil"))
        if not caller or caller.f_globals.get("__name__") in _ONLY_PATCH:
            return
        if not (_is_importing(caller) and self._is_the_projects(caller.f_code.co_filename)):
            for each in (name, *(f"{name}.{member}" for member in members)):
                self._expose(each, caller)

    def _expose(self, module: str, caller: FrameType | None = None) -> None:
        """pytest imports each test file and conftest, and the map knows what it takes from those."""
        if not (caller and _package_of(caller) in _HARNESS) or self._places():
            self._hold(Kind.EXPOSED, module)

    def _hear_of_a_program(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            self._note_command(*args[1:])
        elif event in ("os.posix_spawn", "os.exec"):
            self._note_command(args[1], None, args[2])
        elif event == "os.system":
            self._note_command(["sh", "-c", args[0]], None, None)

    def _note_command(self, command: Any, cwd: Any, env: Any) -> None:
        """A generated source is gone by the end of the run, so its includes are read now."""
        with suppress(OSError, TypeError):  # The call itself is about to fail.
            words = words_of(command)
            owner = SHARED if self._served == PYTEST else self._served
            is_followed = can_be_followed(words, environ if env is None else env, owner)
            is_a_plugins = self._served == self._background and not self._places()  # As when it asks about the commit.
            if not (is_followed or is_a_plugins or _is_inductors(sys._getframe(1))):
                self._hold(Kind.PROGRAM, words[0].rpartition("/")[2] if words else "")
            is_a_script = is_followed and words[0].rpartition("/")[2].startswith("python")
            for path in filter(isfile, (join(fsdecode(cwd or ""), word) for word in words)):  # noqa: PTH118
                if (own := self.own_path(path)) and not (is_a_script and own.endswith(".py")):
                    self._hold(Kind.FILE, own)
                for name in includes_of(Path(path)) if is_c_like(path) else ():
                    self._hold(Kind.INCLUDE, name)

    def _hold(self, kind: Kind, name: str) -> None:
        self.note(kind, name, self.collected, call_uncompiled(self._places))

    def _places(self) -> tuple[tuple[str, int], ...]:
        """The project's lines on the stack, from the innermost outwards, as far as a module that is being imported."""
        places = []
        for frame in _outwards(sys._getframe()):
            if self._is_the_projects(file := frame.f_code.co_filename) and _package_of(frame) != "kernlane":
                places.append((file, frame.f_lineno or 0))
                if frame.f_code.co_name == "<module>":
                    break
        return tuple(places)

    def own_path(self, name: Any) -> str | None:
        """Absolute, if `name` is the project's."""
        with suppress(OSError, TypeError):  # The working folder is gone, or the call itself is about to fail.
            if not (path := fsdecode(name)).startswith("<"):  # As in <string>, the name of code that has no file.
                path = normpath(path if path.startswith("/") else join(getcwd(), path))  # noqa: PTH109, PTH118
                return path if self._is_the_projects(path) and "/__pycache__" not in path else None
        return None

    def _is_the_projects(self, path: str) -> bool:
        """An environment may lie inside the project."""
        return f"{path}/".startswith(self._roots) and not is_installed(path) and not path.startswith(_STANDARD_LIBRARY)

    def _may_be_the_projects(self, module: str) -> bool:
        return type(file := namespace_of(module).get("__file__")) is not str or self._is_the_projects(file)

    def _file_of(self, module: str) -> str | None:
        return self.own_path(file) if type(file := namespace_of(module).get("__file__")) is str else None

    def _write(self, entries: Sequence[tuple[object, ...]]) -> None:
        if new := [entry for entry in entries if entry not in self._seen]:
            self._seen.update(new)
            write(f"{self._folder}/{getpid()}", b"\n" + json.dumps([self._served, new]).encode(), os.O_APPEND)


def _is_the_harness(frame: FrameType | None) -> bool:
    """Collecting, importing and reporting list folders and read sources for every test."""
    for each in _outwards(frame):
        if (package := _package_of(each)) in _LOADERS or package not in sys.stdlib_module_names:
            return package in (*_LOADERS, *_HARNESS) and not str(each.f_globals["__name__"]).endswith("resources")
    return True


def _is_inductors(frame: FrameType) -> bool:
    """``torch.compile`` starts Pythons that only compile what it has generated, and hides the run from them."""
    caller = _first_outside(frame, ("kernlane", "subprocess"))
    return bool(caller and str(caller.f_globals.get("__name__")).startswith("torch._inductor."))


def _is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] == opmap["IMPORT_NAME"]


def _first_outside(frame: FrameType | None, packages: Collection[str]) -> FrameType | None:
    """pytest's loader, which rewrites asserts, is passed over too."""
    outside = (each for each in _outwards(frame) if _package_of(each) not in packages)
    return next((each for each in outside if each.f_code.co_name != "exec_module"), None)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
