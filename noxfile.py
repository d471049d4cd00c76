"""The lanes. `nox -l` shows the command of each."""

import shutil
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "src"))  # Other projects install Kernlane; this one is Kernlane.

from kernlane.nox import bench_lane, lane, use_environment

nox.options.sessions = ["lint", "unit", "examples"]

lane("unit", paths=["tests"], runner="xdist", size="small", shards=2, tags=["pr"])
lane("examples", paths=["examples"], size="small", time_limit=600, tags=["pr"])
lane("examples-coverage", paths=["examples"], size="small", coverage=True, time_limit=600, tags=["pr"])
lane(
    "compile-only",
    paths=["examples"],
    size="small",
    compile_only=["sm_80", "sm_90a", "sm_100a"],
    time_limit=1200,
    tags=["pr"],
)
lane(
    "coverage",
    paths=["tests", "examples"],
    size="full",
    coverage=True,
    coverage_sources=["src", "csrc"],
    fail_under=90,
    tags=["nightly"],
)
lane(
    "nightly",
    paths=["tests", "examples"],
    size="full",
    manual="include",
    isolate="file",
    time_limit=3600,
    tags=["nightly"],
)
bench_lane("perf", paths=["benchmarks/kernels"], time_limit=1800)


@nox.session(venv_backend="none")
def quick(session: nox.Session) -> None:
    """The tests that start no run and no compiler, and import no torch. `unit` has them too."""
    use_environment(session)
    session.run("pytest", "-m", "quick", "tests", *session.posargs, env={"KERNLANE_SIZE": "small"})


@nox.session(venv_backend="none", tags=["pr"])
def lint(session: nox.Session) -> None:
    """Ruff on all code, mypy on the source, the order of the layers, the manifest, and the workflows."""
    use_environment(session)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")
    session.run("invoke", "check")
    session.run("zizmor", "--offline", "--quiet", ".github/workflows")
    if shutil.which("actionlint"):
        session.run("actionlint", external=True)
    else:
        session.warn("actionlint is not installed. ci/with-tools gets it from conda-forge, if there is a micromamba.")


@nox.session(venv_backend="none", tags=["pr"])
def slurm(session: nox.Session) -> None:
    """`kernlane slurm` against a private one-node Slurm. It needs slurm-wlm and munge."""
    use_environment(session)
    session.run("ci/with-slurm", "pytest", "tests/system/test_slurm.py", *session.posargs, external=True)


@nox.session(venv_backend="none", tags=["pr"])
def browser(session: nox.Session) -> None:
    """report.html in headless Chromium."""
    use_environment(session)
    session.run("chromium", "--version", external=True)
    session.run("pytest", "tests/system/test_report_page.py", *session.posargs)


@nox.session(venv_backend="none", tags=["pr"])
def install(session: nox.Session) -> None:
    """The wheel and a git URL, installed into clean environments and used on a new project."""
    use_environment(session)
    session.run("pytest", "-n", "2", "tests/system/test_installing.py", *session.posargs)
