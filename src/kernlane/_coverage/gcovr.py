"""gcovr, which reads gcov's output for both compilers."""

import os
import sys
import tempfile
from contextlib import closing

from kernlane._model.errors import CoverageError
from kernlane._os import processes
from kernlane._util.text import clip


def run_gcovr(*args: str) -> str:
    """Run gcovr, with none of the project's own gcovr settings, and give what it printed."""
    command = [sys.executable, "-m", "gcovr", "--config", os.devnull, *args]
    with tempfile.TemporaryFile() as log:
        with closing(processes.start(command, os.environ, output=log.fileno())) as child:
            status = child.status()
        log.seek(0)
        output = log.read().decode(errors="replace")
    if status:
        raise CoverageError(f"merging coverage failed: gcovr {processes.describe_exit(status)}\n{clip(output, 4000)}")
    return output
