"""A sample test that describes the public surface of the Kernlane that runs it, in ``surface.json``.

`test_release` runs it under the released Kernlane and under today's, so it uses no private name of either.
"""

import contextlib
import importlib
import inspect
import io
import json
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

import kernlane.tasks


def parameters(function):
    """Each as its name, its kind, and its default or ``None``."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def public_names():
    """A class is described by its members. Kernlane makes the instances, so the constructor is not public."""
    for module in map(importlib.import_module, ("kernlane", "kernlane.nox", "kernlane.tasks")):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", (value := getattr(module, name))
            for member in dir(value) if inspect.isclass(value) else ():
                if not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}", getattr(value, member)


def help_of(*command):
    with (
        mock.patch.object(sys, "argv", ["kernlane", *command, "--help"]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        runpy.run_module("kernlane", run_name="__main__")
    return printed.getvalue()


def flags():
    """Such as ``run --coverage``, ``run --workers VALUE`` and, for each choice, ``run --size small``."""
    for command in ["", *re.findall(r"^  (\w+) +[A-Z]", help_of().partition("commands:")[2], re.MULTILINE)]:
        yield command
        for spellings in re.findall(r"^  (-.*?)(?:  |$)", help_of(*command.split()), re.MULTILINE):
            for flag, _, value in (spelling.partition(" ") for spelling in spellings.split(", ")):
                for choice in value.split("|") if "|" in value else ["VALUE" if value else ""]:
                    yield f"{command} {flag} {choice}".strip()


def task_flags():
    for task in kernlane.tasks.namespace.to_contexts():
        yield task.name
        yield from (f"{task.name} <{argument.name}>" for argument in task.positional_args)
        for argument in task.flags.values():
            yield from (f"{task.name} {name}: {argument.kind.__name__}" for name in argument.names)


def fixture_names():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        pytest.main(["--fixtures", "--verbose", "--capture=no", "--assert=plain", "-p", "kernlane"])
    return re.findall(r"^(\w+) .*-- .*kernlane/_", printed.getvalue(), re.MULTILINE)


def test_describe(request):
    signatures = {name: parameters(value) if inspect.isfunction(value) else None for name, value in public_names()}
    surface = {
        "file": kernlane.__file__,
        "signatures": signatures | {name: parameters(request.getfixturevalue(name)) for name in fixture_names()},
        "flags": list(flags()),
        "tasks": list(task_flags()),
        "markers": [line.partition(":")[0] for line in request.config.getini("markers")],
    }
    Path("surface.json").write_text(json.dumps(surface))
