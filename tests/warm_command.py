"""Runs ``python -m kernlane`` in a fork of a Python that has already imported the command.

The imports are a third of a small run's time, and the suite has about a thousand runs. The fork is a process of its
own, and everything that it starts, such as pytest, starts afresh, unless `FORK_THE_RUNNER` is in its environment.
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

# What the dynamic loader, Python and Kernlane's `sitecustomize` read as a process starts. A fork can't change these.
READ_AT_START = re.compile(r"LD_|PYTHON|LC_|LANG|COVERAGE_|KERNLANE_(COVERAGE|IMPORTS|STANDIN)|TESTS_")
FORK_THE_RUNNER = "TESTS_FORK_THE_RUNNER"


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
    """For a test of very many runs, which needs nothing of ``sitecustomize``: it halves their time."""
    runner, processes = map(importlib.import_module, ("kernlane._runner.main", "kernlane._os.processes"))
    for plugin in importlib.import_module("_pytest.config").default_plugins:
        importlib.import_module(f"_pytest.{plugin}")

    def call(command, env, _output):
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        os.environ.update(env)
        del sys.path[0]
        runner.main(command[-1])

    processes._execute = call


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
    if FORK_THE_RUNNER in os.environ:
        _fork_the_runner()
    gc.freeze()  # Or each fork would copy the pages of every object, as it looks for cycles.
    _become_the_command(*_serve(Connection(int(sys.argv[1]))))
