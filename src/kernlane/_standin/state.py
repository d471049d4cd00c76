"""What the stand-in's parts share in one process."""

from dataclasses import dataclass, field

from kernlane._standin.gpu import Gpu
from kernlane._standin.tally import Fact, Tally
from kernlane._standin.values.code_of_tests import CodeOfTests
from kernlane._util.patches import Patches


@dataclass
class StandInState:
    """The stand-in is in place while `gpus`, innermost last, is not empty."""

    gpus: list[Gpu] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    patches: Patches = field(default_factory=Patches)
    precompiling: bool = False
    """Whether a real GPU of the same kind will run the tests next."""
    judged: bool = False
    """Whether a run will report what the tally holds. A plain pytest doesn't."""
    jits: set[str] = field(default_factory=set)
    """The modules whose adapters are attached."""
    code_of_tests: CodeOfTests | None = None
    """What has guards. Nothing has under a `target_scope`, which begins after the imports."""
    fixtures_with_reads: set[str] = field(default_factory=set)
    """Those that were handed a made-up value, which they may have handed on."""
    test_name: str = ""
    """Of the running test's own function, whose frame may lie under those of the project's decorators."""

    def touch(self) -> Gpu:
        self.tally.add(Fact.TOUCHED)
        return self.gpus[-1]
