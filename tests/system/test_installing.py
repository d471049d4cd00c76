"""A newcomer's first five minutes, from a clean environment. `nox -s install` runs these, and needs a package index."""

import shutil
import subprocess
import sys

import pytest

from harness import REPOSITORY, Project, Started
from samples import NATIVE

pytestmark = pytest.mark.manual


def repository_copy(folder):
    copy = Project(folder / "the source")
    shutil.copytree(
        REPOSITORY / "src/kernlane", copy.root / "src/kernlane", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, copy.root)
    copy.commit()
    return copy.root


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_main_job_after_init(project, tmp_path, kind):
    root, home = repository_copy(tmp_path), tmp_path / "clean environment"
    url = f"git+{root.as_uri()}"
    if kind == "wheel":
        subprocess.run([sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=root, check=True)
        url = next(root.glob("dist/*.whl")).as_uri()
    project.env.pop("PYTHONPATH", None)
    project.env["PATH"] = ":".join(part for part in project.env["PATH"].split(":") if not part.startswith(sys.prefix))
    subprocess.run([sys._base_executable, "-m", "venv", home], check=True)
    subprocess.run([home / "bin/python", "-m", "pip", "install", "-q", url, "nox"], env=project.env, check=True)
    project.write(NATIVE)
    project.commit()

    def call(program, *args):
        return Started([home / "bin" / program, *args], project, project.root / ".kernlane/out/coverage").finish()

    call("kernlane", "init").expect(0)
    assert url.partition("://")[2] in (project.root / "pyproject.toml").read_text()
    run = call("nox", "-s", "coverage").expect(0, "coverage: Python", "coverage: C++")
    assert run.covered >= project.marked_lines("hit")
    assert (run.out / "report.html").exists()
    assert ".nox" not in project.git("status", "--porcelain")

    project.write({"tests/test_broken.py": "def test_broken(): assert False"})
    command = (
        call("nox", "-s", "tests", "--", "tests/test_broken.py").output.partition("to reproduce: ")[2].splitlines()[0]
    )
    assert command.startswith(".nox/kernlane/bin/kernlane run tests/test_broken.py::test_broken")
    Started(["sh", "-c", command], project, project.root).finish().expect(1, "1 failed")
