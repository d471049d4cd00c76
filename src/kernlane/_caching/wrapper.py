"""Runs in place of nvcc or ptxas, and replays an earlier run that had the same input.

Its arguments are the cache's folder, the folder of the host's locks, and then the compiler's command. It runs under
``python -I -S`` for each kernel, so it and the modules that it imports keep to a few of the standard library's.
"""

import os
import sys

if __name__ == "__main__":
    sys.path.append(__file__.rpartition("/kernlane/")[0])

from kernlane._caching.command import Command, understand
from kernlane._caching.inputs import Digests, key_of, listing_headers, shadows_of, steps_of
from kernlane._caching.program import Finished, run
from kernlane._caching.store import Entry, Store
from kernlane._os.host_locks import HostLock
from kernlane._util.make_rules import prerequisites

_PATIENCE = 600.0


def main(cache: str, locks: str, *words: str) -> int:
    command = understand(words)
    assert command, "only a command that can be kept is sent here"
    store = Store(cache)
    digests, steps = Digests(store), steps_of(command)
    if not (key := key_of(command, steps, digests)):
        return _pass_on(run(words))
    with HostLock(locks, f"compiler {key}").held(_PATIENCE):
        if (entry := store.read(key)) and _holds(entry, command, digests):
            with open(command.output, "wb") as output:
                output.write(entry.output)
            return _pass_on(Finished(0, entry.stdout, entry.stderr))
        finished, headers = _compile(command, steps, digests)
        if not finished.status and headers is not None and os.path.isfile(command.output):
            with open(command.output, "rb") as output:
                store.write(key, Entry(output.read(), finished.stdout, finished.stderr, headers))
        return _pass_on(finished)


def _holds(entry: Entry, command: Command, digests: Digests) -> bool:
    return all(digests.of(os.path.join(command.folder, path)) == digest for path, digest in entry.headers.items())


def _compile(command: Command, steps: list[str], digests: Digests) -> tuple[Finished, dict[str, str] | None]:
    """Also gives each header's digest, or ``None`` if one changed while the compiler ran."""
    if not command.reads_headers:
        return run(command.words), {}
    with open(listing := f"{command.output}.{os.getpid()}.d", "w+", errors="surrogateescape") as file:
        try:
            began = os.fstat(file.fileno()).st_mtime_ns
            finished = run((*command.words, *listing_headers(steps, listing)))
            with open(listing, errors="surrogateescape") as written:
                headers = list(map(os.path.abspath, prerequisites(written.read())))
        finally:
            os.unlink(listing)
    if not headers or not all(os.path.exists(each) and os.stat(each).st_mtime_ns <= began for each in headers):
        return finished, None
    paths = [path for path in (*headers, *shadows_of(headers, command)) if path != command.source]
    return finished, {path.removeprefix(f"{command.folder}/"): digests.of(path) for path in paths}


def _pass_on(finished: Finished) -> int:
    for stream, text in ((sys.stdout, finished.stdout), (sys.stderr, finished.stderr)):
        if text:
            stream.buffer.write(text)
            stream.flush()
    if finished.status < 0:
        os.kill(os.getpid(), -finished.status)
    return abs(finished.status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
