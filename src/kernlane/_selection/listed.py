"""Selects the tests that an earlier run's results name."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kernlane._model.results import Outcome, Results, Verdict, file_of


@dataclass(frozen=True)
class Listed:
    """An id may be that of a file or a folder that could not be collected."""

    flag: str
    ids: frozenset[str]
    reason: str
    rootdir: str
    cases: Mapping[str, str]
    failed: frozenset[str] = frozenset()
    """Those that must now succeed, since a skip would show nothing."""

    @classmethod
    def unsuccessful(cls, results: Results) -> "Listed":
        tests = [test for test in results.tests if test.outcome.is_failure or test.outcome is Outcome.NOT_RUN]
        ids = frozenset(name for test in tests for name in (*test.tests_at_fault, *test.runs_with))
        failed = frozenset(test.id for test in tests if test.outcome.is_failure)
        return cls("--rerun-failed", ids, "it did not succeed last time", results.rootdir, results.cases, failed)

    @classmethod
    def all(cls, results: Results) -> "Listed":
        ids = frozenset(test.id for test in results.tests if not test.is_a_teardown)
        return cls("--tests-of", ids, "the results list it", results.rootdir, results.cases)

    def why(self, test: str, _file: str) -> str | None:
        return None if self.ids.isdisjoint(_with_holders(test)) else self.reason

    def absent_from(self, tests: Iterable[Verdict]) -> list[str]:
        return sorted(self.ids.difference(*(_with_holders(test.id) for test in tests)))

    def skipped_in(self, tests: Iterable[Verdict]) -> list[str]:
        """Those that had failed. With several targets, a test may well skip for some."""
        ran = {test.id for test in tests if test.outcome is not Outcome.SKIPPED}
        return sorted(self.failed.intersection(test.id for test in tests) - ran)

    def files(self, root: Path) -> list[Path]:
        """Those that still exist. The results may come from anywhere, so none outside the project is given."""
        names = (Path(self.rootdir, file_of(test)) for test in self.ids)
        paths = {os.path.normpath(root / name) for name in names if "\0" not in str(name)}
        return sorted(Path(path) for path in paths if Path(path).is_relative_to(root) and os.access(path, os.F_OK))


def _with_holders(test: str) -> list[str]:
    """The id, and those of its classes, its file and its folders."""
    file, _, rest = test.partition("::")
    names = rest.partition("[")[0].split("::")
    return [
        test,
        *("::".join([file, *names[:depth]]) for depth in range(len(names))),
        *map(str, PurePosixPath(file).parents),
    ]
