"""Adds the rounds up to a finding for each benchmark. Pure: verdicts come in, and findings go out."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kernlane._commands.bench.comparison import RISK, Benchmark, Finding
from kernlane._commands.bench.interval import SpeedUp, speed_up
from kernlane._model.request import FEWEST_ROUNDS
from kernlane._model.results import Outcome, Verdict


@dataclass
class Card:
    """One revision's part. Its keys are the ids of tests, or of files and folders that gave no test."""

    listed: list[str] = field(default_factory=list)
    times: dict[str, dict[str, list[float]]] = field(default_factory=lambda: defaultdict(dict))
    out: dict[str, Verdict] = field(default_factory=dict)
    """What has failed or skipped, and is not run again."""

    def add(self, verdict: Verdict, times: Mapping[str, float]) -> None:
        known = self.times[verdict.id]
        if verdict.outcome not in (Outcome.PASSED, Outcome.XPASSED):
            self.out[verdict.id] = verdict
        elif known and known.keys() != times.keys():
            self.out[verdict.id] = Verdict(verdict.id, Outcome.ERROR, "it times other kernels from round to round")
        elif not times:
            self.out[verdict.id] = Verdict(verdict.id, Outcome.SKIPPED, "it timed nothing")
        elif min(times.values()) <= 0:
            self.out[verdict.id] = Verdict(verdict.id, Outcome.ERROR, "its clock measured no time at all")
        else:
            for name, seconds in times.items():
                known.setdefault(name, []).append(seconds)

    def runs(self, test: str) -> bool:
        return test in self.listed and test not in self.out

    def trouble_with(self, test: str) -> Verdict | None:
        """Its own, or that of the file or folder that should have had it."""
        holders = (name for name in self.out if test == name or test.startswith((f"{name}::", f"{name}/")))
        return next((self.out[name] for name in holders), None)


class Scores:
    def __init__(self, threshold: float) -> None:
        self.base, self.current = Card(), Card()
        self._slower = 1 / (1 + threshold / 100)
        self._refuted: set[str] = set()

    @property
    def tests(self) -> list[str]:
        return list(dict.fromkeys([*self.current.listed, *self.base.listed]))

    def unsettled(self) -> list[str]:
        """The tests that need another round. One is settled when the threshold is outside all its intervals."""
        comparable = (test for test in self.tests if self.base.runs(test) and self.current.runs(test))
        risk = self._risk()

        def is_open(test: str, name: str) -> bool:
            found = self._speed_up(test, name, risk)
            return not found or found.low <= self._slower <= found.high

        return [test for test in comparable if any(is_open(test, name) for name in self._shared(test))]

    def differing(self) -> dict[str, str]:
        """The test of each benchmark that is slower or faster so far."""
        risk, different = self._risk(), (Finding.SLOWER, Finding.FASTER)
        return {each.id: test for test in self.tests for each in self._judge(test, risk) if each.finding in different}

    def refute(self, differing: Mapping[str, str]) -> list[str]:
        """Those whose last round was within the threshold, under half the usual difference, and below every other."""
        refuted = []
        for name, test in differing.items():
            pairs = zip(self.base.times[test][name], self.current.times[test][name], strict=False)
            *earlier, last = (math.log(base / current) for base, current in pairs)
            sign = math.copysign(1, usual := statistics.median(earlier))
            bounds = (-math.log(self._slower), abs(usual) / 2, *(sign * ratio for ratio in earlier))
            if self.base.runs(test) and self.current.runs(test) and sign * last < min(bounds):
                refuted.append(name)
        self._refuted.update(refuted)
        return refuted

    def drop_untried(self) -> None:
        """After an interruption: forget each test that a side has yet to run, unless it has broken."""
        cards = (self.base, self.current)
        waiting = {test for card in cards for test in card.listed if card.runs(test) and not card.times[test]}
        broken = {test for test, verdict in self.current.out.items() if verdict.outcome.is_failure}
        for card in cards:
            card.listed = [test for test in card.listed if test not in waiting or test in broken]

    def findings(self) -> tuple[Benchmark, ...]:
        tests, risk = self.tests, self._risk()
        explained = set(map(self.current.trouble_with, tests))
        files = [name for name, verdict in self.current.out.items() if verdict not in explained]
        found = (benchmark for test in (*tests, *files) for benchmark in self._judge(test, risk))
        return tuple(sorted(found, key=lambda benchmark: benchmark.rank))

    def _judge(self, test: str, risk: float) -> Iterator[Benchmark]:
        before, now = self.base.trouble_with(test), self.current.trouble_with(test)
        base, current = self.base.times[test], self.current.times[test]
        for name in dict.fromkeys([*current, *base] or [test]):
            times = tuple(base.get(name, ())), tuple(current.get(name, ()))
            found = None if before or now else self._speed_up(test, name, risk)
            if now and now.outcome.is_failure:
                finding, message = Finding.BROKE, now.message
            elif now or name not in current:
                finding = Finding.VANISHED if times[0] and not before else Finding.SKIPPED
                message = now.message if now else "only the base has it"
            elif before:
                finding, message = Finding.NO_BASE if before.outcome.is_failure else Finding.NEW, before.message
            elif name in self._refuted:
                finding, message = Finding.TOO_NOISY, ""
            else:
                finding, message = self._weigh(found) if name in base else Finding.NEW, ""
            yield Benchmark(name, finding, *times, found, message)

    def _weigh(self, found: SpeedUp | None) -> Finding:
        if found and found.high < 1 and found.estimate < self._slower:
            return Finding.SLOWER
        if not found or found.low < self._slower:
            return Finding.TOO_NOISY
        return Finding.FASTER if found.low > 1 and found.estimate > 1 / self._slower else Finding.SAME

    def _speed_up(self, test: str, name: str, risk: float) -> SpeedUp | None:
        base, current = self.base.times[test].get(name, []), self.current.times[test].get(name, [])
        rounds = min(len(base), len(current))
        return speed_up(base[:rounds], current[:rounds], risk) if rounds >= FEWEST_ROUNDS else None

    def _shared(self, test: str) -> set[str]:
        return self.base.times[test].keys() & self.current.times[test].keys()

    def _risk(self) -> float:
        """Shared out, or a long table would always hold a false alarm."""
        return RISK / max(1, sum(len(self._shared(test)) for test in self.tests))
