"""Judges a test that met the stand-in. Its values were made up, so only its kernels count."""

import dataclasses
import os
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import pytest

from kernlane._plan import Plan, Role
from kernlane._plugin.selection.marker import declaration_of
from kernlane._standin.install import INSTALLATION
from kernlane._standin.obstacles import missing_gpu
from kernlane._standin.standin import BadLaunch
from kernlane._standin.tally import Fact, Tally, describe
from kernlane._standin.values.excuses import EndlessLoop, is_a_value_check, passed_through, steps_of
from kernlane._util.text import clip, gist, plural

_ATTRIBUTE = "kernlane_compiled"
_KERNELS = "kernlane_kernels"
_PROPERTY = ("kernlane_outcome", "compiled")
_NO_KERNEL = "it used the stand-in device, but reached no kernel"
_MADE_UP = "This ran on a stand-in GPU, where the outputs of kernels and all large tensors are zeros."
_AS_TEST_CODE = "Add {!r} to tool.kernlane.compile.test_code."
_AS_A_VALUE_CHECK = "List the function that compares in tool.kernlane.compile.value_checks, as {!r}."
_OUT_OF_SIGHT = "What follows needs real results. Give any later kernels a test of their own."
_LONGEST_DISCARD = 2000


@dataclass(frozen=True)
class Compiled:
    kernels: int
    stopped_early: bool
    carried_on: bool
    discarded: tuple[str, ...]
    message: str
    stopped_at: str
    remedy: str


def compiled_of(report: pytest.TestReport) -> Compiled | None:
    fields = getattr(report, _ATTRIBUTE, None)
    return Compiled(**fields) if fields else None


def kernels_of(report: pytest.TestReport) -> int:
    """For a test that has compiled some, and has its real outcome all the same."""
    return getattr(report, _KERNELS, 0)


class CompileJudge:
    def __init__(self, plan: Plan, role: Role) -> None:
        self._root = plan.project.root
        self._strict = plan.project.settings.compile.strict_autotune
        self._throughout = role.standin is not None
        """Whether the whole process has a stand-in. Elsewhere only `target_scope` brings one."""
        self._tally: Tally = INSTALLATION.state.tally
        self._of_fixtures: dict[str, set[str]] = {}

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File) and self._throughout:
            self._tally.restart()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        self._tally.restart()
        INSTALLATION.state.test_name = getattr(getattr(item, "function", None), "__name__", "")
        INSTALLATION.attach_imported()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
        """A shared fixture's kernels, and its made-up values, belong to every test that uses it."""
        __tracebackhide__ = True
        before, reads = self._tally[Fact.KERNEL], self._tally.read_count
        try:
            return (yield)
        finally:
            self._of_fixtures[fixturedef.argname] = {*self._tally[Fact.KERNEL]} - {*before}
            made_up = INSTALLATION.state.fixtures_with_reads
            if (
                self._tally.read_count > reads
                or self._tally[Fact.UNTRACKED]
                or made_up.intersection(fixturedef.argnames)
            ):
                made_up.add(fixturedef.argname)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._throughout or INSTALLATION.scoped:
            self._tally.hear_children()
            if call.when == "setup":
                self._credit_fixtures(item)
            error = call.excinfo.value if call.excinfo else None
            if error or call.when == "call":
                self._judge(item, report, error)
        return report

    def _credit_fixtures(self, item: pytest.Item) -> None:
        (made_up := INSTALLATION.state.fixtures_with_reads).discard("self")
        if made_up.intersection(names := getattr(item, "fixturenames", ())):
            made_up.add("self")  # A fixture may have put anything there.
        for name in names:
            for kernel in self._of_fixtures.get(name, ()):
                for fact, text in ((Fact.KERNEL, kernel), (Fact.LAUNCHED, ""), (Fact.TOUCHED, "")):
                    self._tally.add(fact, text)

    def _judge(self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> None:
        tally = self._tally
        if report.skipped and not hasattr(report, "wasxfail"):
            if tally[Fact.ERROR] and not tally[Fact.UNSUPPORTED]:  # Skipping is how kernels rot unseen.
                self._fail(item, report, self._unraised_problems(item), raised=False)
        elif obstacle := self._obstacle(error):
            _skip(item, report, obstacle)
        elif tally[Fact.TOUCHED]:
            self._judge_its_kernels(item, report, error)

    def _judge_its_kernels(self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> None:
        tally = self._tally
        if error and not self._is_value_check(error):
            is_of_a_jit = any(passed_through(error, jit) for jit in INSTALLATION.state.jits)
            discarded = tally[Fact.DISCARDED][::-1] if is_of_a_jit and not isinstance(error, BadLaunch) else ()
            self._fail(item, report, [*tally[Fact.ERROR], *discarded], raised=True)
            if tally.has_made_up_values:
                report.sections.append(("Kernlane", _MADE_UP))
        elif report.when != "teardown" and (problems := self._unraised_problems(item)):
            self._fail(item, report, problems, raised=False)
        elif not error and self._throughout and self._has_only_generated_code():
            setattr(report, _KERNELS, len(tally[Fact.KERNEL]))
        elif tally[Fact.KERNEL] or report.when == "teardown":
            self._pass(item, report, error)
        elif self._throughout:
            _skip(item, report, _NO_KERNEL)

    def _has_only_generated_code(self) -> bool:
        """Then nothing that it has checked was made up."""
        tally = self._tally
        is_unreal = tally[Fact.LAUNCHED] or tally[Fact.NOT_RUN] or tally[Fact.PASSED_OVER] or tally[Fact.DISCARDED]
        return bool(tally[Fact.KERNEL] or tally[Fact.SOURCE]) and not is_unreal

    def _obstacle(self, error: BaseException | None) -> str | None:
        """Why the test could not be compiled, through no fault of its own."""
        unhooked = [*INSTALLATION.unhooked.values()] if self._tally[Fact.TOUCHED] else []
        toolchains = [
            problem for jit, problem in INSTALLATION.problems().items() if error and passed_through(error, jit)
        ]
        is_stranded = error and INSTALLATION.state.gpus and not self._tally[Fact.ERROR]
        stranded = missing_gpu(error) if error and is_stranded else None
        return next(iter([*self._tally[Fact.UNSUPPORTED], *unhooked, *toolchains]), stranded)

    def _is_value_check(self, error: BaseException) -> bool:
        """One outside a `target_scope` is about real values."""
        is_on_the_standin = bool(INSTALLATION.state.gpus) or error is INSTALLATION.escaped
        return is_on_the_standin and is_a_value_check(error, INSTALLATION.state)

    def _unraised_problems(self, item: pytest.Item) -> list[str]:
        if declaration_of(item).allow_faults:
            return []
        discarded = self._tally[Fact.DISCARDED] if self._strict else ()
        return [*self._tally[Fact.ERROR], *self._tally[Fact.OVERSIZED], *discarded]

    def _fail(self, item: pytest.Item, report: pytest.TestReport, problems: list[str], *, raised: bool) -> None:
        if not problems or (raised and not report.failed):  # Its own failure says all, or it was expected.
            return
        gpus, requires = INSTALLATION.state.gpus, declaration_of(item).need.requires
        target = f" for {gpus[0].target}" if self._throughout and not INSTALLATION.scoped else ""
        parts = [f"It does not compile{target}: {gist(problems[0])}"]
        if requires and target:
            parts.append(
                f"It is marked requires='{requires}', which promises that it runs on {gpus[0].target}. "
                "If its kernels need another target, the marker is wrong: correct it."
            )
        if not raised and self._tally[Fact.ERROR]:
            parts.append(
                "Something caught the error. If that is meant, use pytest.raises or kernlane(allow_faults=True)."
            )
        elif not raised and not self._tally[Fact.OVERSIZED]:
            parts.append("The autotuner discarded this, and tool.kernlane.compile.strict_autotune forbids that.")
        if raised:
            parts.append(report.longreprtext)
        if not raised or not self._tally[Fact.ERROR]:
            parts += problems
        _conclude(report, "failed", "\n\n".join(parts))

    def _pass(self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> None:
        kernels, passed_over = len(self._tally[Fact.KERNEL]), self._tally[Fact.PASSED_OVER]
        discarded = tuple(clip(text, _LONGEST_DISCARD) for text in self._tally[Fact.DISCARDED])
        parts = [plural(kernels, "kernel")]
        if discarded:
            parts.append(f"the autotuner discarded {plural(len(discarded), 'configuration')}")
        stopped_at, remedy = self._stop(error)
        if stopped_at:
            parts.append(f"stopped early at {stopped_at}, on made-up data")
            parts += [clip(describe(error), 500)] if error else ()
        elif passed_over:
            parts.append(f"carried on past {clip(', '.join(passed_over), 200)}, on made-up data")
        carried_on = bool(passed_over and not stopped_at)
        compiled = Compiled(
            kernels, bool(stopped_at or passed_over), carried_on, discarded, "; ".join(parts), stopped_at, remedy
        )
        if report.when == "setup":  # A pass would have pytest call the test without its fixtures.
            _skip(item, report, compiled.message)
        else:
            _conclude(report, "passed", None)
        setattr(report, _ATTRIBUTE, dataclasses.asdict(compiled))
        if report.when != "teardown" and _PROPERTY not in item.user_properties:
            item.user_properties.append(_PROPERTY)

    def _stop(self, error: BaseException | None) -> tuple[str, str]:
        """Where the test, or a part of it, has ended before its time, and what would carry it on."""
        if not error:
            file, _, line = next(iter(self._tally[Fact.CUT_SHORT]), "").rpartition(":")
            return (f"{self._name_of(file)}:{line}", _AS_TEST_CODE.format(self._name_of(file))) if file else ("", "")
        if not (steps := steps_of(error)):
            return "an unknown line", _OUT_OF_SIGHT
        (frame, number), code = steps[-1], INSTALLATION.state.code_of_tests
        name, module = self._name_of(frame.f_code.co_filename), frame.f_globals.get("__name__", "")
        if isinstance(error, EndlessLoop) or not code or self._tally[Fact.GUESSED]:
            remedy = _OUT_OF_SIGHT
        elif isinstance(error, AssertionError) and not code.has(module, frame.f_code.co_filename):
            remedy = _AS_TEST_CODE.format(name)
        else:
            remedy = _AS_A_VALUE_CHECK.format(f"{module}:{frame.f_code.co_name}" if steps[1:] else "module:function")
        return f"{name}:{number}", remedy

    def _name_of(self, file: str) -> str:
        return os.path.realpath(file).removeprefix(f"{self._root.resolve()}/")

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, tuple[str, Any]] | None:
        if compiled_of(report) and report.when != "teardown" and not hasattr(report, "context"):  # A subtest's has one.
            return "compiled", "c", ("COMPILED", {"green": True})
        return None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, object, object]:
        """Some suites count their passes here, and fail a run that has none."""
        stats = terminalreporter.stats
        if "compiled" not in stats:
            return (yield)
        passed = stats.get("passed")
        stats["passed"] = [*(passed or ()), *stats["compiled"]]
        try:
            return (yield)
        finally:
            stats["passed"] = passed or []


def _skip(item: pytest.Item, report: pytest.TestReport, reason: str) -> None:
    _conclude(report, "skipped", (str(item.path), (item.location[1] or 0) + 1, f"Skipped: {reason}"))


def _conclude(report: pytest.TestReport, outcome: Any, longrepr: Any) -> None:
    """An ``xfail`` marker speaks of the values on a real device."""
    report.outcome, report.longrepr = outcome, longrepr
    vars(report).pop("wasxfail", None)
