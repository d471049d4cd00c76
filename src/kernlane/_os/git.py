"""The few questions that Kernlane asks git. Paths are relative to the project's root, which may be below git's."""

import hashlib
import io
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from kernlane._os.files import LOCK_NAME
from kernlane._os.log import FILE_NAME, log

# A run's log exists from its start, and its output folder may be one that git does not ignore.
_LEFT_BY_A_RUN = ("--exclude=__pycache__", f"--exclude={FILE_NAME}", f"--exclude={LOCK_NAME}")


class GitError(Exception):
    pass


def git(root: Path, *args: str, index: Path | None = None) -> str:
    """`index` is a file to use in place of the repository's own."""
    return os.fsdecode(_output(root, *args, index=index)).removesuffix("\n")


def _output(root: Path, *args: str, index: Path | None = None, given: bytes | None = None) -> bytes:
    env = {**os.environ, "GIT_INDEX_FILE": str(index)} if index else None
    command = ["git", "--no-optional-locks", *args]
    try:
        done = subprocess.run(command, cwd=root, env=env, input=given, capture_output=True)
    except FileNotFoundError as error:
        raise GitError("git is not installed") from error
    if done.returncode:
        raise GitError(os.fsdecode(done.stderr).strip().partition("\n")[0] or f"`git {args[0]}` found nothing")
    return done.stdout


def head(root: Path) -> str | None:
    """``None`` where there is no git, no repository, or no commit."""
    try:
        return git(root, "rev-parse", "--verify", "HEAD")
    except GitError as error:
        log.info("%s has no commit: %s", root, error)
        return None


def top_of(root: Path) -> Path:
    return Path(git(root, "rev-parse", "--show-toplevel"))


def fork_point(root: Path, ref: str) -> str:
    """The commit at which this branch left `ref`."""
    return git(root, "merge-base", "--end-of-options", ref, "HEAD")


def digest_of_edits(root: Path) -> str:
    """Of the uncommitted changes to tracked files, or empty if there are none."""
    edits = git(root, "diff-index", "--patch", "--full-index", "HEAD", "--")
    return edits and hashlib.sha256(os.fsencode(edits)).hexdigest()[:16]


def differing(root: Path, commit: str) -> set[str]:
    """The files, untracked ones included, that are not as they were at `commit`. A rename is two."""
    top = top_of(root)
    changed = git(top, "diff", "--name-only", "--no-renames", "--ignore-submodules=untracked", "-z", commit, "--")
    return {os.path.relpath(top / name, root) for name in (*changed.split("\0"), *untracked(top)) if name}


def tree_at(root: Path, commit: str) -> dict[str, str]:
    """The id of each of the project's files and folders at `commit`."""
    entries = (entry.partition("\t") for entry in git(root, "ls-tree", "-r", "-t", "-z", commit).split("\0") if entry)
    return {name: about.split()[2] for about, _, name in entries}


def contents(root: Path, ids: Iterable[str]) -> dict[str, bytes]:
    """By id. Those that the clone lacks are left out."""
    output = io.BytesIO(_output(root, "cat-file", "--batch", given="".join(f"{each}\n" for each in ids).encode()))
    found = {}
    while header := output.readline().decode().split():
        if header[1] != "missing":
            found[header[0]] = output.read(int(header[2]) + 1)[:-1]
    return found


def untracked(root: Path) -> list[str]:
    """The project's files that git neither tracks nor ignores."""
    return list(
        filter(None, git(root, "ls-files", "--others", "--exclude-standard", *_LEFT_BY_A_RUN, "-z").split("\0"))
    )


def listing(root: Path) -> dict[str, bool]:
    """Whether git tracks it, for each file that git does not ignore. An inner repository is one entry."""
    entries = git(root, "ls-files", "--cached", "--others", "--exclude-standard", "-t", "-z").split("\0")
    return {entry[2:]: not entry.startswith("?") for entry in entries if entry}


def submodules(root: Path) -> list[str]:
    try:
        entries = git(root, "ls-files", "--stage", "-z").split("\0")
    except GitError as error:
        log.info("%s has no submodules: %s", root, error)
        return []
    return [entry.partition("\t")[2] for entry in entries if entry.startswith("160000")]


def files(root: Path) -> set[str]:
    """Those of the project that git does not ignore."""
    return set(listing(root))
