"""The lanes. `nox -l` shows the command of each."""

import os
import shutil
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "src"))  # Other projects install Kernlane; this one is Kernlane.

from kernlane.nox import bench_lane, lane, use_environment

nox.options.sessions = ["lint", "unit", "examples"]

NEWEST_PYTHON = "3.15"
TEST_TOOLS = ("cmake", "hypothesis", "markdown-it-py", "ninja")
# Between them, these use each dependency in a real run. None needs torch.
WHOLE_COMMAND_TESTS = (
    "tests/test_coverage.py::test_both_languages_in_every_format",
    "tests/test_crashes.py::test_the_rest_of_the_file_still_runs",
    "tests/test_devices.py::test_exclusive_process_mode",
    "tests/test_hangs.py::test_a_hang_at_import_is_one_error_for_that_file",
    "tests/test_lanes_and_tasks.py::test_a_lane_prints_its_command_and_passes_flags_on",
    "tests/test_lanes_and_tasks.py::test_device_test_takes_dirs_and_keeps_quoting",
)

lane("unit", paths=["tests"], runner="xdist", size="small", shards=2, tags=["pr"])
lane("examples", paths=["examples"], size="small", time_limit=600, tags=["pr"])
lane("examples-coverage", paths=["examples"], size="small", coverage=True, time_limit=600, tags=["pr"])
lane(
    "compile-only",
    paths=["examples"],
    size="small",
    compile_only=["sm_80", "sm_90a", "sm_100a"],
    require_kernels=True,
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
lane("sanitize", paths=["examples"], size="small", devices="cpu", sanitize=["address", "undefined"], tags=["nightly"])
# These need a GPU, which this repository's CI lacks.
lane("sanitize-guard", paths=["examples"], size="small", sanitize=["guard"])
lane("sanitize-cuda", paths=["examples"], size="small", sanitize=["memcheck", "racecheck", "synccheck", "initcheck"])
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
def plugins(session: nox.Session) -> None:
    """Popular pytest plugins, under the pool and under serial pytest."""
    python, folder = use_environment(session), Path(".nox", "plugins", "site-packages").absolute()
    flags = ["-q", "--upgrade", "--no-deps", "--target", folder, "-r", "ci/plugins.txt"]
    session.run_install(python, "-m", "pip", "install", *flags, external=True)
    env = {"PYTHONPATH": str(folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    arguments = ["-p", "xdist", "-p", "kernlane._plugin", "-n", "2", "tests/system/test_plugins.py"]
    session.run("pytest", *arguments, *session.posargs, env=env)


@nox.session(venv_backend="none", tags=["pr"])
def install(session: nox.Session) -> None:
    """The wheel and a git URL, installed into clean environments and used on a new project."""
    use_environment(session)
    session.run("pytest", "-n", "2", "tests/system/test_installing.py", *session.posargs)


@nox.session(venv_backend="none", tags=["pr"])
def oldest(session: nox.Session) -> None:
    """The tests that need no torch, on the oldest Python and dependencies that pyproject.toml admits."""
    project = nox.project.load_toml("pyproject.toml")["project"]
    ranges = [*project["dependencies"], *project["optional-dependencies"]["lanes"]]
    floors = [requirement.replace(">=", "==", 1) for requirement in ranges]
    _test_without_torch(session, project["requires-python"].removeprefix(">="), floors)


@nox.session(venv_backend="none", tags=["pr"])
def newest(session: nox.Session) -> None:
    """The tests that need no torch, on the newest Python."""
    _test_without_torch(session, NEWEST_PYTHON, ["-c", "ci/requirements.txt"])


def _test_without_torch(session: nox.Session, version: str, requirements: list[str]) -> None:
    """In an environment of the session's own. Arguments after `--` go to pytest, in place of the usual tests."""
    programs = Path(".nox", f"{session.name}-{version}", "bin").absolute()
    if not (python := programs / "python").exists():
        base = session.run_install("ci/python", version, external=True, silent=True, stderr=None)
        session.run_install(str(base).strip(), "-m", "venv", "--clear", programs.parent, external=True)
    pins = Path("ci/requirements.txt").read_text().splitlines()
    tools = [pin for pin in pins if pin.partition("==")[0] in TEST_TOOLS]
    session.run_install(python, "-m", "pip", "install", "-q", "-e", ".[lanes]", *requirements, *tools, external=True)
    env = {"PATH": os.pathsep.join([str(programs), os.environ["PATH"]])}
    usual = [("-n", "auto", "-m", "quick", "tests"), ("-n", "auto", *WHOLE_COMMAND_TESTS)]
    for arguments in [session.posargs] if session.posargs else usual:
        session.run(python, "-m", "pytest", *arguments, env=env, external=True)
