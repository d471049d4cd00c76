"""A template's one job: fork a process under a keeper for each setup that the controller sends."""

import os
import signal
from collections.abc import Callable
from functools import partial
from socket import socket  # Bound now: a suite may replace it, to forbid the network.

from kernlane._os.processes import fork, keep
from kernlane._os.writers import freeze
from kernlane._plan import Plan
from kernlane._runner.protocol import orders
from kernlane._runner.protocol.channel import Channel
from kernlane._runner.protocol.link import Link
from kernlane._runner.template.under_a_tool import become_a_keeper_under

Begin = Callable[[Link, socket], None]
"""The life of a new process, given its link, and the line on which it may serve as a template in turn."""


def serve(plan: Plan, line: socket, begin: Begin) -> None:
    """Returns when the controller hangs up."""
    requests = Channel[None, orders.Setup](line)
    freeze()  # Or else each fork's collector would touch, and so copy, every page.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    def become_child(setup: orders.Setup, link: int, forks: int) -> None:
        signal.signal(signal.SIGCHLD, on_child or signal.SIG_DFL)
        begin(Link(plan, setup, link), socket(fileno=forks))

    def become_keeper(setup: orders.Setup, link: int, keeper: int, forks: int, *lease: int) -> None:
        requests.close()
        if plan.tool and isinstance(setup, orders.Worker):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            become_a_keeper_under(plan.tool, plan, setup, [link, keeper, *lease])
        keep(partial(become_child, setup, link, forks), socket(fileno=keeper), only_child=[link, forks])

    while setup := requests.receive():
        descriptors = requests.take_descriptors()  # A fourth is the lease, which the keeper and its child both hold.
        fork(partial(become_keeper, setup, *descriptors))
        for own in descriptors:
            os.close(own)
    signal.signal(signal.SIGCHLD, on_child or signal.SIG_DFL)
