"""``kernlane init``, and the settings that it writes."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from harness import REPOSITORY, needs
from kernlane._commands.init import source
from kernlane._config.requirements import own_requirements
from kernlane._config.settings import BuildSettings, load_project
from kernlane._model.errors import UsageError
from samples import NATIVE

URL = "git+https://localhost/kernlane@abc"


def init(project, *flags):
    return project.kernlane("init", "--source", URL, *flags).expect(0)


def contents(project):
    return {
        str(path.relative_to(project.root)): path.read_bytes() for path in project.root.rglob("*") if path.is_file()
    }


def test_a_bare_project_gets_lanes_that_work_and_a_second_time_changes_nothing(project):
    project.write(NATIVE)
    (project.root / "pyproject.toml").unlink()
    before = contents(project)
    init(project, "--dry-run").expect(0, "would write noxfile.py", 'lane("tests", paths=["tests"]')
    assert contents(project) == before
    init(project)
    after = contents(project)
    assert "wrote" not in init(project).output
    assert contents(project) == after
    assert load_project(project.root).settings.requirements == (f"kernlane[lanes] @ {URL}", "cmake", "ninja")
    run = project.start_module("nox", "--no-venv", "-s", "coverage", out=".kernlane/out/coverage").finish().expect(0)
    assert run.covered >= project.marked_lines("hit")


def test_the_lanes_suit_the_project(inline):
    inline.write({"lib/__init__.py": "", "tests/test_a.py": ""})
    assert "compile-only" not in (output := init(inline, "--dry-run").expect(0, "nothing that Kernlane builds").output)
    assert "perf" not in output
    inline.write({"lib/op.py": "import triton.language as tl", "speed/test_a.py": "def test_a(n, time_kernel): pass"})
    inline.write({"tests/test_a.py": "from torch.testing._internal.common_utils import TestCase"})
    init(inline).expect(0, "Next, run: nox -s tests")
    assert load_project(inline.root).settings.requirements[1:] == ("expecttest",)
    assert re.findall(r'lane\("(.*?)"', (inline.root / "noxfile.py").read_text()) == [
        "tests",
        "coverage",
        "compile-only",
        "nightly",
        "sanitize",
        "sanitize-cuda",
        "perf",
    ]
    assert 'sanitize=["guard"], default=False)' in (inline.root / "noxfile.py").read_text()


def test_the_sanitizers_of_a_gpu_join_ci_if_it_has_one(inline):
    runners = ("ubuntu-latest", "${{ matrix.gpu }}", "linux-amd-gpu", "[self-hosted, 'nvidia-h100']  # Ours.")
    inline.write({".github/workflows/ci.yml": "".join(f"    runs-on: {runner}\n" for runner in runners)})
    inline.write({"csrc/op.cu": "", "tests/test_a.py": ""})
    init(inline).expect(0)
    text = (inline.root / "noxfile.py").read_text()
    in_ci = re.findall(r'lane\("(.*?)".* runs_on=\["self-hosted", "nvidia-h100"], tags=\["(.*)"]', text)
    assert in_ci == [("sanitize", "pr"), ("sanitize-cuda", "nightly")]


def test_nothing_is_guessed_that_could_block_a_run(inline):
    files = ["requirements.txt", "requirements-test.txt", "requirements-test-cuda.txt", "requirements-test-rocm.txt"]
    inline.write(
        {
            **dict.fromkeys(files, ""),
            "optional/CMakeLists.txt": NATIVE["CMakeLists.txt"],
            "setup.py": "setup(install_requires=computed())",
        }
    )
    inline.write({".gitmodules": '[submodule "gone"]\n\tpath = gone\n'})
    inline.commit()
    init(inline).expect(
        0, 'set source = "optional"', "of requirements-test-cuda.txt, requirements-test-rocm.txt, add", "computes"
    )
    settings = load_project(inline.root).settings
    assert settings.build == BuildSettings()
    assert settings.requirements[1:] == ("-r", "requirements-test.txt", "-r", "requirements.txt")


@pytest.mark.parametrize("has_an_empty_submodule", [False, True])
def test_ctest_is_set_where_the_tests_can_be_built(inline, has_an_empty_submodule):
    inline.write({**NATIVE, "CMakeLists.txt": NATIVE["CMakeLists.txt"] + "add_test(NAME a COMMAND true)"})
    inline.commit()
    if has_an_empty_submodule:
        inline.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},ext/framework")
    output = init(inline).expect(0, "is built with CMake").output
    assert load_project(inline.root).settings.build.ctest is not has_an_empty_submodule
    assert ("these submodules are empty: ext/framework" in output) is has_an_empty_submodule


OWN_NOXFILE = "import nox\n@nox.session(venv_backend='none')\ndef coverage(session): print('their own')"
OWN_TASKS = "from invoke import Collection, task\n@task\ndef build(c): print('their own')\n"


@pytest.mark.parametrize(
    "tasks", [OWN_TASKS, f"{OWN_TASKS}namespace = Collection(build)"], ids=["implicit", "explicit"]
)
def test_it_sits_beside_what_is_there(project, tasks):
    project.write({".github/workflows/kernlane-nightly.yml": "theirs"}, noxfile=OWN_NOXFILE, tasks=tasks)
    (project.root / "pyproject.toml").write_bytes(b"# Their comment\r\n[tool.black]  # and another\r\nline-length = 99")
    (project.root / "tasks.py").chmod(0o750)
    before = contents(project)
    init(project).expect(0, "left .github/workflows/kernlane-nightly.yml as it is")
    after = contents(project)
    assert [name for name in before if not after[name].startswith(before[name])] == []
    assert (
        b"\n" not in after["pyproject.toml"].replace(b"\r\n", b""),
        (project.root / "tasks.py").stat().st_mode & 0o777,
    ) == (True, 0o750)
    assert "kernlane run" not in project.start_module("nox").finish().expect(0, "their own").output
    project.start_module("nox", "--list").finish().expect(0, "- kernlane-coverage")
    project.start_module("invoke", "build", "kernlane.check").finish().expect(0, "their own", "accounted for")
    for tool, args in (("nox", []), ("invoke", ["build"])):
        hidden = f"import runpy, sys; sys.modules['kernlane'] = None; runpy.run_module('{tool}', run_name='__main__')"
        assert b"their own" in subprocess.check_output([sys.executable, "-c", hidden, *args], cwd=project.root)


def test_cmake_files_in_a_subfolder_and_submodules(project):
    cmake = NATIVE["CMakeLists.txt"].replace("csrc/", "")
    project.write({**NATIVE, "csrc/CMakeLists.txt": cmake, "tests/requirements.txt": ""})
    project.write(
        {".gitmodules": '[submodule "a"]\n\tpath = third/a\n', "third/a/CMakeLists.txt": cmake, "third/a/test_a.py": ""}
    )
    (project.root / "CMakeLists.txt").unlink()
    init(project).expect(0, "is built with CMake (from csrc)")
    settings = load_project(project.root).settings
    assert (settings.build.source, settings.build.required_paths) == ("csrc", ())
    assert settings.requirements[-2:] == ("-r", "tests/requirements.txt")
    assert project.run("tests", "--coverage").expect(0).covered >= project.marked_lines("hit")


def test_the_projects_own_requirements(inline):
    inline.configure(
        """
        build-system.requires = ["nanobind"]
        project.name = "My_Lib"
        project.dependencies = ["numpy"]
        project.optional-dependencies = {gpu = ["triton"], test = ["my-lib[gpu,test]", "scipy"], docs = ["sphinx"]}
        dependency-groups = {test = [{include-group = "Base"}, "my.lib"], base = ["hypothesis"]}
        """
    )
    init(inline)
    assert own_requirements(load_project(inline.root)) == ["nanobind", "numpy", "triton", "scipy", "hypothesis"]
    inline.write({"pyproject.toml": "[tool.kernlane.environment]\nextras = ['tset']"})
    with pytest.raises(UsageError, match="the project has no 'tset'"):
        own_requirements(load_project(inline.root))


@pytest.mark.parametrize(
    ("record", "url"),
    [
        ({"url": "file:///a%20b/kernlane", "dir_info": {"editable": True}}, "file:///a%20b/kernlane"),
        (
            {"url": "https://me:token@localhost/k", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "git+https://localhost/k@abc",
        ),
        (
            {"url": "ssh://git@localhost/k", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "git+ssh://git@localhost/k@abc",
        ),
    ],
)
def test_kernlane_is_installed_from_where_this_copy_came(tmp_path, monkeypatch, record, url):
    (info := tmp_path / "kernlane-0.dist-info").mkdir()
    (info / "direct_url.json").write_text(json.dumps(record))
    monkeypatch.syspath_prepend(tmp_path)
    assert source.requirement() == f"kernlane[lanes] @ {url}"


def test_the_workflows_have_the_steps_that_this_repository_tests(inline):
    def commands(path):
        jobs = yaml.safe_load(path.read_text())["jobs"].values()
        steps = (
            step for job in jobs for step in job.get("steps", ()) if not step.get("name", "").startswith("Install")
        )
        return [step["run"].replace("ci/with-tools ", "").replace("ci/", "") for step in steps if "run" in step]

    init(inline)
    for ours in (REPOSITORY / ".github/workflows").iterdir():
        assert commands(inline.root / f".github/workflows/kernlane-{ours.name}") == commands(ours)


@pytest.mark.parametrize(
    "linter", [pytest.param(words, marks=needs(words[0])) for words in (["actionlint"], ["zizmor", "--offline", "."])]
)
def test_the_workflows_pass_their_linters(project, linter):
    project.commit()
    init(project)
    done = subprocess.run(linter, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
