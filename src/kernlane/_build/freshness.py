"""What a finished build was made from, so that the next run can tell without the build system that nothing changed."""

import hashlib
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from kernlane import __version__
from kernlane._build.backends.backend import Flavour
from kernlane._build.sources import signature
from kernlane._config.settings import Project
from kernlane._os.files import write_atomically
from kernlane._os.log import log
from kernlane._state.stored import Damaged, OtherVersion, convert, read_stored

_VERSION = 1
_NEVER_BUILT = re.compile(r"(^|/)(test_[^/]*\.py|[^/]*_test\.py|conftest\.py)$|\.(md|rst)$")
# A setup.py may read any variable. These differ between shells, jobs or runs, and say nothing of a build.
_VOLATILE = re.compile(
    r"_$|(OLD)?PWD$|SHLVL$|COLUMNS$|LINES$|(PYTEST|SSH|TMUX|TERM|XDG_SESSION|GITHUB|SLURM|NOX)|KERNLANE_(?!VARIANT)"
)


@dataclass(frozen=True)
class Receipt:
    fingerprint: str
    copies: dict[str, str] = field(default_factory=dict)
    """For each installed file that is a plain copy, by its path below the destination, the project's own."""

    def write(self, path: Path) -> None:
        write_atomically(path, json.dumps({"version": _VERSION, **asdict(self)}))


def read_receipt(path: Path) -> Receipt | None:
    try:
        return convert(read_stored(path, _VERSION), Receipt)
    except FileNotFoundError:
        return None
    except (Damaged, OtherVersion) as error:
        log.info("%s is passed over, so the build system decides what to rebuild: %s", path, error)
        return None


def fingerprint(project: Project, flavour: Flavour, files: Iterable[str]) -> str:
    """Take it before the build, so that an edit during the build counts as a change.

    An installation into this Python's environment changes the time of the folder that it goes into.
    """
    variables = sorted(item for item in os.environ.items() if not _VOLATILE.match(item[0]))
    python = [sys.executable, signature(sysconfig.get_path("purelib")), __version__]
    sources = [(name, signature(f"{project.root}/{name}")) for name in files if not _NEVER_BUILT.search(name)]
    facts = [str(project.root), project.settings.build, flavour, variables, python, sources]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
