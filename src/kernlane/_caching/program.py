"""Runs a compiler for the wrapper, which can't spare the time to import `subprocess`."""

import os
from collections.abc import Sequence


class Finished:
    def __init__(self, status: int, stdout: bytes, stderr: bytes) -> None:
        """A negative `status` is the signal that ended the program."""
        self.status, self.stdout, self.stderr = status, stdout, stderr


def run(words: Sequence[str]) -> Finished:
    with open(os.memfd_create("stdout"), "rb") as stdout, open(os.memfd_create("stderr"), "rb") as stderr:
        streams = [(os.POSIX_SPAWN_DUP2, stdout.fileno(), 1), (os.POSIX_SPAWN_DUP2, stderr.fileno(), 2)]
        _, status = os.waitpid(os.posix_spawnp(words[0], [*words], os.environ, file_actions=streams), 0)
        stdout.seek(0)
        stderr.seek(0)
        return Finished(os.waitstatus_to_exitcode(status), stdout.read(), stderr.read())


def find(program: str, path: str | None = None) -> str:
    """Where a shell would, or else `program` as it is."""
    folders = () if "/" in program else (path or os.environ.get("PATH", os.defpath)).split(os.pathsep)
    return next((found for folder in folders if os.access(found := os.path.join(folder, program), os.X_OK)), program)


def is_a_script(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"#!"
