"""A JIT's cache is keyed by the kernel. Where the project is the JIT, it would hide each change to the compiler."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kernlane._build.origins import own_modules
from kernlane._build.packages import BESIDE_A_PACKAGE
from kernlane._build.sources import NATIVE, own_files
from kernlane._build.stage import Stage
from kernlane._config.settings import Project
from kernlane._jits.libraries import JITS
from kernlane._os.files import in_use, locked, locked_on_this_host, remove
from kernlane._os.log import log

FOLDER = "jit"
_MOST_KEPT = 2
"""So that going back and forth between two branches, or between two flavours of a build, stays warm."""


@contextmanager
def own_caches(project: Project, stage: Stage | None, env: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The variables that give each of the project's own JITs a cache for this state of its compiler."""
    modules = own_modules(project)
    jits = [jit for jit in JITS if jit.name in modules]
    variables = [name for jit in jits for name in jit.cache_variables]
    if stage and stage.layout.libraries:
        variables += project.settings.coverage.jit_caches
    if not variables:
        yield {}
        return
    stamp = _stamp(_compiler_of(project, stage, [modules[jit.name] for jit in jits]))
    log.info("the project builds a JIT, so %s lead to caches for its state %s", ", ".join(variables), stamp)
    switches = {name: env.get(name, value) for jit in jits for name, value in jit.own_build_variables.items()}
    with ExitStack() as holding:
        homes = {name: Path(env.get(name) or project.state / FOLDER / name).absolute() for name in variables}
        caches = {name: str(holding.enter_context(_claimed(home, stamp))) for name, home in homes.items()}
        yield caches if stage else caches | switches


def _compiler_of(project: Project, stage: Stage | None, packages: list[Path]) -> Iterator[tuple[str, Path]]:
    """Its libraries, and for a JIT that Kernlane knows, its Python and the headers that its kernels include."""
    if stage:
        yield from ((name, stage.site / name) for name in sorted(stage.layout.libraries))
    for name in own_files(project) if packages else ():
        path = project.root / name
        is_native = name.endswith(NATIVE) and BESIDE_A_PACKAGE.isdisjoint(name.split("/")[:-1])
        if (is_native or any(map(path.is_relative_to, packages))) and path.is_file():
            yield name, path


def _stamp(files: Iterable[tuple[str, Path]]) -> str:
    """By content, so that a cache which CI restores holds for a new checkout of the same commit."""
    digests = [(name, hashlib.sha256(path.read_bytes()).digest()) for name, path in files]
    return hashlib.sha256(ascii(digests).encode()).hexdigest()[:16]


@contextmanager
def _claimed(home: Path, stamp: str) -> Iterator[Path]:
    """Those of older states are deleted, unless another run is using them."""
    cache = home / f"kernlane-{stamp}"
    home.mkdir(parents=True, exist_ok=True)
    with ExitStack() as holding:
        with locked_on_this_host(home):  # It may be a folder of the user's.
            cache.mkdir(exist_ok=True)
            cache.touch()
            holding.enter_context(locked(cache, shared=True))
            newest_first = sorted(home.glob("kernlane-" + "[0-9a-f]" * 16), key=lambda each: -each.stat().st_mtime)
            for stale in newest_first[_MOST_KEPT:]:
                if not in_use(stale):
                    remove(stale)
        yield cache
