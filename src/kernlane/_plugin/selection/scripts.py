"""Collects the examples: a script as a test of its own, and an example's test wherever the manifest says it is."""

import os
import re
import select
import subprocess
import sys
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from kernlane._os.processes import describe_exit
from kernlane._plan import Plan
from kernlane._standin.install import INSTALLATION

_TAIL = 4000
_POLL_SECONDS = 0.05


class ScriptError(Exception):
    pass


class ScriptAssertionError(ScriptError, AssertionError):
    """It did not like its values, which on a stand-in were made up."""


class ExampleCollection:
    def __init__(self, plan: Plan) -> None:
        self._examples = plan.examples
        self._tests = set(plan.examples.tested.values())
        self._phrases = plan.project.settings.scripts.success

    def pytest_configure(self, config: pytest.Config) -> None:
        """Selecting an example selects its test, which may lie elsewhere."""
        here = config.invocation_params.dir
        whole = {arg: (here / arg).resolve() for arg in config.args if "::" not in arg}
        chosen, ignored = set(whole.values()), {(here / path).resolve() for path in config.option.ignore or ()}
        added = (
            test
            for example, test in self._examples.tested.items()
            if _is_within(example, chosen)
            and not _is_within(example, ignored)
            and not _is_within(test, chosen | ignored)
        )
        kept = [arg for arg in config.args if not self._is_replaced(whole.get(arg))]
        config.args = [*kept, *map(str, dict.fromkeys(added))]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
        """An example is never imported, even if its name is a test's, and a test is whatever its name."""
        collectors = yield
        if file_path in self._tests:
            return collectors or [pytest.Module.from_parent(parent, path=file_path)]
        if file_path in self._examples.scripts:
            return [ScriptFile.from_parent(parent, path=file_path, phrases=self._phrases)]
        return [] if self._is_replaced(file_path) else collectors

    def _is_replaced(self, path: Path | None) -> bool:
        return path in self._examples.tested and path not in self._tests


def _is_within(path: Path, places: set[Path]) -> bool:
    return not places.isdisjoint((path, *path.parents))


class ScriptFile(pytest.File):
    def __init__(self, *, phrases: Sequence[str], **node: Any) -> None:
        super().__init__(**node)
        self.phrases = phrases

    def collect(self) -> Iterator[pytest.Item]:
        yield Script.from_parent(self, name="script")


class Script(pytest.Item):
    """As a child of the worker, it has the worker's lease, timeout and coverage."""

    parent: ScriptFile

    def runtest(self) -> None:
        phrases = [phrase.encode() for phrase in self.parent.phrases]
        said, tail = not phrases, b""
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        env = {"PYTHONUNBUFFERED": "1", **os.environ}  # So that a hang shows how far it got.
        with subprocess.Popen(self._command(), cwd=self.path.parent, env=env, **streams) as process:
            for chunk in output_of(process):
                sys.stdout.buffer.write(chunk)
                sys.stdout.buffer.flush()
                tail = tail[-_TAIL:] + chunk
                said = said or any(phrase in tail for phrase in phrases)
        if process.returncode:
            text = tail[-_TAIL:].decode(errors="replace").strip()
            last_errors = re.findall(r"^([\w.]*(?:Error|Exception))\b", text, re.MULTILINE)[-1:]
            kind = ScriptAssertionError if last_errors == ["AssertionError"] else ScriptError
            raise kind(f"{self.path.name} {describe_exit(process.returncode)}\n\n{text}".strip())
        if not said:
            wanted = " or ".join(map(repr, self.parent.phrases))
            raise ScriptAssertionError(f"{self.path.name} exited with 0, but never printed {wanted}")

    def _command(self) -> list[str]:
        script = f"./{self.path.name}"
        if self.path.suffix == ".py":
            has_guards = INSTALLATION.state.code_of_tests is not None
            return [sys.executable, *("-m", "kernlane._standin.values.script") * has_guards, script]
        with self.path.open("rb") as file:
            first = os.fsdecode(file.readline(256))
        return [*first[2:].strip().split(None, 1), script] if first.startswith("#!") else ["bash", script]

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if excinfo.errisinstance(ScriptError) else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name


def output_of(process: "subprocess.Popen[bytes]") -> Iterator[bytes]:
    """Until the process has exited. What it leaves running may hold the pipe open for longer."""
    assert process.stdout
    while process.poll() is None:
        if select.select([process.stdout], [], [], _POLL_SECONDS)[0]:
            if not (chunk := os.read(process.stdout.fileno(), 2**16)):
                return
            yield chunk
    if select.select([process.stdout], [], [], 0)[0]:
        yield os.read(process.stdout.fileno(), 2**20)
