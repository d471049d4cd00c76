"""The known libraries are imported during the build, and no test can tell."""

import psutil
import pytest

from kernlane._cli.parser import parse_run
from kernlane._config.settings import project_at
from kernlane._pool.channel import Channel
from kernlane._pool.launch import Launch
from samples import NATIVE

NUMPY = """
    import os
    from signal_box import log
    log("import")
    THREADS = os.environ["OMP_NUM_THREADS"]  # covered
    WHOSE = "installed"
"""


@pytest.fixture
def installed(project):
    """A folder outside the project, whose modules take the place of the real libraries."""
    folder = project.root.parent / "installed"
    project.write({"../installed/numpy.py": NUMPY})
    (folder / "signal_box.py").write_text(
        (project.root / "signal_box.py").read_text().replace("Path(__file__).parent", f"Path({str(project.root)!r})")
    )
    project.env["PYTHONPATH"] = str(folder)
    return folder


def test_a_library_is_imported_once_and_then_joins_the_run(project, installed):
    project.write(test_a="import os, numpy\ndef test_it(): assert os.environ['KERNLANE_SIZE'] == 'small'")
    project.run("--workers", "2", "--size", "small").expect(0, "1 passed")
    assert project.log == ["import"]


def test_a_wrong_guess_at_the_threads_is_undone(project, installed):
    project.env["OMP_NUM_THREADS"] = "1"
    project.write(
        conftest="import os\nos.environ['OMP_NUM_THREADS'] = '3'",
        test_a="import numpy\ndef test_it(): assert numpy.THREADS == '3'",
    )
    project.run().expect(0, "1 passed")
    del project.env["OMP_NUM_THREADS"]
    project.write(
        conftest="", test_a="import os, numpy\ndef test_it(): assert numpy.THREADS == os.environ['OMP_NUM_THREADS']"
    )
    project.run("--", "-p", "xdist", "-n", "1").expect(0, "1 passed")


def test_the_projects_own_copy_of_a_library_wins(project, installed):
    project.configure('[tool.pytest.ini_options]\npythonpath = ["src"]')
    project.write({"src/numpy/__init__.py": "WHOSE = 'ours'"})
    project.write(test_a="import numpy\ndef test_it(): assert numpy.WHOSE == 'ours'")
    project.run().expect(0, "1 passed")


def test_a_library_that_is_the_project_keeps_its_coverage(project):
    project.env["PYTHONPATH"] = str(project.root)
    project.write(numpy=NUMPY, test_a="import numpy\ndef test_it(): pass")
    assert project.marked_lines("covered") <= project.run("--coverage").expect(0).covered


def test_a_library_that_fails_to_import_is_named(project, installed):
    (installed / "numpy.py").write_text("raise OSError('no such library')")
    project.write(test_a="def test_it(): pass\ndef unused():\n    import numpy")
    assert "numpy is not preloaded, so each worker imports it: importing it raised" in project.run().expect(0).notes


@pytest.mark.parametrize(("first", "preloaded"), [("", True), ("os.environ['TRITON_INTERPRET'] = '1'", False)])
def test_triton_is_preloaded_unless_a_file_may_set_its_variables(project, installed, first, preloaded):
    (installed / "triton.py").write_text("")
    project.write(
        test_a=f"""
        import os, sys
        PRELOADED = "triton" in sys.modules
        {first}
        import triton
        def test_it(): assert PRELOADED is {preloaded}
        """
    )
    project.run().expect(0, "1 passed")


def test_a_module_in_a_folder_that_the_build_makes(project):
    project.env["PYTHONPATH"] = str(project.root / "made")
    generating = 'file(WRITE "${CMAKE_SOURCE_DIR}/made/generated.py" "")'
    project.write({**NATIVE, "CMakeLists.txt": NATIVE["CMakeLists.txt"] + generating}, conftest="import generated")
    project.run().expect(0, "1 passed")


def test_a_library_in_a_folder_that_the_build_makes(project):
    project.env["LD_LIBRARY_PATH"] = str(project.root / "made")
    placing = 'set_target_properties(demo PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_SOURCE_DIR}/made")'
    project.write({**NATIVE, "CMakeLists.txt": NATIVE["CMakeLists.txt"] + placing})
    project.write(conftest="import ctypes\nassert ctypes.CDLL('libdemo.so').answer() == 42")
    project.run().expect(0, "1 passed")


def test_an_interrupted_launch_leaves_no_process(project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = set(psutil.Process().children())
    with monkeypatch.context() as patch:  # A worker that runs this test has a channel of its own.
        patch.setattr(Channel, "send", interrupt)
        with pytest.raises(KeyboardInterrupt):
            Launch(project_at(project.root), parse_run([]))
    assert set(psutil.Process().children()) <= before
