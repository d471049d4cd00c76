"""The order in which the two revisions run."""

from collections.abc import Callable, Sequence

from kernlane._commands.bench.contender import Contender
from kernlane._commands.bench.scores import Scores
from kernlane._commands.bench.worker_plugin import FIXTURES
from kernlane._model.results import file_of
from kernlane._util.text import plural, say


class Rounds:
    """Each round has fresh processes, since where a process's memory lies can shift all its times.

    The revisions take turns at each benchmark, and at going first. With `alone`, for a device that serves one process,
    they take turns at the whole list.
    """

    def __init__(self, scores: Scores, contenders: Sequence[Contender], *, alone: bool) -> None:
        self._scores = scores
        self._contenders = contenders
        self._alone = alone
        self.notes: list[str] = []

    def play(self, most: int, wanted: Callable[[str], bool]) -> None:
        """`wanted` narrows what the workers list."""
        for contender, listed in zip(self._contenders, self._collect(), strict=True):
            contender.card.listed = list(filter(wanted, listed))
            self._note_files(contender)
        tests = self._scores.tests
        for number in range(1, most + 1):
            if not tests:
                break
            say(f"round {number}: {plural(len(tests), 'benchmark')}")
            if number > 1 and not self._alone:
                self._collect()
            self._round(self._contenders[:: 1 if number % 2 else -1], tests)
            tests = self._scores.unsettled()
        for order in (self._contenders[::-1], self._contenders):
            self._check_afresh(order)
        for contender in self._contenders:
            contender.stop()

    def _check_afresh(self, order: Sequence[Contender]) -> None:
        """An autotuner may have stored another choice for each side, which no number of rounds evens out."""
        if not (differing := self._scores.differing()) or not any(contender.has_kernels() for contender in order):
            return
        tests = list(dict.fromkeys(differing.values()))
        say(f"with empty JIT caches: {plural(len(tests), 'benchmark')}")
        for contender in order:
            contender.forget_kernels()
        if not self._alone:
            self._collect()
        self._round(order, tests)
        for name in self._scores.refute(differing):
            self.notes.append(f"the difference in {name} went away once its kernels were compiled and tuned afresh")

    def _collect(self) -> list[Sequence[str]]:
        """Nothing is timed until both have finished."""
        for contender in () if self._alone else self._contenders:
            contender.start()
        for contender in self._contenders:
            contender.await_exits()
        return [self._give_the_turn(contender).collect() for contender in self._contenders]

    def _round(self, order: Sequence[Contender], tests: Sequence[str]) -> None:
        turns = [(contender, test) for test in tests for contender in order]
        for contender, test in sorted(turns, key=lambda turn: order.index(turn[0])) if self._alone else turns:
            if contender.card.runs(test):
                self._give_the_turn(contender).time(test)
        for contender in order:
            (contender.stop if self._alone else contender.dismiss)()

    def _give_the_turn(self, contender: Contender) -> Contender:
        for other in self._contenders:
            if self._alone and other is not contender:
                other.stop()
        return contender

    def _note_files(self, contender: Contender) -> None:
        """A file that gave no test counts against the gate only if it may hold a benchmark."""
        for verdict in contender.verdicts:
            path = contender.plan.project.root / file_of(verdict.id)
            files = path.rglob("*.py") if path.is_dir() else [path]
            had_one = any(test.startswith(verdict.id) for test in self._scores.tests)
            if had_one or any(name.encode() in file.read_bytes() for file in files for name in FIXTURES):
                contender.card.out[verdict.id] = verdict
            elif verdict.outcome.is_failure:
                self.notes.append(f"{verdict.id} of the {contender.plan.side} revision: {verdict.headline}")
