"""A run that has tested other code than the checkout's is never green."""

import os
import subprocess

import pytest

from build_samples import INCLUDE, SOURCES, SUFFIX
from harness import every_runner

PACKAGE = {"lib/__init__.py": "from lib.core import VALUE", "lib/core.py": "VALUE = 1"}
NO_BUILD = "[tool.kernlane.build]\nbackend = 'none'"


def install(project, files):
    project.write({f"../site-packages/{name}": text for name, text in files.items()})
    project.env["PYTHONPATH"] = str(project.root.parent / "site-packages")


@every_runner
def test_an_installed_copy_that_differs(project, runner):
    project.write({f"src/{name}": text for name, text in PACKAGE.items()})
    project.write({"tests/test_a.py": "def test_a(): import lib; assert lib.VALUE == 1"})
    install(project, PACKAGE)
    project.run(*runner).expect(0)
    project.write({"src/lib/core.py": "VALUE = 2"})
    project.run(*runner).expect(10, "site-packages/lib, which differs from this checkout in src/lib/core.py")
    project.run("--no-build", *runner).expect(0, "the tests import whatever is installed")


def test_a_jits_source_and_a_deleted_module_count_and_a_rewritten_version_does_not(project):
    files = {**PACKAGE, "lib/kernel.cu": "", "lib/extra.py": "", "lib/_version.py": "computed = 1"}
    project.write({f"code/{name}": text for name, text in files.items()}, setup="setup(package_dir={'': 'code'})")
    project.write({"tests/test_a.py": "import lib\ndef test_a(): pass"})
    project.commit()
    install(project, {**files, "lib/_version.py": "written = 1"})
    project.run().expect(0, "nothing builds code/lib/kernel.cu")
    project.write({"code/lib/kernel.cu": "edited"})
    project.run().expect(10, "code/lib/kernel.cu, so")
    (project.root / "code/lib/extra.py").unlink()
    project.run().expect(10, "code/lib/extra.py, so")


def test_a_stale_library_that_is_loaded_by_its_path(project):
    project.write({"native/f.c": "int f;"}, test_a="import ctypes\ndef test_a(): ctypes.CDLL('native/libf.so')")
    subprocess.run(["cc", "-shared", "f.c", "-o", "libf.so"], cwd=project.root / "native", check=True)
    project.run().expect(0)
    os.utime(project.root / "native/libf.so", (1, 1))
    project.run().expect(10, "libf.so, which is older than its source native/f.c")


@pytest.mark.parametrize(("name", "code"), [("my_project", 10), ("utils", 0)])
def test_a_single_module_counts_only_under_the_projects_name(project, name, code):
    project.write({f"src/{name}.py": "ours = 1", "tests/test_a.py": f"import {name}\ndef test_a(): pass"})
    project.configure("project.name = 'My-Project'")
    install(project, {f"{name}.py": "theirs = 1"})
    project.run().expect(code)


@pytest.mark.parametrize("flags", [(), ("-s",)], ids=["with names", "stripped"])
def test_an_extension_that_is_older_than_a_header(project, flags):
    project.write({**SOURCES, "pyproject.toml": NO_BUILD, "csrc/for_a_jit.cu": ""})
    library = f"src/ext/_core{SUFFIX}"
    subprocess.run(
        ["cc", "-shared", "-fPIC", *flags, f"-I{INCLUDE}", "csrc/core.c", "-o", library], cwd=project.root, check=True
    )
    project.run().expect(0)
    later = (project.root / library).stat().st_mtime + 1
    os.utime(project.root / "csrc/for_a_jit.cu", (later, later))
    project.run().expect(10 if flags else 0)
    os.utime(project.root / "csrc/for_a_jit.cu", (1, 1))
    os.utime(project.root / "csrc/value.h", (later, later))
    project.run().expect(10, f"{library}, which is older than its source csrc/value.h")
    project.run("--no-build").expect(0)
