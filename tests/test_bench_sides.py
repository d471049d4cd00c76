"""Each side of ``kernlane bench`` runs its own code, and the same benchmarks."""

import pytest

from comparisons import bench, findings
from samples import TIMED


@pytest.fixture(autouse=True)
def _project(project):
    project.write(TIMED)


def timing(cost, first=""):
    return f"import os, runpy, clock\n{first}\ndef test_kernel(time_kernel): time_kernel(clock.spend, {cost})"


def test_code_beside_the_project_is_the_bases_own(project):
    project.env["PYTHONPATH"] = str(project.root.parent / "beside")
    project.write({"../beside/near.py": "COST = 0.001"}, test_speed=timing("near.COST", "import near"))
    project.git("init", "-q", "-b", "main", "..")
    project.git("add", ".", "../beside")
    project.git("commit", "-qm", "Base")
    project.write({"../beside/near.py": "COST = 0.004"})
    bench(project).expect(12, "0.250")


@pytest.mark.parametrize("file", ["src/single.py", "single.py", "src/space/part.py", "python/space/part/__init__.py"])
def test_modules_and_namespace_packages_win_over_an_installed_copy(project, file):
    inside = file.removeprefix("src/").removeprefix("python/")
    name = inside.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    project.env |= {"PYTHONPATH": str(project.root.parent / "site-packages")}
    project.write(
        {file: "COST = 0.001", f"../site-packages/{inside}": "COST = 1", "../site-packages/space/other.py": ""}
    )
    project.write({"test_speed.py": "", "tests/test_speed.py": timing(f"{name}.COST", f"import space.other, {name}")})
    project.commit()
    project.write({file: "COST = 0.004"})
    bench(project).expect(12, "0.250")


def test_a_file_that_is_run_by_its_path(project):
    project.env |= {"PWD": str(project.root), "TREE": str(project.root)}
    cost = "runpy.run_path(os.environ['{}'] + '/example.py')['COST']"
    project.write(example="COST = 0.001", test_speed=timing(cost.format("PWD")))
    project.commit()
    project.write(example="COST = 0.004")
    bench(project).expect(12, "0.250")
    project.write(test_speed=timing(cost.format("TREE")))
    project.commit()
    bench(project).expect(10, "example.py from the working tree")


def test_absolute_paths_in_ids_and_arguments(project):
    test = """
        import clock, pytest
        @pytest.mark.parametrize("file", [__file__], ids=[__file__])
        def test_file(time_kernel, file): time_kernel(clock.spend, 0.001)
    """
    project.write(test_paths=test)
    project.commit()
    bench(project, "--", f"--ignore={project.root}/test_speed.py").expect(0)
    assert findings(project) == {f"test_file[{project.root}/test_paths.py]": "same"}


def test_pytest_benchmarks_options(project):
    options = "-p pytest_benchmark.plugin --benchmark-only --benchmark-max-time=1.0"
    project.configure(f'[tool.pytest.ini_options]\naddopts = "{options}"')
    project.write(
        conftest="import clock\ndef pytest_configure(config): assert config.option.benchmark_max_time == '1.0'"
    )
    project.commit()
    project.write({"src/lib/__init__.py": "COST = 0.004"})
    bench(project).expect(12, "0.250")


def test_a_conftest_that_can_not_be_imported(project):
    project.commit()
    project.write(conftest="import gone")
    bench(project).expect(12, "in the current revision: no benchmark can run", "No module named 'gone'")
    project.commit()
    project.write(gone="import clock")
    bench(project).expect(5, "in the base revision: no benchmark can run")


def test_plain_pytest_does_not_collect_the_base(project):
    project.configure('[tool.pytest.ini_options]\nnorecursedirs = ["build"]\npythonpath = ["src"]')
    project.commit()
    bench(project).expect(0)
    project.start_module("pytest", "-p", "kernlane._plugin").finish().expect(0, "1 passed")
