"""What a run records of itself, so that it can be repeated elsewhere. It stores no variable of the user's."""

import importlib.metadata
import os
import platform
import shlex
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from kernlane import __version__
from kernlane._config import variants
from kernlane._jits.libraries import JITS
from kernlane._model.ctest import CTEST, is_ctest
from kernlane._model.flags import Trait, flags_of
from kernlane._model.request import RunRequest, restate
from kernlane._model.results import Origin, Results, Verdict, file_of
from kernlane._os import git
from kernlane._os.log import log
from kernlane._reports.secrets import masker
from kernlane._selection.untracked import digests_of_untracked

_PACKAGES = ("pytest", *(jit.name for jit in JITS), "numpy")
_MOST_IDS = 3


def describe_origin(root: Path, request: RunRequest, model: str = "") -> Origin:
    commit = git.head(root)
    unrecorded = {flag.name for flag in flags_of(request, Trait.UNRECORDED)}
    flags = {name: _plain(value) for name, value in vars(request).items() if name not in unrecorded}
    flags["paths"] = [_from_the_root(root, path) for path in request.paths]
    edits, variant = _digest_of_edits(root) if commit else "", os.environ.get(variants.VARIABLE, "")
    return Origin(commit, edits, versions(), model, flags, variant=variant)


def _digest_of_edits(root: Path) -> str:
    try:
        return git.digest_of_edits(root)
    except git.GitError as error:  # As in a partial clone that can't fetch a file's old content.
        log.info("git can't show the uncommitted changes: %s", error)
        return "unknown"


def with_untracked_files(origin: Origin, root: Path, results: Results, began: float) -> Origin:
    """`began` is when the run did, by ``time.time``."""
    if not origin.commit:
        return origin
    tests = {Path(os.path.normpath(Path(results.rootdir, file_of(test.id)))) for test in results.tests}
    return replace(origin, untracked=digests_of_untracked(root, {test.parent for test in tests}, began))


def versions() -> dict[str, str]:
    installed = {
        name: each.version for name in _PACKAGES for each in [*importlib.metadata.distributions(name=name)][:1]
    }
    return {"python": platform.python_version(), "kernlane": __version__, **installed}


def command_for(test: Verdict, request: RunRequest, rootdir: Path) -> str:
    """One line that runs `test` as this run did, from the same folder: alone, or with the tests that it needs."""
    # A CTest test brings those that it needs by itself.
    tests = (test.id,) if is_ctest(test.id) else test.runs_with or (test.id,)
    fields = {**vars(request), "compile_only": test.target if request.compile_only else None}
    words = ["run"]
    for name in tests if len(tests) <= _MOST_IDS else dict.fromkeys(map(file_of, tests)):
        file, colons, names = name.partition("::")
        path = name if is_ctest(name) else os.path.relpath(rootdir / file) + colons + names
        words.append(f"./{path}" if path.startswith(("-", "@")) else path)
    words += chain.from_iterable(restate(fields, Trait.IN_COMMAND))
    arguments = map(masker(os.environ), request.pytest_args)
    program = os.environ.get(variants.PROGRAM, "kernlane")
    return f"{program} {shlex.join([*words, *(['--', *arguments] if request.pytest_args else [])])}"


def _from_the_root(root: Path, argument: str) -> str:
    path, colons, names = argument.partition("::")
    return argument if path == CTEST else os.path.relpath(Path(path).resolve(), root) + colons + names


def _plain(value: object) -> Any:
    if isinstance(value, tuple):
        return list(map(str, value))
    return value if isinstance(value, bool | int | float | None) else str(value)
