"""CUDA targets, such as ``sm_90a``, and which GPUs can run their code."""

import re
from dataclasses import dataclass

_SPELLING = re.compile(r"(?:sm_?([1-9][0-9]?)|([1-9][0-9]?)\.)([0-9])([af]?)")
_FIRST_MAJOR = {"": 0, "a": 9, "f": 10}


@dataclass(frozen=True)
class Target:
    major: int
    minor: int
    suffix: str = ""

    def __str__(self) -> str:
        return f"sm_{self.major}{self.minor}{self.suffix}"

    @property
    def compute_capability(self) -> tuple[int, int]:
        return self.major, self.minor

    def runs_on(self, gpu: "Target") -> bool:
        """A plain target runs from its capability up, an ``f`` one within its major, and an ``a`` one on its own."""
        if self.suffix == "a":
            return gpu.compute_capability == self.compute_capability
        return gpu.compute_capability >= self.compute_capability and (not self.suffix or gpu.major == self.major)


def parse_target(text: object) -> Target:
    """Takes ``sm_90a``, ``SM90A`` or ``9.0a``. The ValueError says how to write it."""
    if not (match := _SPELLING.fullmatch(text.strip().lower()) if isinstance(text, str) else None):
        raise ValueError(f"{text!r} is not a target. Write it like 'sm_80', 'sm_100f' or 'sm_90a'")
    target = Target(int(match[1] or match[2]), int(match[3]), match[4])
    if target.major < (first := _FIRST_MAJOR[target.suffix]):
        plain = str(target).removesuffix(target.suffix)
        raise ValueError(
            f"{text!r} is not a target: those with {target.suffix!r} begin at sm_{first}0. Write {plain!r}"
        )
    return target
