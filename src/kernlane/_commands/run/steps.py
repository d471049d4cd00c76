"""``kernlane run``: select, build, test, merge coverage, report."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernlane._build.origins import check_imports, check_libraries, own_modules
from kernlane._caching.own_jits import own_caches
from kernlane._commands.build import Built, building
from kernlane._commands.command_log import command_log, log_outcome
from kernlane._commands.run.cache_step import keeping_compiles
from kernlane._commands.run.child_env import environment_for
from kernlane._commands.run.choosing_step import choose_by_changes, choose_from_earlier, with_the_earlier_run
from kernlane._commands.run.coverage_step import check_gates, report_coverage, summary_of
from kernlane._commands.run.ctest_step import CTestStep
from kernlane._commands.run.dependency_step import DependencyStep
from kernlane._commands.run.findings import annotated, notes_on, seconds_saved
from kernlane._commands.run.kernel_step import KernelStep
from kernlane._commands.run.origin import describe_origin, with_untracked_files
from kernlane._commands.run.sanitizer_sets import GO_ON_AFTER, SanitizerSets
from kernlane._commands.run.sanitizer_step import SanitizerStep, check_machine
from kernlane._commands.run.supervise import run_tests
from kernlane._commands.run.tuning_step import TuningStep
from kernlane._config.lanes import folder_name
from kernlane._config.settings import Project
from kernlane._coverage.gaps import Gaps
from kernlane._coverage.measurement import Measurement
from kernlane._coverage.patch import Patch, read_patch
from kernlane._coverage.scope import Scope, coverage_scope
from kernlane._devices.device import Device
from kernlane._devices.discovery import find_devices
from kernlane._devices.ledger import Ledger
from kernlane._impact.changes import Impact
from kernlane._model.errors import (
    Cancelled,
    ExitCode,
    GateError,
    KernlaneError,
    MissingError,
    TimeLimitReached,
    UsageError,
)
from kernlane._model.kernels import Kernel
from kernlane._model.request import SIZES, RunRequest, workload
from kernlane._model.results import Outcome, Results, Shard
from kernlane._model.sanitizers import of_the_host, slowdown
from kernlane._os.files import private_temporary_folder, scratch_folder
from kernlane._os.log import FILE_NAME, log
from kernlane._os.machine import as_expected
from kernlane._os.signals import Interruptions
from kernlane._plan import Plan
from kernlane._reports import folder, terminal
from kernlane._reports.secrets import without_secrets
from kernlane._reports.wording import describe_counts
from kernlane._sanitize.backtrace import prepare_backtraces
from kernlane._selection.ctest import split_paths
from kernlane._selection.examples import Examples, find_examples
from kernlane._selection.listed import Listed
from kernlane._selection.paths import select_paths
from kernlane._state import last_run
from kernlane._state.history import History, HistoryEntry
from kernlane._state.kernels_file import read_kernels
from kernlane._util.text import say


def run(project: Project, request: RunRequest) -> int:
    """Whatever goes wrong on the way, the reports are written, and say what did."""
    out = (request.out or project.state / "out" / folder_name("default", request.shard)).absolute()
    request, earlier = with_the_earlier_run(request, project)  # It may be in the folder that is cleared next.
    project.create_state(out)
    folder.prepare_folder(out)
    with command_log(out, "run", request), Interruptions(request.time_limit).watching() as interruptions:
        steps = _Run(project, request, out, interruptions)
        try:
            steps.run_each_set_of_sanitizers(earlier)
        except Exception as error:
            steps.fail((known := as_expected(error)) or KernlaneError(f"Kernlane itself failed with {error!r}"))
            if not known:
                raise
        finally:
            results = without_secrets(steps.final_results(), os.environ)
            log_outcome(results.exit_code, results.reason or describe_counts(results), results.notes)
            folder.write_reports(results, out)
            last_run.remember(project.state, out)
        terminal.print_summary(results, out)
        terminal.annotate_failures(results, project.root)
        terminal.annotate_missed_lines(results, project.root)
    return results.exit_code


class _Run:
    """Each step adds to `results`, so that a later step's failure loses nothing."""

    def __init__(self, project: Project, request: RunRequest, out: Path, interruptions: Interruptions) -> None:
        self.began, self._began_at = time.monotonic(), time.time()
        self._project = project
        self._whole_request = self._request = request
        self._size = str(request.size)
        self._out = out
        self._interruptions = interruptions
        self._origin = describe_origin(project.root, request)
        shard = Shard(*request.shard) if request.shard else None
        self.results = Results(ExitCode.OK, seed=request.seed, size=self._size, origin=self._origin, shard=shard)
        self._sets = SanitizerSets(request.sanitize)

    def run_each_set_of_sanitizers(self, earlier: Results | None) -> None:
        sets, blank = self._sets, self.results
        while True:
            if sets.has_several:
                say(f"running the tests under {', '.join(sets.current)}")
            self._request = replace(self._whole_request, sanitize=sets.current)
            self._run(earlier)
            if sets.is_at_the_last or self.results.exit_code not in GO_ON_AFTER:
                return
            sets.move_on(self.results)
            self.results = blank

    def _run(self, earlier: Results | None) -> None:
        project, request = self._project, self._request
        if project.state_elsewhere:
            say(f"the builds and the history are kept in {project.state}")
        paths, named = split_paths(project.root, request.paths)
        paths = select_paths(project, paths, request.dirs)
        ctest_step = CTestStep(project, named, paths)
        examples = self._find_examples()
        scope = self._measured_scope(examples)
        patch = read_patch(project.root, request.patch) if request.patch else None
        base = read_kernels(request.base_kernels) if request.base_kernels else None
        with self._interruptions.allowed():  # It may wait for the ledger.
            devices = self._find_devices()
        check_machine(self._whole_request.sanitize, devices)
        history = History(project.state, self._origin.model, workload(self._size, vars(self._whole_request)))
        past = history.read()
        chooser = self._choose(earlier, past)
        listed = chooser if isinstance(chooser, Listed) else None
        if listed and not paths and not named:
            paths = [f"./{os.path.relpath(file)}" for file in listed.files(project.root)]
        log.info("paths: %s", ", ".join(paths) or "pytest's own")
        log.info("the history has %d tests for %s", len(past), self._setting(self._size))
        with ExitStack() as holding:
            # The first tells `kernlane clean` of this run. The second is out of reach of a test's `git clean`.
            marker = holding.enter_context(scratch_folder(project.state / "runs"))
            scratch = holding.enter_context(scratch_folder(private_temporary_folder() / "runs"))
            with self._interruptions.allowed():
                built = self._build(holding)
                ctest = ctest_step.plan(built.stage, listed, paths, slowdown(request.sanitize))
            self._note(ctest_step.note)
            sanitizing = SanitizerStep(project, request.sanitize, scratch)
            plan = Plan(
                project,
                request,
                scratch,
                tuple(paths),
                devices,
                built.libraries,
                past,
                self._size,
                examples,
                chooser,
                request.isolate or "none",
                log=self._out / FILE_NAME,
                ctest=ctest,
                backtraces=prepare_backtraces(project.state / "build")
                if built.stage and not of_the_host(request.sanitize)
                else None,
                own_modules=None if request.no_build else tuple(own_modules(project)),
                tool=sanitizing.tool,
            )
            kernels, measurement = _instruments(plan, scope, built, base) if scope else (None, None)
            mapping = DependencyStep.for_run(plan, self._origin.commit)
            caches = holding.enter_context(keeping_compiles(project))
            if not measurement or project.settings.coverage.keep_jit_caches:
                caches |= holding.enter_context(own_caches(project, built.stage, os.environ))
            env = environment_for(plan, built) | caches | sanitizing.environment()
            env |= kernels.environment() if kernels else {}
            if measurement:
                env = measurement.environment(project.settings.coverage, env, for_a_map=bool(mapping))
            self._test(plan, built, env, measurement)
            if not scratch.exists():
                raise MissingError(f"{scratch} was deleted during the run. Set TMPDIR to a folder that is left alone.")
            self._note(sanitizing.note())
            if not marker.exists():
                self._recover_from_deletion(built)
            self._remember(history)
            if request.shard:
                self._add(origin=with_untracked_files(self._origin, project.root, self.results, self._began_at))
            if kernels and self._report_measurements(kernels, measurement, patch):
                if mapping and measurement:
                    self._note(mapping.save(plan, self._setting(self._size), measurement, self.results, self._out))
                self._hold_to_the_gates(kernels)

    def fail(self, error: KernlaneError) -> None:
        """A missed gate or a failed merge does not hide an earlier failure's exit code."""
        earlier = self.results.exit_code if error.exit_code in (ExitCode.GATE_MISSED, ExitCode.INTERNAL_ERROR) else 0
        reason = "\n".join(filter(None, [self.results.reason, str(error)]))
        failed_itself = self.results.failed_itself or not isinstance(error, Cancelled | TimeLimitReached)
        self._add(exit_code=earlier or error.exit_code, reason=reason, failed_itself=failed_itself)

    def final_results(self) -> Results:
        cancelled = self._interruptions.cancelled and self.results.exit_code == ExitCode.INTERRUPTED
        results = self._sets.total(self.results)
        return replace(results, seconds=round(time.monotonic() - self.began, 3), cancelled=cancelled)

    def _add(self, **fields: Any) -> None:
        self.results = replace(self.results, **fields)

    def _add_phase(self, name: str, start: float, end: float) -> None:
        self._add(phases=(*self.results.phases, (name, round(start, 3), round(end, 3))))

    def _note(self, *notes: str | None) -> None:
        self._add(notes=(*self.results.notes, *filter(None, notes)))

    # Selecting

    def _find_examples(self) -> Examples:
        examples = find_examples(self._project)
        if examples.errors:
            raise UsageError("\n".join(examples.errors))
        self._note(*examples.stale)
        return examples

    def _measured_scope(self, examples: Examples) -> Scope | None:
        if self._request.coverage:
            folder.check_room_for_coverage(self._out)
        elif not self._request.follows_kernels:
            return None
        return coverage_scope(self._project, self._request.coverage_sources, {*examples.scripts, *examples.tested})

    def _find_devices(self) -> tuple[Device, ...]:
        devices: tuple[Device, ...] = ()
        if targets := self._request.compile_only:
            say(f"compiling for {', '.join(map(str, targets))}, with no device")
        else:
            devices = find_devices(self._request.devices, self._project.settings.devices, Ledger(), os.environ)
            say(f"--devices {self._request.devices} gives {', '.join(map(str, devices)) or 'no device'}")
        self._origin = replace(self._origin, model=devices[0].model if devices else "stand-in" if targets else "none")
        self._add(devices=tuple(map(str, devices)), origin=self._origin)
        log.info("devices: %s", ", ".join(self.results.devices) or "none")
        return devices

    def _choose(self, earlier: Results | None, past: Mapping[str, HistoryEntry]) -> Listed | Impact | None:
        if earlier:
            return choose_from_earlier(earlier, self._request, self._note)
        if ref := self._request.changed:
            return choose_by_changes(ref, self._project, [*map(self._setting, (self._size, *SIZES))], past, self._note)
        return None

    def _setting(self, size: str) -> str:
        variant = [f"in the variant {self._origin.variant}"] if self._origin.variant else []
        return " ".join([self._origin.model, *map(str, self._request.compile_only), f"at {size} size", *variant])

    # Testing

    def _build(self, holding: ExitStack) -> Built:
        request, began = self._request, time.monotonic() - self.began
        flavour = building(
            self._project, coverage=request.coverage, sanitize=request.sanitize, rebuild=not request.no_build
        )
        if (built := holding.enter_context(flavour)).stage:
            self._add_phase("building", began, time.monotonic() - self.began)
        return built

    def _test(self, plan: Plan, built: Built, env: dict[str, str], measurement: Measurement | None) -> None:
        tuning = TuningStep(plan)
        env |= tuning.environment()
        began_collecting = time.monotonic() - self.began
        chore = measurement.absorb if measurement else lambda: False
        tested, account = run_tests(plan, env, self._interruptions, chore)
        if self._sets.is_at_the_last:
            self._interruptions.stop_clock()
        log.info("the tests ended: %d selected, and left out: %s", len(account.selected), account.left_out or "none")
        self._add(
            exit_code=tested.exit_code,
            tests=annotated(tuning.explained(tested.tests), account, plan, self.began),
            reason=tested.reason,
            failed_itself=tested.failed_itself,
            left_out=account.left_out,
            seconds_left_out=account.seconds_left_out,
            cases=account.cases,
            rootdir=account.rootdir,
            narrowed=plan.chooser is not None and plan.chooser.flag in account.left_out,
            compile_ahead=plan.compiles_ahead,
            native_modules=dict(sorted(account.native_modules)),
        )
        if starts := [span.start for test in self.results.tests for span in test.spans if span.kind != "waiting"]:
            self._add_phase("collecting", began_collecting, min(starts))
        if self.results.shard:
            self._add(shard=replace(self.results.shard, cut=" ".join(sorted(account.cuts)) or None))
        self._note(*dict.fromkeys(account.notes), *notes_on(plan, self.results))
        if built.stage:
            check_libraries(built.stage, account.native_modules)
        check_imports(self._project, built.stage, account.imported)

    def _recover_from_deletion(self, built: Built) -> None:
        self._project.create_state()
        deletion = f"{self._project.state} was deleted during the run"
        if built.stage:
            raise MissingError(f"{deletion}, and with it the build under test. Keep whatever cleans up away from it.")
        self._note(f"{deletion}, so the history starts again")

    def _remember(self, history: History) -> None:
        """A shard leaves that to the merge, or the next shard would be cut from another history."""
        if (self._size == "small" or self._request.max_cases) and not self._request.is_partial:
            full = History(self._project.state, self._origin.model, "full").seconds_by_function()
            self._add(seconds_saved=seconds_saved(self.results, full))
        if not self._request.shard and self._sets.is_at_the_last:
            results = self._sets.total(self.results)
            sampled = bool(self._request.max_cases) or self._request.is_partial
            history.record(results.tests, sampled=sampled, failed_itself=results.failed_itself)

    # Measuring

    def _report_measurements(self, kernels: KernelStep, measurement: Measurement | None, patch: Patch | None) -> bool:
        """Whether there was anything to report. A patch that no test covers is something."""
        request, root = self._request, self._project.root
        is_wanted_anyway = request.shard or ((patch or request.require_kernels) and not self.results.exit_code)
        if not is_wanted_anyway and all(
            test.outcome in (Outcome.SKIPPED, Outcome.NOT_RUN) for test in self.results.tests
        ):
            return False
        if self.results.exit_code == ExitCode.INTERRUPTED:
            self._note("an interrupted run has no coverage report" if measurement else None)
            return False
        with self._interruptions.allowed():
            if measurement and measurement.has_a_build:  # gcov can take seconds.
                say("merging the coverage")
            files, gaps = measurement.gather() if measurement else ({}, Gaps())
            self._add(kernels=kernels.report(files, gaps, self._out))
            if measurement:
                summary = summary_of(files, gaps, None if request.shard else patch, root)
                report_coverage(files, summary, root, self._out, request.is_partial)
                self._add(coverage=summary)
            else:
                self._note(*gaps.sentences())
        return True

    def _hold_to_the_gates(self, kernels: KernelStep) -> None:
        """The patch's applies to a narrowed run too, since ``--changed`` leaves in every test that could cover it."""
        if not self._sets.is_at_the_last:
            return
        request = self._request
        whole, of_the_patch = request.fail_under, request.fail_under_patch
        if whole is not None and (request.shard or self.results.narrowed):
            self._note("--fail-under is not applied to a part of the tests. For shards, `kernlane merge` applies it.")
            whole = None
        if request.patch and request.shard:
            self._note("--patch is not applied to a shard. `kernlane merge` applies it.")
        if request.require_kernels and (request.shard or self.results.narrowed):
            self._note(
                "--require-kernels is not applied to a part of the tests. For shards, `kernlane merge` applies it."
            )
        elif request.require_kernels:
            try:
                kernels.require()
            except GateError as error:  # The coverage's gates have their say too.
                self.fail(error)
        if self.results.coverage:
            check_gates(self.results.coverage, whole, of_the_patch)


def _instruments(
    plan: Plan, scope: Scope, built: Built, base: list[Kernel] | None
) -> tuple[KernelStep, Measurement | None]:
    staged = built.stage.sources if built.stage else {}
    scope, request = scope.with_installed(staged.values()), plan.request
    kernels = KernelStep(plan, scope, built, base)
    if not request.coverage:
        return kernels, None
    return kernels, Measurement(plan.scratch / "coverage", scope, staged, built.instrumented, branch=request.branch)
