"""``kernlane repro``: from a results file to the command that repeats its run.

The file is not trusted. Only flags that choose tests and how they run are taken from it, each as one word that the
usual parser then checks, and nothing goes through a shell.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernlane._cli.parser import parser_for, split_at_dashes
from kernlane._commands.run.origin import describe_origin
from kernlane._config.settings import Project
from kernlane._devices.discovery import find_devices
from kernlane._devices.ledger import Ledger
from kernlane._model.errors import KernlaneError, UsageError
from kernlane._model.flags import Trait
from kernlane._model.request import RunRequest, given_in, restate
from kernlane._model.results import Origin, Results
from kernlane._state.results_file import read_results
from kernlane._util.text import say

# Other arguments of pytest can load code, as -p does, or write and delete files, as --junitxml and --basetemp do.
_PYTEST_SWITCHES = re.compile(r"-[xqvsl]+|-r[a-zA-Z]+|--(exitfirst|showlocals|strict-markers|runxfail)")
_PYTEST_VALUED = ("-k", "-m", "--maxfail", "--tb", "--durations", "--deselect", "--ignore", "--ignore-glob")


def repro_args(project: Project, file: Path, added: Sequence[str]) -> list[str]:
    """Arguments for ``kernlane run``. The user's own, `added`, win. Says what differs here, and what was left out."""
    results = read_results(file)
    if not (origin := results.origin) or not origin.flags:
        raise UsageError(f"{file} is not from one lane, so it has no flags to repeat. Name one lane's results.json.")
    own, own_for_pytest = split_at_dashes(added)
    flags = origin.flags
    args = (
        []
        if parser_for("run").parse(own).paths
        else [_inside(project.root, path, file) for path in _strings(flags.get("paths"))]
    )
    args += map("=".join, restate({**flags, "seed": results.seed}, Trait.IN_REPRO))
    if given_in(flags, Trait.PARTIAL) or (results.tests and flags.get("pytest_args")):
        args.append(f"--tests-of={file}")
    for_pytest, refused = _sift(_strings(flags.get("pytest_args")))
    if refused:
        say(f"these pytest arguments are not repeated. If you trust them, add them after `--`: {shlex.join(refused)}")
    for difference in [*_differences(project, results, origin)] or ["nothing that the results record"]:
        say(f"differs here: {difference}")
    for_pytest += own_for_pytest
    out = os.path.relpath(project.state / "out" / "repro")
    return [*args, f"--out={out}", *own, *(["--", *for_pytest] if for_pytest else [])]


def _strings(value: object) -> list[str]:
    return [str(entry) for entry in value] if isinstance(value, list) else []


def _inside(root: Path, argument: str, file: Path) -> str:
    """With ``./`` before it, so that it can't be read as a flag or an argument file."""
    name, colons, rest = argument.partition("::")
    if "\0" in argument or not (path := (root / name).resolve()).is_relative_to(root):
        raise UsageError(f"{file} names the path {argument!r}, which is outside {root}. Give paths of your own.")
    return f"./{os.path.relpath(path)}{colons}{rest}"


def _sift(words: Sequence[str]) -> tuple[list[str], list[str]]:
    kept: list[str] = []
    refused: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word in _PYTEST_VALUED:
            word = f"{word}={next(remaining, '')}"
        elif word[:2] in _PYTEST_VALUED and not word[2:].startswith("="):
            word = f"{word[:2]}={word[2:]}"
        harmless = "\0" not in word and (word.partition("=")[0] in _PYTEST_VALUED or _PYTEST_SWITCHES.fullmatch(word))
        (kept if harmless else refused).append(word)
    return kept, refused


def _differences(project: Project, results: Results, then: Origin) -> Iterator[str]:
    now = describe_origin(project.root, RunRequest())
    if then.commit != now.commit:
        yield f"the commit was {then.commit or 'unknown'}, and is {now.commit or 'unknown'}"
    for origin, checkout in ((then, "that checkout had"), (now, "this checkout has")):
        if origin.dirty:
            yield f"{checkout} uncommitted changes"
    before, after = ({**each.versions, "the lane's variant": each.variant or "none"} for each in (then, now))
    for name in sorted({*before, *after}):
        if before.get(name) != after.get(name):
            yield f"{name} was {before.get(name, 'absent')}, and is {after.get(name, 'absent')}"
    if results.devices:
        try:
            devices = find_devices(
                str(then.flags.get("devices", "auto")), project.settings.devices, Ledger(), os.environ
            )
        except KernlaneError as error:
            yield f"the device was {then.model}, and {error}"
        else:
            if devices and devices[0].model != then.model:
                yield f"the device was {then.model}, and is {devices[0].model}"
