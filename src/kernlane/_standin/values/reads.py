"""Where a test's own code was whenever it was handed a made-up value."""

import functools
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType

from kernlane._util.installed import is_installed

Step = tuple[FrameType, int]
"""A frame, and the line that it was at."""

_LIBRARIES = (f"{sysconfig.get_path('stdlib')}/", f"{Path(__file__).parents[2]}/", "<")


@functools.cache
def is_own(file: str) -> bool:
    """As opposed to Python's, Kernlane's or an installed package's."""
    return not file.startswith(_LIBRARIES) and not is_installed(file) and not file.endswith("/pytest")


def own_steps(steps: Iterable[Step]) -> list[Step]:
    """Hypothesis gives its wrappers the test's file name, so the module's own counts too."""
    files = ((step, step[0].f_code.co_filename, step[0].f_globals.get("__file__") or "<") for step in steps)
    return [step for step, of_the_code, of_the_module in files if is_own(of_the_code) and is_own(str(of_the_module))]


def steps_to(frame: FrameType | None) -> list[Step]:
    """Of own code, outermost first."""
    return own_steps(traceback.walk_stack(frame))[::-1] if frame else []


@dataclass
class Calls:
    """A tree of call sites, so that one call of a helper is not taken for another."""

    below: dict[tuple[CodeType, int], "Calls"] = field(default_factory=dict)
    ends_here: bool = False

    def add_the_current(self) -> None:
        node = self
        for frame, line in steps_to(sys._getframe()):
            node = node.below.setdefault((frame.f_code, line), Calls())
        node.ends_here = True

    def lines_of(self, steps: Sequence[Step], *, but_for: CodeType | None = None) -> set[int]:
        """Those of the last step's function that led to one. Calls from its current line to `but_for` don't count."""
        *callers, (frame, current) = steps
        node = self
        for caller, line in callers:
            node = node.below.get((caller.f_code, line), Calls())
        return {
            line
            for (code, line), site in node.below.items()
            if code is frame.f_code
            and (line != current or site.ends_here or any(callee is not but_for for callee, _ in site.below))
        }
