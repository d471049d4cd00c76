"""A copy of another revision's files. Git's index, refs and working tree are only read."""

import os
import shutil
from pathlib import Path

from kernlane._model.errors import UsageError
from kernlane._os.files import remove, write_atomically
from kernlane._os.git import GitError, git

_GITLINK = "160000"
_FETCH = "Fetch it first. In GitHub Actions, check out with fetch-depth: 0."


def resolve(root: Path, ref: str) -> str:
    """The commit that `ref` names."""
    try:
        git(root, "rev-parse", "--verify", "HEAD")
    except GitError as error:
        raise UsageError(f"--base needs a git repository with a commit, and {root} is in none: {error}.") from error
    try:
        return git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    except GitError as error:
        raise UsageError(f"--base: {ref!r} is not a commit of this repository. {_FETCH}") from error


def export(top: Path, root: Path, commit: str, home: Path) -> tuple[Path, Path]:
    """Bring the copy in `home` to `commit`, and give its top and the project's root in it.

    `top` and `root` are the working tree's. Only files that differ are written, so the next build is incremental.
    """
    # Or else pytest would go on upwards, and give a base that has no settings those of the working tree.
    write_atomically(home / "pytest.ini", "[pytest]\n")
    _export_tree(top, commit, home / "tree", home / "indexes")
    if not (copy := home / "tree" / root.relative_to(top)).is_dir():
        raise UsageError(f"--base: {commit[:12]} has no folder {root.relative_to(top)}. Name a commit that has.")
    return home / "tree", copy


def _export_tree(repository: Path, commit: str, tree: Path, indexes: Path) -> None:
    tree.mkdir(parents=True, exist_ok=True)
    indexes.mkdir(parents=True, exist_ok=True)
    remove(indexes / "index.lock")  # Left by a killed run: the caller holds the folder.
    settings = ("core.sparseCheckout=false", "core.splitIndex=false", "core.fsmonitor=false", "submodule.recurse=false")
    words = [*(word for setting in settings for word in ("-c", setting)), f"--work-tree={tree}"]
    try:
        git(repository, *words, "read-tree", "--reset", "-u", commit, index=indexes / "index")
        entries = git(repository, "ls-tree", "-r", "-z", "--full-tree", commit).split("\0")
    except GitError as error:
        shutil.rmtree(indexes)
        shutil.rmtree(tree)
        raise UsageError(f"--base: {commit[:12]} can't be read from {repository}: {error}. {_FETCH}") from error
    for entry in entries:
        about, _, name = entry.partition("\t")
        if about.startswith(_GITLINK) and os.path.lexists(repository / name / ".git"):
            _export_tree(repository / name, about.split()[2], tree / name, indexes / "modules" / name)
