"""The order in which a kernel's configurations are tried. Pure."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from kernlane._tuning.record import Search

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def distinct_names(descriptions: Iterable[str]) -> list[str]:
    """Each is on one line, and the same in every process."""
    seen, names = Counter[str](), []
    for description in descriptions:
        name = " ".join(_ADDRESS.sub("", description).split())
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def search_for(kernel: str, names: list[str], seed: int | None) -> Search:
    """Each configuration's place follows from its own name, so pruning or adding others seldom changes the first.

    With no seed, the order is the library's.
    """
    ordered = names if seed is None else sorted(names, key=lambda name: digest(seed, kernel, name))
    return Search(digest(kernel, *ordered), kernel, ordered)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]
