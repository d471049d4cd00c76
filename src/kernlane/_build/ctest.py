"""Asks CTest for the tests of a build, and notices when their programs are rebuilt."""

import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernlane._model.ctest import CTest
from kernlane._model.errors import BuildError, MissingError
from kernlane._os import host

TEST_FILE = "CTestTestfile.cmake"
_CTEST_IN_CACHE = re.compile(rb"^CMAKE_CTEST_COMMAND:\w+=(.+)$", re.MULTILINE)
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_IN_NINJAS_LOG = re.compile(rb"^\d+\t\d+\t\d+\t(.+)\t", re.MULTILINE)
_IN_MAKES_CLEAN_UP = re.compile(rb'^  "(.+)"$', re.MULTILINE)
_WITHOUT_PRODUCTS = ("CMakeFiles", "Testing")
_FETCHED = "_deps"


@dataclass(frozen=True)
class Binaries:
    """Tests run from the build folder, which another run is free to rebuild. This is how its files were."""

    built_at: int = 0
    """When this run's build ended, by ``time.time_ns``."""
    libraries: tuple[str, ...] = ()
    """The shared ones. Any test may load any of them."""
    modified: Mapping[str, int | None] = field(default_factory=dict)
    """The time of each library and test program, or ``None`` if that was too late to be of this run's build."""

    @classmethod
    def take(cls, folder: Path, tests: Sequence[CTest], built_at: int) -> "Binaries":
        """Only the build's products count, since a test may write programs and libraries of its own."""
        products = {os.path.realpath(file) for file in _products(folder)}
        libraries = tuple(sorted(filter(_LIBRARY.search, products)))
        programs = filter(_is_a_program, {word for test in tests for word in test.command})
        watched = (*libraries, *(word for word in programs if os.path.realpath(word) in products))
        times = {file: _modified(file) for file in watched}
        now = time.time_ns()
        return cls(built_at, libraries, {file: None if built_at < at <= now else at for file, at in times.items()})

    def changed(self, command: Sequence[str]) -> dict[str, int]:
        """Those that `command` may use and that are no longer so, each with its time, which is 0 if it has gone."""
        times = {file: _modified(file) for file in (*command, *self.libraries) if file in self.modified}
        return {file: at for file, at in times.items() if at != self.modified[file]}

    def with_late(self, program: str) -> "Binaries":
        """Also watches a program that was missing when the tests were listed."""
        at = _modified(program)
        return replace(self, modified={**self.modified, program: at if at <= self.built_at else None})


def find_trees(folder: Path) -> list[Path]:
    """The top-most folders in which CMake has enabled testing, other than those of what FetchContent fetched."""
    trees = []
    for parent, folders, names in _walk(folder):
        folders[:] = [name for name in folders if name != _FETCHED and TEST_FILE not in names]
        if TEST_FILE in names:
            trees.append(Path(parent))
    return trees


def find_program(tree: Path) -> str:
    """The ``ctest`` of the CMake that made `tree`. The one that pip puts on PATH is a script, and slow to start."""
    cache = next(filter(Path.is_file, (folder / "CMakeCache.txt" for folder in (tree, *tree.parents))), None)
    match = _CTEST_IN_CACHE.search(cache.read_bytes()) if cache else None
    if program := (match and shutil.which(os.fsdecode(match[1]))) or shutil.which("ctest", path=host.search_path()):
        return program
    raise MissingError(f"the tests in {tree} need ctest, not found on PATH. Run `pip install cmake`.")


def list_tests(program: str, trees: Sequence[Path]) -> list[CTest]:
    """In CTest's order. Tests in different folders may have one name, so later ones get a number."""
    found = [test for tree in trees for test in _tests_in(program, tree)]
    names, seen, tests = {test.name for test in found}, set(), []
    for test in found:
        name, number = test.name, 1
        while name in seen or (number > 1 and name in names):
            number += 1
            name = f"{test.name} ({number})"
        seen.add(name)
        tests.append(replace(test, name=name))
    return tests


def _tests_in(program: str, tree: Path) -> Iterator[CTest]:
    env = {**os.environ, "PATH": host.search_path()}
    command = [program, "--show-only=json-v1"]
    done = subprocess.run(command, cwd=tree, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    text = os.fsdecode(done.stdout)
    # A script that discovers tests may print before the listing.
    start = re.search(r"^\{\s*\"backtraceGraph\"", text, re.MULTILINE)
    if done.returncode or not start:
        words = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise BuildError(f"CTest can't list the tests. Run `ctest -N` in {tree}, and mend what it reports:\n{words}")
    listing, _ = json.JSONDecoder().raw_decode(text, start.start())
    for test in listing["tests"]:
        properties = {each["name"]: each["value"] for each in test.get("properties", ())}
        source = re.fullmatch(r"(/.+):(\d+)", str(properties.get("DEF_SOURCE_LINE")))  # Test discovery may set it.
        graph = listing["backtraceGraph"]
        place = (Path(source[1]), int(source[2])) if source else _place_of(test.get("backtrace"), graph)
        yield CTest(test["name"], tuple(test.get("command", ())), properties, tree, place)


def _place_of(node: int | None, graph: Mapping[str, Any]) -> tuple[Path, int] | None:
    """The outermost call in its file, since the ``add_test`` itself is often inside a function that all tests share."""
    place = None
    while node is not None:
        entry = graph["nodes"][node]
        if "line" not in entry:  # The top of a file.
            break
        place, node = (Path(graph["files"][entry["file"]]), entry["line"]), entry.get("parent")
    return place


def _walk(folder: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in _WITHOUT_PRODUCTS)
        yield parent, folders, names


def _products(folder: Path) -> Iterator[Path]:
    """What Ninja or Make has made for the builds below `folder`, other than objects."""
    for parent, _, _ in _walk(folder):
        records = [(file, _IN_MAKES_CLEAN_UP) for file in Path(parent).glob("CMakeFiles/*.dir/cmake_clean.cmake")]
        records += [(file, _IN_NINJAS_LOG) for file in Path(parent).glob(".ninja_log")]
        names = (name for file, pattern in records for name in pattern.findall(file.read_bytes()))
        yield from (Path(parent, os.fsdecode(name)) for name in names if not name.endswith(b".o"))


def _is_a_program(word: str) -> bool:
    """Any word of a command may be one, after a launcher such as ``mpirun``."""
    return word.startswith("/") and os.access(word, os.X_OK) and Path(word).is_file()


def _modified(file: str) -> int:
    try:
        return Path(file).stat().st_mtime_ns
    except FileNotFoundError:
        return 0
