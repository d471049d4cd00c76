"""Finds out, for a few failures, whether running in parallel was the reason. It never changes an outcome. Pure."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from kernlane._model.ctest import is_ctest
from kernlane._model.results import ALONE, IN_ORDER, Key, Outcome, Recheck, Verdict, function_of
from kernlane._runner.scheduler.backlog import Job

_SECONDS_ALONE = 60.0
# Running a file up to a failure costs more, and seldom explains it.
_SECONDS_IN_ORDER = 10.0
_SHARE_IN_ORDER = 0.1


@dataclass(frozen=True)
class Company:
    """What a test's first failure had around it."""

    beside: bool
    """Whether other tests ran at the same time."""
    its_workers: Sequence[Key]
    """The tests that its worker runs. The list goes on growing, since a copy for each failure would be quadratic."""
    position: int

    @property
    def after(self) -> Sequence[Key]:
        return self.its_workers[: self.position]

    @property
    def remedy(self) -> str:
        """A fresh process parts it from the tests before it, and one worker gives it plain pytest's."""
        return "--workers 1" if self.beside else "--isolate test" if self.position else ""


@dataclass(frozen=True)
class _Failure:
    job: Job
    verdict: Verdict
    company: Company


class Rechecks:
    def __init__(self, most: int) -> None:
        self._most = most
        self._company: dict[Key, Company] = {}
        self._failures: list[_Failure] = []
        self._files: dict[tuple[object, ...], list[Job]] = defaultdict(list)
        self._verdicts: dict[Key, Verdict] = {}
        self._due: deque[tuple[str, _Failure]] | None = None
        self._running: tuple[str, _Failure] | None = None
        self._allowances = {ALONE: _SECONDS_ALONE, IN_ORDER: _SECONDS_IN_ORDER}

    def know(self, jobs: Sequence[Job]) -> None:
        """All tests, in pytest's order."""
        for job in jobs:
            self._files[_kind_of(job)].append(job)

    def failed(self, job: Job, company: Company) -> None:
        self._company.setdefault(job.key, company)

    def concluded(self, job: Job, verdict: Verdict) -> Verdict:
        """`verdict`, with what its retries have shown, since those run alone too."""
        self._verdicts[job.key] = verdict
        if not self._most or not (company := self._company.pop(job.key, None)):
            return verdict
        if verdict.flaky and company.remedy and not job.ordered:  # Or else it may have passed for lack of its order.
            return structs.replace(verdict, fails_only_in_parallel=True, remedy=company.remedy)
        if verdict.outcome.is_failure and not job.need.target:
            self._failures.append(_Failure(job, verdict, company))
        return verdict

    def next(self, elapsed: float) -> list[Job]:
        """The jobs of the next recheck, for one fresh worker. `elapsed` is how long the run has taken."""
        if self._due is None:
            self._allowances[IN_ORDER] = max(_SECONDS_IN_ORDER, _SHARE_IN_ORDER * elapsed)
            self._due = deque((ALONE, each) for each in self._chosen())
        while self._due:
            how, failure = self._running = self._due.popleft()
            jobs = self._jobs_for(how, failure)
            if jobs and (cost := sum(self._verdicts[job.key].seconds for job in jobs)) <= self._allowances[how]:
                self._allowances[how] -= cost
                return jobs
            if how == ALONE:
                self._due.append((IN_ORDER, failure))
        self._running = None
        return []

    def heard(self, job: Job, verdict: Verdict) -> Verdict | None:
        """The failure's verdict as it now stands, if `job` is the one that is being rechecked."""
        if not self._running or self._due is None or self._running[1].job.key != job.key:
            return None
        how, failure = self._running
        rechecks = (*failure.verdict.rechecks, Recheck(how, verdict.outcome, verdict.headline))
        amended = structs.replace(failure.verdict, rechecks=rechecks)
        if verdict.outcome.is_success:
            remedy = failure.company.remedy if how == ALONE else "--isolate file"
            return structs.replace(amended, fails_only_in_parallel=True, remedy=remedy)
        if how == ALONE and verdict.outcome is not Outcome.TIMEOUT:
            self._due.append((IN_ORDER, replace(failure, verdict=amended)))
        return amended

    def _chosen(self) -> list[_Failure]:
        """The quickest, and a case of each function before a second of any."""
        seen: Counter[str] = Counter()
        turns: dict[Key, tuple[int, int]] = {}
        for failure in sorted(self._failures, key=lambda each: each.verdict.seconds):
            seen[failure.verdict.function] += 1
            turns[failure.job.key] = seen[failure.verdict.function], len(turns)
        return sorted(self._failures, key=lambda each: turns[each.job.key])[: self._most]

    def _jobs_for(self, how: str, failure: _Failure) -> list[Job]:
        """None where the test has run that way already."""
        job, company = failure.job, failure.company
        file = self._files[_kind_of(job)]
        earlier = [each for each in file[: [each.key for each in file].index(job.key)] if each.key in self._verdicts]
        if how == IN_ORDER and is_ctest(job.id):  # Those before it were other processes.
            return []
        if how == IN_ORDER:  # One case of each function that has passed stands for them all.
            passed = {function_of(each.id): each for each in earlier if self._verdicts[each.key].outcome.is_success}
            passed.pop(function_of(job.id), None)
            is_new = passed.keys() - {function_of(key.id) for key in company.after}
            return [*passed.values(), job] if is_new else []
        needed = [each for each in earlier if job.ordered and each.group == job.group]
        had_company = company.beside or set(company.after) - {each.key for each in needed}
        return [*needed, job] if had_company and not failure.verdict.attempts else []


def _kind_of(job: Job) -> tuple[object, ...]:
    """Only tests that one worker can serve can run in order."""
    return job.file, job.need.capability, job.need.requires, job.need.target
