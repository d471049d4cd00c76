"""A forked process's end of its line to the controller."""

import faulthandler
from collections.abc import Sequence
from socket import socket

from kernlane._devices.confinement import confine_to
from kernlane._devices.device import mask_of
from kernlane._plan import Plan
from kernlane._runner.protocol import orders
from kernlane._runner.protocol.channel import Channel
from kernlane._runner.protocol.messages import Message
from kernlane._sanitize.backtrace import write_stacks_to
from kernlane._util.unmocked import os


class Link:
    """Creating it also applies the setup's variables, and readies the process to show its stacks."""

    def __init__(self, plan: Plan, setup: orders.Setup, descriptor: int) -> None:
        self.plan = plan
        self._channel = Channel[Message, orders.ToWorker | orders.ToReporter](socket(fileno=descriptor))
        self._pid = os.getpid()
        self._stacks = os.open(orders.stacks_file(plan.scratch, setup.number), os.O_WRONLY | os.O_APPEND)
        self.become(setup)
        faulthandler.register(orders.DUMP_STACKS, self._stacks)
        self.catch_crashes()
        if plan.backtraces:
            write_stacks_to(self._stacks, plan.backtraces)

    def become(self, setup: orders.Setup) -> None:
        self.setup = setup
        if isinstance(setup, orders.Worker):
            confine_to(*mask_of(setup.pin))  # In place of its template's devices.
        os.environ.update(setup.env)

    def catch_crashes(self) -> None:
        """Call it again after pytest has pointed ``faulthandler`` at the terminal."""
        faulthandler.enable(self._stacks)

    def clear_stacks(self) -> None:
        """A fork that a test made may have crashed, and written there."""
        if os.fstat(self._stacks).st_size:
            os.ftruncate(self._stacks, 0)

    def is_ours(self) -> bool:
        """False in a process that the suite has forked, which must not speak for this one."""
        return os.getpid() == self._pid

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        if self.is_ours():
            self._channel.send(message, descriptors)

    def hold(self, message: Message) -> None:
        self._channel.hold(message)

    def receive(self) -> orders.ToWorker | orders.ToReporter | None:
        return self._channel.receive()

    def close(self) -> None:
        self._channel.close()
