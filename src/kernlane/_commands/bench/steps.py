"""``kernlane bench``: build both revisions, time them in turns under one lease, and judge the difference."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernlane._build.origins import check_libraries
from kernlane._commands.bench import reports, revision
from kernlane._commands.bench.comparison import Comparison, Finding
from kernlane._commands.bench.contender import Contender
from kernlane._commands.bench.rounds import Rounds
from kernlane._commands.bench.scores import Card, Scores
from kernlane._commands.bench.sides import Side
from kernlane._commands.build import Built, building
from kernlane._commands.command_log import command_log, log_outcome
from kernlane._commands.run.child_env import environment_for
from kernlane._config.settings import Project, project_at
from kernlane._devices.device import Need, Pin, why_never
from kernlane._devices.discovery import find_devices
from kernlane._devices.leasing import holding
from kernlane._devices.ledger import Ledger
from kernlane._devices.meter import Meter
from kernlane._impact.dependencies import Snapshot
from kernlane._model.errors import (
    Cancelled,
    ExitCode,
    GateError,
    KernlaneError,
    MissingError,
    NothingRan,
    TimeLimitReached,
)
from kernlane._model.request import BenchRequest, RunRequest
from kernlane._model.units import format_bytes
from kernlane._os import git, host
from kernlane._os.files import locked, scratch_folder
from kernlane._os.log import FILE_NAME, log
from kernlane._os.signals import Interruptions
from kernlane._plan import Plan
from kernlane._reports.folder import prepare_folder
from kernlane._reports.secrets import without_secrets
from kernlane._selection.paths import select_paths
from kernlane._state.journal import read_journal
from kernlane._util.text import plural, say


def bench(project: Project, request: BenchRequest) -> int:
    """Whatever goes wrong on the way, the reports are written, and say what did."""
    out, began = (request.out or project.state / "out" / "bench").absolute(), time.monotonic()
    project.create_state()
    prepare_folder(out, reports.FILES, coverage=False)
    steps = _Bench(project, request, out)
    with command_log(out, "bench", request), Interruptions(request.time_limit).watching() as interruptions:
        try:
            with ExitStack() as held, interruptions.allowed():
                steps.run(held)
        except KernlaneError as error:
            steps.add(exit_code=error.exit_code, reason=str(error))
        steps.add(seconds=round(time.monotonic() - began, 3))
        comparison = without_secrets(steps.comparison, os.environ)
        log_outcome(comparison.exit_code, comparison.reason or comparison.headline, comparison.notes)
        reports.write_reports(comparison, out)
        reports.print_summary(comparison, out)
    return comparison.exit_code


class _Bench:
    def __init__(self, project: Project, request: BenchRequest, out: Path) -> None:
        self._out = out
        self._project = project
        self._request = request
        self._home = project.state / "bench"
        self._scores = Scores(request.threshold)
        self._entered: list[tuple[Built, Contender]] = []
        self.comparison = Comparison(ExitCode.OK, request.threshold, size=request.size)

    def add(self, *notes: str, **fields: Any) -> None:
        self.comparison = replace(
            self.comparison, notes=tuple(dict.fromkeys([*self.comparison.notes, *notes])), **fields
        )

    def run(self, held: ExitStack) -> None:
        project, request = self._project, self._request
        paths = select_paths(project, request.paths, request.dirs)
        commit = revision.resolve(project.root, request.base)
        devices = self._find_devices()
        self._home.mkdir(exist_ok=True)
        held.enter_context(locked(self._home, waiting="waiting for another comparison in this checkout"))
        base, current = self._sides(commit)
        for side, card in ((base, self._scores.base), (current, self._scores.current)):
            if (own_paths := side.paths(paths)) or not paths:
                self._enter(side, own_paths, devices, card, held)
        try:
            self._time(devices, paths, held)
        except (Cancelled, TimeLimitReached):
            self._scores.drop_untried()
            self._conclude()
            raise
        self._conclude()
        _hold_to_the_gate(self.comparison)

    def _find_devices(self) -> Pin:
        devices = find_devices(self._request.devices, self._project.settings.devices, Ledger(), os.environ)
        if reason := why_never(Need(count=self._request.count, exclusive=True), devices):
            raise MissingError(f"a comparison {reason}")
        log.info("devices: %s", ", ".join(map(str, devices)) or "none")
        return devices

    def _sides(self, commit: str) -> tuple[Side, Side]:
        root = self._project.root
        snapshot = Snapshot.take(root, str(git.head(root)))
        self.add(base=commit, current=snapshot.commit, dirty=bool(snapshot.edits))
        top = git.top_of(root)
        tree, copy = revision.export(top, root, commit, self._home)
        base = Side("base", project_at(copy), tree, top, commit)
        return base, Side("current", self._project, top, top, repr(snapshot))

    def _enter(self, side: Side, paths: Sequence[str], devices: Pin, card: Card, held: ExitStack) -> None:
        asked, root = self._request, side.project.root
        say(f"preparing the {side.name} revision")
        log.info("the %s revision is in %s, with the paths: %s", side.name, root, ", ".join(paths) or "pytest's own")
        side.project.create_state()
        try:
            built = held.enter_context(building(side.project, coverage=False))
        except KernlaneError as error:
            raise type(error)(f"in the {side.name} revision: {error}") from error
        pytest_args = (f"--rootdir={root}", *map(side.own_argument, asked.pytest_args))
        plan = Plan(
            side.project,
            RunRequest(timeout=asked.timeout, manual="include", pytest_args=pytest_args),
            held.enter_context(scratch_folder(self._project.state / "runs")),
            tuple(paths),
            devices,
            built.libraries,
            size=asked.size,
            side=side.name,
            log=self._out / FILE_NAME,
        )
        caches = side.claim_caches(self._home / "caches")
        env = side.environment(environment_for(plan, built), caches)
        env |= host.thread_environment(host.cpu_count(), 1, env)
        contender = held.enter_context(closing(Contender(side, plan, env, caches, card)))
        self._entered.append((built, contender))

    def _time(self, devices: Pin, paths: Sequence[str], held: ExitStack) -> None:
        contenders = [contender for _, contender in self._entered]
        for contender in contenders:
            contender.await_imports()
        need = Need(count=self._request.count if devices else 0, exclusive=True)
        lease, pin = held.enter_context(holding(Ledger(), devices, need, "kernlane bench"))
        say(f"timing on {', '.join(map(str, pin)) or 'no device'}")
        foreign = (format_bytes(claim.memory) for claim in Meter(pin).unclaimed((), waiting=False))
        self.add(*(f"processes with no lease held {size} of a GPU, and may disturb the times" for size in foreign))
        self.add(devices=tuple(map(str, pin)))
        for contender in contenders:
            contender.seat(lease, pin)
            held.callback(contender.kill)  # Before the lease is let go.
        rounds = Rounds(self._scores, contenders, alone=any(device.one_process for device in pin))
        try:
            rounds.play(self._request.max_rounds, lambda test: _is_named(self._project.root, test, paths))
        finally:
            self.add(*rounds.notes)

    def _conclude(self) -> None:
        """There are findings only if each side ran its own code."""
        for built, contender in self._entered:
            account = read_journal(contender.plan.journal)
            self.add(*account.notes)
            contender.side.check_origins(contender.loaded)
            if built.stage:
                check_libraries(built.stage, account.native_modules)
        self.add(benchmarks=self._scores.findings())
        for each in self.comparison.benchmarks:
            log.info("%s: %s, after %d rounds", each.id, each.finding.value, len(each.current))


def _is_named(root: Path, test: str, arguments: Sequence[str]) -> bool:
    """False for a test of a file from which the arguments pick others by their ids."""
    file, _, name = test.partition("::")
    parts = (argument.partition("::") for argument in arguments)
    picked = [pick for path, _, pick in parts if (root / file).is_relative_to(Path(path).resolve())]
    return not picked or any(pick in ("", name) or name.startswith((f"{pick}[", f"{pick}::")) for pick in picked)


def _hold_to_the_gate(comparison: Comparison) -> None:
    findings = {benchmark.finding for benchmark in comparison.benchmarks}
    if missed := sum(benchmark.finding.misses_the_gate for benchmark in comparison.benchmarks):
        raise GateError(f"{plural(missed, 'benchmark')} missed the speed gate")
    if not findings:
        raise NothingRan("no benchmark was found. A benchmark is a test with the fixture `time_kernel` or `benchmark`.")
    if findings == {Finding.SKIPPED}:
        raise NothingRan("every benchmark was skipped")
    if Finding.NO_BASE in findings and not any(benchmark.speed_up for benchmark in comparison.benchmarks):
        raise NothingRan("no benchmark ran in the base revision, so none could be compared")
