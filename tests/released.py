"""The released Kernlane, installed from this repository's history, for the tests of compatibility."""

import io
import subprocess
import sys
import sysconfig
import venv
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import REPOSITORY, Started

COMMIT = "80e7eb3"


@dataclass(frozen=True)
class Release:
    python: Path

    @classmethod
    def install(cls, folder):
        """Into an environment of its own, which borrows the dependencies of this one. That needs no network."""
        git = ["git", "-C", REPOSITORY]
        if not (REPOSITORY / ".git").exists():
            pytest.skip(f"the release {COMMIT} comes from git, and this is not a git checkout")
        is_shallow = subprocess.check_output([*git, "rev-parse", "--is-shallow-repository"], text=True) == "true\n"
        if is_shallow and subprocess.run([*git, "cat-file", "-e", COMMIT], capture_output=True).returncode:
            pytest.skip(f"this shallow clone lacks the release {COMMIT}. Run `git fetch --unshallow`.")
        archive = subprocess.check_output([*git, "archive", "--format=zip", COMMIT])
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder / "source")
        venv.create(home := folder / "venv", symlinks=True)
        site = Path(sysconfig.get_path("purelib", vars={"base": home}))
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
        subprocess.run([*pip, "--target", site, folder / "source"], check=True)
        (site / "borrowed.pth").write_text("\n".join(path for path in sys.path if path.endswith("-packages")))
        return cls(home / "bin" / "python")

    @property
    def command(self):
        return str(self.python), "-m", "kernlane"

    def start(self, project, *args):
        out = args[args.index("--out") + 1] if "--out" in args else ".kernlane/out/default"
        return Started([*self.command, *args], project, project.root / out)

    def kernlane(self, project, *args):
        return self.start(project, *args).finish()

    def evaluate(self, project, code):
        return subprocess.check_output([self.python, "-c", code], cwd=project.root, env=project.env, text=True)
