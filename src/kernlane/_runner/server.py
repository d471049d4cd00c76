"""The fork server: a template that has imported only pytest. Every other process of the pool descends from one."""

import os
import signal
import socket

from kernlane._coverage import recording
from kernlane._os.log import log_to
from kernlane._os.processes import leave
from kernlane._plan import Plan, load_plan
from kernlane._reports.secrets import masker
from kernlane._runner.protocol import orders
from kernlane._runner.protocol.link import Link
from kernlane._runner.reporter import plugin as reporter
from kernlane._runner.template import collector, preloader
from kernlane._runner.template.forking import serve
from kernlane._runner.worker import main as worker


def main(plan_file: str, descriptor: str) -> None:
    line = socket.socket(fileno=int(descriptor))
    line.set_inheritable(False)
    log_to((plan := load_plan(plan_file)).log, "runner", masker(os.environ))
    serve_fresh(plan, line)
    leave(0)


def serve_fresh(plan: Plan, line: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    if reads := recording.reads():  # Its forks import libraries and plugins before Kernlane's own plugin starts.
        reads.become_pytest()
    serve(plan, line, _begin)


def _begin(link: Link, forks: socket.socket) -> None:
    match link.setup:
        case orders.Reporter():
            reporter.report(link, forks)
        case orders.Collector():
            collector.collect_and_serve(link, forks)
        case orders.Preloader():
            preloader.preload_and_serve(link, link.setup, forks)
        case _:
            forks.close()
            worker.collect_and_work(link)
