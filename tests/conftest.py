import compileall
import os
import shutil
import subprocess

import pytest

import kernlane

pytest.register_assert_rewrite("harness")

from harness import STANDINS, Project  # noqa: E402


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
