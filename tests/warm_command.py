"""Runs ``python -m kernlane`` in a fork of a Python that has already imported the command.

Imports are two thirds of a small run's time, and the suite has over a thousand runs. The fork is a process of its own,
and so is the runner, which is forked from it unless the run has a build, coverage, a stand-in or no pool.
`Project.start` starts both afresh.
"""

import gc
import importlib
import os
import pkgutil
import re
import runpy
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

# What the dynamic loader, Python and Kernlane's `sitecustomize` read as a process starts. A fork can't change these.
READ_AT_START = re.compile(r"LD_|PYTHON|LC_|LANG|COVERAGE_|KERNLANE_(COVERAGE|IMPORTS|STANDIN)")


def read_at_start(env):
    return {name: value for name, value in env.items() if READ_AT_START.match(name)}


class WarmCommands:
    """The tests' side. It keeps one server for each set of the variables that are read at start."""

    def __init__(self):
        self._servers = {}

    def run(self, args, cwd, env, log, patience):
        """Gives the exit code, as `subprocess` does."""
        key = frozenset(read_at_start(env).items())
        server, line = self._servers.pop(key, None) or _start_server(dict(key))
        with ExitStack() as on_failure:
            on_failure.callback(_stop_server, server, line)
            line.send((args, cwd, env, log))
            on_failure.callback(_kill, line.recv())
            if not line.poll(patience):
                raise subprocess.TimeoutExpired(["kernlane", *args], patience, log.read_bytes())
            code = line.recv()
            on_failure.pop_all()
        self._servers[key] = server, line
        return code

    def close(self):
        while self._servers:
            _stop_server(*self._servers.popitem()[1])


def _start_server(env):
    ours, theirs = Pipe()
    env = {"PYTHONHASHSEED": "1", **env}  # What a run with the default seed gives its runner.
    with theirs:
        command = [sys.executable, __file__, str(theirs.fileno())]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        return subprocess.Popen(command, env=env, pass_fds=[theirs.fileno()], start_new_session=True, **streams), ours


def _kill(fork):
    with suppress(ProcessLookupError):
        os.kill(fork, signal.SIGKILL)


def _stop_server(server, line):
    line.close()
    server.wait()


def _import_the_command():
    for name in ("kernlane._cli", "kernlane._commands"):
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)


def _fork_the_runner():
    """Has the command call the runner in place of executing it, for a plain run of the pool."""
    runner, processes = map(importlib.import_module, ("kernlane._runner.main", "kernlane._os.processes"))
    importlib.import_module("kernlane._runner.controller.main")
    for plugin in importlib.import_module("_pytest.config").default_plugins:
        importlib.import_module(f"_pytest.{plugin}")
    execute, boot = processes._execute, importlib.import_module("kernlane._boot")
    usual, thresholds = read_at_start(os.environ) | {"PYTHONPATH": boot.python_path(os.environ)}, gc.get_threshold()

    def is_plain(command, env):
        if command[:-1] != processes.python_command(runner.__name__) or sys.gettrace():
            return False
        plan, maps = runner.load_plan(command[-1]), Path("/proc/self/maps").read_text()
        return (
            read_at_start(env) == usual | {"KERNLANE_IMPORTS": env["KERNLANE_IMPORTS"]}
            and all(Path(folder).is_absolute() for folder in env["PYTHONPATH"].split(os.pathsep))
            and env.get("KERNLANE_BUILD_DIR") == os.environ.get("KERNLANE_BUILD_DIR")
            and plan.request.uses_the_pool
            and not (plan.request.compile_only or "libnvidia" in maps)
        )

    def call(command, env, output):
        if not is_plain(command, env):
            execute(command, env, output)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        _let_go_of_files()
        gc.set_threshold(*thresholds)
        os.environ.clear()
        os.environ.update(env)
        del sys.path[0]
        runpy.run_path(f"{boot.__path__[0]}/sitecustomize.py")
        runner.main(command[-1])

    processes._execute = call


def _let_go_of_files():
    """Those that `exec` would close. Their numbers stay taken, since the command's objects may yet close them."""
    files = list(importlib.import_module("kernlane._runner.template.inheritance").open_files())
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor, _ in files:
        if not os.get_inheritable(descriptor):
            os.dup2(nothing, descriptor, inheritable=False)


def _serve(line):
    """Returns only in a fork, with its request. The server answers with the fork's id, and then its exit code."""
    while True:
        try:
            request = line.recv()
        except EOFError:
            sys.exit()
        if not (fork := os.fork()):
            line.close()
            return request
        line.send(fork)
        code = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
        with suppress(BrokenPipeError):  # The test has given up on the command.
            line.send(code)


def _become_the_command(args, cwd, env, log):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.path.insert(0, str(cwd))
    sys.argv[1:] = args
    runpy.run_module("kernlane", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    del sys.path[0]
    _import_the_command()
    _fork_the_runner()
    gc.freeze()  # Or each fork would copy the pages of every object, as it looks for cycles.
    _become_the_command(*_serve(Connection(int(sys.argv[1]))))
