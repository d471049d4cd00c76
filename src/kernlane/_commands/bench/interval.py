"""A confidence interval for a speed-up, from pairs of times."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Of this many rounds, the fastest and the slowest are set aside.
_ROUNDS_FOR_EACH_TRIM = 8


@dataclass(frozen=True)
class SpeedUp:
    """The base's time over the current one, so below 1 is slower."""

    estimate: float
    low: float
    high: float


def speed_up(base: Sequence[float], current: Sequence[float], risk: float) -> SpeedUp:
    """The true value is outside the interval with probability `risk`. It takes at least two pairs.

    This is Tukey and McLaughlin's interval for a trimmed mean, on the logarithms of the ratios. Pairs cancel a drift
    of the machine, and trimming keeps one disturbed round from deciding.
    """
    logs = sorted(math.log(before / after) for before, after in zip(base, current, strict=True))
    trim = len(logs) // _ROUNDS_FOR_EACH_TRIM
    kept = logs[trim : len(logs) - trim]
    spread = statistics.stdev([kept[0]] * trim + kept + [kept[-1]] * trim)
    margin = student_t(len(kept) - 1, risk) * spread * math.sqrt(len(logs)) / len(kept)
    centre = statistics.fmean(kept)
    return SpeedUp(*(math.exp(centre + shift) for shift in (0, -margin, margin)))


def student_t(freedom: int, risk: float) -> float:
    """The value that Student's t exceeds, in either direction, with probability `risk`."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(angle, freedom) < 1 - risk else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _within(angle: float, freedom: int) -> float:
    """The probability that t is within ``sqrt(freedom) * tan(angle)``, which for whole `freedom` is a finite sum."""
    odd = freedom % 2
    total, term = 0.0, math.sin(angle) * math.cos(angle) ** odd
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= (power + 1) / (power + 2) * math.cos(angle) ** 2
    return (angle + total) * 2 / math.pi if odd else total
