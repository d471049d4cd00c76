"""``kernels.json``: each kernel of the measured sources, and how far it got."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from kernlane._model.errors import UsageError
from kernlane._model.kernels import Kernel, Resources, State
from kernlane._os.files import write_atomically
from kernlane._state.stored import Damaged, OtherVersion, convert, read_stored

FILE_NAME = "kernels.json"
VERSION = 1
_STATES = {state.word: state for state in State}


@dataclass(frozen=True)
class _Entry:
    name: str
    file: str
    line: int
    lines: dict[str, list[int]]
    resources: dict[str, Resources] = field(default_factory=dict)


def write_kernels(folder: Path, kernels: Iterable[Kernel]) -> None:
    entries = ",".join(f"\n  {json.dumps(_fields_of(kernel))}" for kernel in kernels)
    write_atomically(folder / FILE_NAME, f'{{"version": {VERSION},\n "kernels": [{entries}\n ]\n}}\n')


def read_kernels(path: Path) -> list[Kernel]:
    try:
        return list(map(_kernel_of, convert(read_stored(path, VERSION).get("kernels"), list[_Entry])))
    except OtherVersion as error:
        raise UsageError(f"{error}. Upgrade Kernlane.") from error
    except (OSError, Damaged) as error:
        raise UsageError(f"{path} can't be read ({error}). Run that lane again.") from error


def _fields_of(kernel: Kernel) -> dict[str, object]:
    lines: dict[str, list[int]] = {}
    for line, state in sorted(kernel.statements.items()):
        lines.setdefault(state.word, []).append(line)
    place: dict[str, object] = {"name": kernel.name, "file": kernel.file, "line": kernel.line}
    resources = {target: asdict(needs) for target, needs in kernel.resources.items()}
    return place | {
        "state": kernel.state.word,
        "missed_lines": kernel.missed_lines,
        "lines": lines,
        "resources": resources,
    }


def _kernel_of(entry: _Entry) -> Kernel:
    if unknown := entry.lines.keys() - _STATES.keys():
        raise Damaged(f"{entry.name} has lines in the unknown state {min(unknown)!r}")
    statements = {line: _STATES[word] for word, lines in entry.lines.items() for line in lines}
    return Kernel(entry.name, entry.file, entry.line, statements, entry.resources)
