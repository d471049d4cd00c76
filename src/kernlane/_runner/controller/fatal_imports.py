"""Which imports are to be stepped round, since they kill or hang the process that makes them."""

from kernlane._runner.protocol.crash import CrashReport


class FatalImports:
    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self._suspects: set[str] = set()

    def died_at(self, node: str, report: CrashReport) -> None:
        """A crash is blamed on an import only when it happens there twice, since the process may have been killed."""
        if report.overdue or node in self._suspects:
            self.problems[node] = report.explain("The import" if report.overdue else "Importing this, the process")
        self._suspects.add(node)
