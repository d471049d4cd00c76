"""Gives a run's processes the compilers' cache, and keeps that within its size."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from kernlane._caching import routing
from kernlane._caching.store import Store
from kernlane._config.settings import Project
from kernlane._os.files import locks_folder
from kernlane._os.log import log

FOLDER = "compilers"


@contextmanager
def keeping_compiles(project: Project) -> Iterator[dict[str, str]]:
    """Gives the variables that lead to the cache. It is trimmed first too, in case the last run was killed."""
    folder, size = project.state / FOLDER, project.settings.compile.cache_size

    def trim() -> None:
        if deleted := Store(str(folder)).trim(size, time.time()):
            log.info("%d files were deleted from %s, to keep it within its cache_size", deleted, folder)

    trim()
    try:
        yield {routing.VARIABLE: routing.describe(folder, locks_folder(), project.root)} if size else {}
    finally:
        trim()
