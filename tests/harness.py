"""Writes small projects, and runs the real command on them."""

import copy
import gc
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from unittest import mock

import psutil
import pytest

from kernlane._cli.main import main
from warm_command import WarmCommands, read_at_start

REPOSITORY = Path(__file__).parents[1]
STANDINS = REPOSITORY / "tests" / "standins"
PATIENCE = 300
"""Seconds after which a test gives up on a process. No test asserts on time."""

WARM_COMMANDS = WarmCommands()

RUNNERS = {"pool": ("--workers", "2"), "xdist": ("--runner", "xdist", "--workers", "2"), "single": ("--workers", "0")}
every_runner = pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)

# Lets sample tests meet through files, so that no test depends on how long anything takes.
SIGNALS = """
import os, time
from pathlib import Path

HOME = Path(__file__).parent / "signals"

def tell(name, text=None):
    (HOME / f".{name}.{os.getpid()}").write_text(str(os.getpid() if text is None else text))
    (HOME / f".{name}.{os.getpid()}").replace(HOME / name)

def told(name):
    return (HOME / name).read_text() if (HOME / name).exists() else None

def wait_for(name):
    while told(name) is None:
        time.sleep(0.01)
    return told(name)

def log(line):
    with (HOME / "log").open("a") as file:
        file.write(f"{line}\\n")
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def cmake_folders():
    """Where pip's CMake has its real program. The `cmake` on PATH is a Python script that takes 0.15 s to find it."""
    spec = importlib.util.find_spec("cmake")
    return [str(Path(spec.origin).with_name("data") / "bin")] if spec and spec.origin else []


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return False


def read_lcov(path):
    """Line counts by file. Written apart from Kernlane's own reader, to check it."""
    files = {}
    for record in path.read_text().split("SF:")[1:]:
        name, *lines = record.splitlines()
        files[name] = dict(map(int, line[3:].split(",")) for line in lines if line.startswith("DA:"))
    return files


def out_folder(args):
    return args[args.index("--out") + 1] if "--out" in args else ".kernlane/out/default"


@dataclass
class Run:
    code: int
    output: str
    out: Path

    @property
    def results(self):
        return json.loads((self.out / "results.json").read_text())

    @property
    def tests(self):
        """Entries by the last part of their id."""
        entries = self.results["tests"]
        tests = {entry["id"].rpartition("::")[2]: entry for entry in entries}
        assert len(tests) == len(entries)
        return tests

    def compiled_for(self, target):
        """The same, of one target's entries."""
        return {entry["id"].rpartition("::")[2]: entry for entry in self.results["tests"] if entry["target"] == target}

    @property
    def outcomes(self):
        return {name: entry["outcome"] for name, entry in self.tests.items()}

    @property
    def notes(self):
        return "\n".join(self.results["notes"])

    @property
    def lines(self):
        return read_lcov(self.out / "coverage" / "lcov.info")

    @property
    def covered(self):
        return {(name, line) for name, counts in self.lines.items() for line, count in counts.items() if count}

    @property
    def kernels(self):
        return {entry["name"]: entry for entry in json.loads((self.out / "kernels.json").read_text())["kernels"]}

    def kernel_lines(self, state):
        return {(each["file"], line) for each in self.kernels.values() for line in each["lines"].get(state, ())}

    def expect(self, code, *phrases):
        assert self.code == code, self.output
        for phrase in phrases:
            assert phrase in self.output, self.output
        assert "Traceback (most recent call last)" not in self.output
        return self


class Started:
    def __init__(self, command, project, out):
        self._log = project.root.parent / f"output-{len(project.started)}"
        self._out = out
        with self._log.open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(
                command, cwd=project.root, env=project.env, start_new_session=True, **streams
            )
        project.started.append(self.process)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def finish(self):
        return Run(self.process.wait(PATIENCE), self.output, self._out)


class Project:
    def __init__(self, root):
        self.root = root
        self.ledger = root.parent / "ledger"
        self.started = []
        inherited = ("PYTEST_", "OMP_", "MKL_", "OPENBLAS_NUM", "KERNLANE_DEVICES", "KERNLANE_LEASE")
        inherited += (
            "KERNLANE_CONFINED",
            "KERNLANE_SIZE",
            "KERNLANE_ROOT",
            "KERNLANE_VARIANT",
            "KERNLANE_PORT",
            "MASTER_PORT",
            "GITHUB_",
            "GIT_",
        )
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(inherited)}
        self.env |= {"KERNLANE_LOCK_DIR": str(self.ledger), "CUDA_VISIBLE_DEVICES": "", "COLUMNS": "160", "CI": "false"}
        self.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_DEBUG_TEMPROOT": str(root.parent)}
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"  # Tests rewrite a file within a second, which bytecode would miss.
        self.env["PATH"] = os.pathsep.join([*cmake_folders(), self.env["PATH"]])
        (root / "signals").mkdir(parents=True)
        self.write({"pyproject.toml": "", "signal_box.py": SIGNALS})

    def write(self, files=(), **modules):
        for name, text in {**dict(files), **{f"{name}.py": text for name, text in modules.items()}}.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(dedent(text))

    def git(self, *args):
        identity = ["-c", "user.name=Tests", "-c", "user.email=tests@localhost", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *args], cwd=self.root, text=True).strip()

    def commit(self):
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
            self.write({".gitignore": "signals/\nout*/\n.kernlane/\n"})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")

    def clone(self, name, *flags):
        """Another checkout, as on another machine."""
        self.git("clone", "-q", *flags, self.root.as_uri(), str(root := self.root.parent / name / "checkout"))
        other = copy.copy(self)
        other.root = root
        (root / "signals").mkdir()
        return other

    def configure(self, settings):
        with (self.root / "pyproject.toml").open("a") as file:
            file.write(f"{dedent(settings)}\n")

    def start_module(self, module, *args, out=".kernlane/out/default"):
        return Started([sys.executable, "-m", module, *map(str, args)], self, self.root / out)

    def start(self, *args):
        """Starts the command in a fresh Python, and does not wait for it."""
        return self.start_module("kernlane", *args, out=out_folder(args))

    def kernlane(self, *args):
        """Runs the command to its end, in a warm Python unless this test's own files decide how Python starts."""
        if any(str(self.ledger.parent) in value for value in read_at_start(self.env).values()):
            return self.start(*args).finish()
        log = self.ledger.with_name("output")
        code = WARM_COMMANDS.run(list(map(str, args)), self.root, self.env, log, PATIENCE)
        output = log.read_text(errors="replace")
        log.unlink()  # A process that the command left behind may still write to it.
        return Run(code, output, self.root / out_folder(args))

    def run(self, *args):
        return self.kernlane("run", *args)

    def tell(self, name):
        (self.root / "signals" / name).write_text("go")

    def told(self, name):
        path = self.root / "signals" / name
        return path.read_text() if path.exists() else None

    def wait_for(self, name):
        eventually(lambda: self.told(name) or all(process.poll() is not None for process in self.started))
        assert self.told(name), "the run ended first"
        return self.told(name)

    @property
    def log(self):
        return (self.told("log") or "").splitlines()

    def marked_lines(self, *markers):
        """The lines of the project's sources that end in a comment with one of `markers`."""
        sources = (path for path in self.root.rglob("*.*") if path.suffix in (".py", ".c", ".cpp", ".cu", ".cuh", ".h"))
        return {
            (str(path.relative_to(self.root)), number)
            for path in sources
            if ".kernlane" not in path.parts
            for number, line in enumerate(path.read_text().splitlines(), 1)
            if line.endswith(tuple(f"{sign} {marker}" for sign in ("#", "//") for marker in markers))
        }

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()


class InlineProject(Project):
    """A project whose commands are calls of `main` in the test's own process. It suits those that run no tests."""

    def __init__(self, root, capfd):
        super().__init__(root)
        self._capfd = capfd

    def kernlane(self, *args):
        with ExitStack() as restoring:
            restoring.enter_context(mock.patch.dict(os.environ, self.env, clear=True))
            restoring.enter_context(pytest.MonkeyPatch.context()).chdir(self.root)
            restoring.callback(gc.set_threshold, *gc.get_threshold())  # `run` tunes the collector for good.
            restoring.callback(gc.unfreeze)
            code = main(list(map(str, args)))
        return Run(code, "".join(self._capfd.readouterr()), self.root / out_folder(args))
