"""What a process that died, or had to be killed, left to explain it."""

from dataclasses import dataclass

from kernlane._model.results import Outcome
from kernlane._os.processes import describe_exit
from kernlane._sanitize.reports import report_in
from kernlane._util.text import clip

OUT_OF_TIME = "was still running when the time limit ran out"


@dataclass(frozen=True)
class CrashReport:
    status: int
    """The exit code, negative for a signal."""
    oom_killed: bool = False
    """Whether the kernel killed any process for want of memory while this one lived."""
    stack: str = ""
    stdout: str = ""
    stderr: str = ""
    overdue: str = ""
    """If the controller ended the process, the words for why."""

    @property
    def cause(self) -> str:
        """To follow the process's name in a sentence."""
        return self.overdue or describe_exit(self.status, out_of_memory=self.oom_killed)

    @property
    def outcome(self) -> Outcome:
        return Outcome.TIMEOUT if self.overdue else Outcome.CRASHED

    def explain(self, subject: str) -> str:
        """The last lines of output are included, since an abort or an exit prints its reason there."""
        if not self.overdue and (report := report_in(self.stderr)):
            return f"{report}\n\n{self.stack.strip()}".rstrip()
        tail = clip("\n".join(f"{self.stdout.rstrip()}\n{self.stderr.rstrip()}".strip().splitlines()[-10:]), 2000)
        parts = [f"{subject} {self.cause}", self.stack.strip(), f"Its last output:\n{tail}" if tail else ""]
        return "\n\n".join(filter(None, parts))

    def explain_for_a_test(self) -> str:
        return self.explain("The test" if self.overdue else "The worker")
