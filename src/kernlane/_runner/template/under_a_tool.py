"""Starts a worker afresh under compute-sanitizer, which can't attach to a running process.

Each worker has a tool and a log of its own, so a report belongs to the test that it is running. The keeper is
under the tool too, since the tool would neither pass signals on nor say how its child ended.
"""

import os
import pickle
from pathlib import Path
from socket import socket
from typing import NoReturn

from kernlane._os.log import log_to
from kernlane._os.processes import keep, leave, python_command
from kernlane._plan import Plan, load_plan
from kernlane._reports.secrets import masker
from kernlane._runner.protocol import orders
from kernlane._runner.protocol.link import Link
from kernlane._runner.worker.main import collect_and_work
from kernlane._sanitize.tool import LOG, Tool


def become_a_keeper_under(tool: Tool, plan: Plan, setup: orders.Worker, descriptors: list[int]) -> NoReturn:
    """The first two descriptors are the worker's link and the keeper's line."""
    (file := plan.scratch / f"{setup.number}.setup").write_bytes(pickle.dumps(setup))
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    keeper = python_command(__name__, str(plan.file), str(file), *map(str, descriptors))
    os.execv(tool.program, [*tool.command(tool.log_of(setup.number)), *keeper])


def main(plan_file: str, setup_file: str, *numbers: str) -> None:
    link, line, *_ = descriptors = list(map(int, numbers))
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    log_to((plan := load_plan(plan_file)).log, "runner", masker(os.environ))
    setup = pickle.loads(Path(setup_file).read_bytes())
    assert plan.tool
    os.environ[LOG] = str(plan.tool.log_of(setup.number))
    keep(lambda: collect_and_work(Link(plan, setup, link)), socket(fileno=line), only_child=[link])
    leave(0)
