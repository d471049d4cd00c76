import ast
import compileall
import os
import shutil
import subprocess
from functools import cache

import pytest

import kernlane

pytest.register_assert_rewrite("harness")

from harness import STANDINS, WARM_COMMANDS, InlineProject, Project  # noqa: E402

HEAVY_FIXTURES = {"project", "module_project", "gpu_project", "standin_libraries"}
HEAVY_IMPORTS = {"refkernels", "tilelang", "torch", "triton", "harness.Project"}


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: starts no run or compiler, imports nothing heavy; set automatically")
    config.addinivalue_line("markers", "not_quick: keeps a test out of `quick` where its fixtures and imports don't")


def pytest_sessionfinish():
    WARM_COMMANDS.close()


def pytest_ignore_collect(collection_path, config):
    """`-m quick` neither waits for the heavy packages to import nor needs them installed."""
    return (config.option.markexpr == "quick" and has_heavy_imports(collection_path)) or None


def pytest_itemcollected(item):
    opted_out = item.get_closest_marker("not_quick") or item.get_closest_marker("manual")
    if not (opted_out or HEAVY_FIXTURES.intersection(item.fixturenames) or has_heavy_imports(item.path)):
        item.add_marker("quick")


@cache
def has_heavy_imports(path):
    if not path.match("test_*.py"):
        return False
    names = []
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names += [f"{statement.module}.{alias.name}" for alias in statement.names]
    return any({name, name.partition(".")[0]} & HEAVY_IMPORTS for name in names)


@pytest.fixture(scope="session", autouse=True)
def _bytecode():
    """The samples' runs write none, and each of their processes would compile Kernlane anew."""
    compileall.compile_dir(kernlane.__path__[0], quiet=1)


@pytest.fixture
def project(tmp_path):
    """An empty project with a ledger of its own and no GPU. The space in its path is on purpose."""
    project = Project(tmp_path / "my project")
    yield project
    project.close()


@pytest.fixture
def inline(tmp_path, capfd):
    """The same, but its commands run in this process, which makes the test a quick one."""
    project = InlineProject(tmp_path / "my project", capfd)
    yield project
    project.close()


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    """A project for a module's fixture, whose one run several tests look at."""
    project = Project(tmp_path_factory.mktemp("module") / "my project")
    yield project
    project.close()


@pytest.fixture
def toyjit(project):
    """Gives the project a JIT that has an adapter."""
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    shutil.copy(STANDINS / "toyjit.py", project.root)
    project.write({"pyproject.toml": '[tool.kernlane.compile]\nadapters = {toyjit = "toyjit:attach"}\n'})


@pytest.fixture(scope="session")
def standin_libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    (folder / "old").mkdir()
    (folder / "nvidia-uvm").write_text("mapped by each context")
    for source, library, *flags in (
        ("nvml.c", "libnvidia-ml.so.1"),
        ("cuda_driver.c", "libcuda.so.1"),
        ("cuda_driver.c", "old/libcuda.so.1", "-DNO_LOG"),
    ):
        soname = f"-Wl,-soname,{library.rpartition('/')[2]}"
        subprocess.run(
            ["cc", "-shared", "-fPIC", soname, *flags, STANDINS / source, "-o", folder / library], check=True
        )
    return folder


@pytest.fixture
def standin_project(project, standin_libraries):
    """A project that sees two stand-in GPUs of 16 GiB."""
    del project.env["CUDA_VISIBLE_DEVICES"]
    project.env |= {
        "LD_LIBRARY_PATH": str(standin_libraries),
        "STANDIN_UVM_FILE": str(standin_libraries / "nvidia-uvm"),
    }
    project.env["STANDIN_USAGE_FILE"] = str(project.root / "signals" / "usage")
    shutil.copy(STANDINS / "gpu.py", project.root)
    return project


@pytest.fixture
def real_gpu_project(project):
    """A project with the real GPU that this run was given."""
    if not (real := os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0]).startswith("GPU-"):
        pytest.skip("needs a GPU")
    project.env["CUDA_VISIBLE_DEVICES"] = real
    shutil.copy(STANDINS / "gpu.py", project.root)
    return project


@pytest.fixture
def gpu_project(request):
    """A project with one GPU: the real one where there is one, or else a stand-in."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("GPU-"):
        return request.getfixturevalue("real_gpu_project")
    project = request.getfixturevalue("standin_project")
    project.env["STANDIN_CUDA_DEVICES"] = "1"
    return project
