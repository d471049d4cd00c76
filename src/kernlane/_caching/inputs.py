"""Everything that decides what a compiler writes: its programs, its options, the source and the headers."""

import os
from collections.abc import Iterator
from hashlib import sha256

from kernlane._caching.command import Command
from kernlane._caching.program import find, is_a_script, run
from kernlane._caching.store import Entry, Store

_LARGE = 4 * 2**20
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_NEVER_THE_SAME = (b"__DATE__", b"__TIME__", b"__TIMESTAMP__")


class Digests:
    """Files go by their content, since CI restores a cache to a machine where they have other times."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def of(self, path: str) -> str:
        """Empty if there is no such file. A compiler's own program is read once, and then known by its inode."""
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return ""
        if status.st_size < _LARGE:
            return _read_digest(path)
        key = _digest(status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
        if not (known := self._store.read(key)):
            self._store.write(key, known := Entry(_read_digest(path).encode()))
        return known.output.decode()


def steps_of(command: Command) -> list[str]:
    """The lines of nvcc's dry run: the variables that it would set, and the programs that it would start."""
    return os.fsdecode(run((*command.words, "--dryrun")).stderr).splitlines() if command.reads_headers else []


def key_of(command: Command, steps: list[str], digests: Digests) -> str | None:
    """Of all but the headers. ``None`` if the output can't be foretold.

    JITs write their sources under random names, which end up only in line information. Any other name counts.
    """
    with open(command.source, "rb") as file:
        source = file.read()
    if any(macro in source for macro in _NEVER_THE_SAME):
        return None
    temporary = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
    name = "" if os.path.realpath(command.source).startswith(f"{temporary}/") else command.source
    tools = _of_nvcc(command, steps, digests) if command.reads_headers else _of_ptxas(command.words[0], digests)
    return tools and _digest(tools, command.options, name, source)


def _of_ptxas(program: str, digests: Digests) -> str:
    """A script stands for whichever release it calls."""
    path = find(program)
    return _digest(digests.of(path), run((program, "--version")).stdout if is_a_script(path) else b"")


def _of_nvcc(command: Command, steps: list[str], digests: Digests) -> str | None:
    """A dry run says where nvcc's own programs are, and what its profile and the environment add to their options."""
    settings = dict(line.removeprefix("#$ ").partition("=")[::2] for line in steps)
    path = settings.get("PATH")
    front_end = find("cicc", settings.get("CICC_PATH", path))  # CUDA 12.4 has no such variable.
    if not (home := settings.get("_HERE_")) or not os.path.isabs(front_end):
        return None
    programs = [f"{home}/nvcc", find("ptxas", path), find("fatbinary", path), front_end]
    programs += [f"{os.path.dirname(front_end)}/../libdevice/libdevice.10.bc"]
    programs += [find(command.words[0]), find(command.host_compiler)]
    added = [item for item in settings.items() if item[0].isidentifier() and item[0].endswith(("FLAGS", "INCLUDES"))]
    host_release = {word for line in steps for word in line.split() if word.startswith(("--gnu_v", "--clang_v"))}
    folder = os.getcwd() if any(not os.path.isabs(each) for each in command.named_folders) else ""
    variables = list(map(os.environ.get, _VARIABLES))
    contents = list(map(digests.of, filter(os.path.isfile, programs)))
    return _digest(contents, added, sorted(host_release), variables, folder)


def listing_headers(steps: list[str], listing: str) -> list[str]:
    """The options that have a Makefile rule written to `listing`.

    For its own ``-MD``, nvcc preprocesses the source once more, which adds a quarter to a small kernel's time. The host
    compiler's is free. But for several architectures it runs several times, and each would overwrite the last list.
    """
    options, passes = ["-MD", "-MF", listing], sum(" -E " in step for step in steps)
    is_plain = all(letter.isalnum() or letter in "/._-" for letter in listing)  # nvcc gives it to a shell unquoted.
    return [f"-Xcompiler={','.join(options)}"] if passes == 1 and is_plain else options


def shadows_of(headers: list[str], command: Command) -> Iterator[str]:
    """The places, earlier on the search path, where a new file would be included in place of one of `headers`."""
    folders = command.search_path
    for header in headers:
        for position, folder in enumerate(folders):
            if header.startswith(f"{folder}/"):
                yield from (earlier + header.removeprefix(folder) for earlier in folders[:position])


def _read_digest(path: str) -> str:
    with open(path, "rb") as file:
        return sha256(file.read()).hexdigest()


def _digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()
