"""A template for workers that collect for themselves. It has imported heavy libraries, and no conftest."""

import socket
import sys

from kernlane._coverage import recording
from kernlane._devices.backends import backend_of
from kernlane._jits.constants import SlowConstants
from kernlane._jits.libraries import JITS
from kernlane._model.errors import UsageError
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.link import Link
from kernlane._runner.template.collection import ImportProgress
from kernlane._runner.template.forking import serve
from kernlane._runner.template.inheritance import Inheritance
from kernlane._runner.template.preload import preload
from kernlane._runner.worker.main import collect_and_work
from kernlane._util.garbage import few_full_collections


def preload_and_serve(link: Link, setup: orders.Preloader, forks: socket.socket) -> None:
    sys.path[:] = setup.path or sys.path
    with recording.saved("the preloaded modules"), few_full_collections():
        outcome = _import_all(link, setup)
    link.send(outcome)

    def begin(own: Link, unused: socket.socket) -> None:
        link.close()
        unused.close()
        collect_and_work(own, setup.preload)

    if isinstance(outcome, messages.Ready):
        serve(link.plan, forks, begin)


def _import_all(link: Link, setup: orders.Preloader) -> messages.Message:
    constants = SlowConstants(jit for jit in JITS if jit.name in setup.preload)
    recording.excuse(constants.pid)
    inheritance, progress = Inheritance(map(backend_of, link.plan.devices)), ImportProgress(link)
    for name in setup.preload:
        progress.begin(name)
        try:
            problem = preload(name)
        except UsageError as error:
            return messages.Stopping(error.exit_code, str(error))
        if problem := problem or inheritance.why_unforkable("importing it"):
            return messages.Unforkable(problem)
    constants.install()
    progress.end()
    return messages.Ready()
