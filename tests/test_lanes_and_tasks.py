"""Real Nox and real Invoke."""

import json
import re
import subprocess
import sys

import pytest

from harness import REPOSITORY
from samples import NATIVE
from wheels import write_wheel

NOXFILE = """
    import nox
    from kernlane.nox import lane, use_environment

    lane("examples", paths=["examples"], workers=1, pytest_args=["-k", "not slow and not huge"], tags=["pr"])
    lane("covered", paths=["examples"], dirs=["norm"], coverage=True, env={"MODE": ["a"]})
    lane("typo", covrage=True)

    @nox.session(venv_backend="none")
    def one(session):
        use_environment(session)
        session.run("python", "-c", "import marker; print('version', marker.VERSION)")
    nox.session(name="two", venv_backend="none")(one.func)
"""


@pytest.fixture
def project(project):
    project.write({"noxfile.py": NOXFILE, "tasks.py": "from kernlane.tasks import namespace"})
    for name in ("gemm", "norm", "rope"):
        tests = f"import {name}\ndef test_{name}(): pass\ndef test_{name}_slow(): pass"
        project.write({f"examples/{name}/test_it.py": tests, f"examples/{name}/{name}.py": "x = 1"})
    return project


def nox(project, *args):
    return project.start_module("nox", *args, out=f".kernlane/out/{args[1]}").finish()


def inv(project, *args, out="device-test"):
    return project.start_module("invoke", *args, out=f".kernlane/out/{out}").finish()


def test_a_lane_prints_its_command_and_passes_flags_on(project):
    flags = "--workers 1 --size full --out .kernlane/out/examples --dirs gemm"
    command = f"kernlane run examples {flags} -- -k 'not slow and not huge' -v"
    run = nox(project, "-s", "examples", "--", "--dirs", "gemm", "--", "-v").expect(0, command)
    assert run.outcomes == {"test_gemm": "passed"}


def test_paths_on_the_command_line_replace_the_lanes(project):
    assert nox(project, "-s", "examples", "--", "examples/rope").expect(0).outcomes == {"test_rope": "passed"}


def test_a_failing_lane_names_its_exit_code(project):
    nox(project, "-s", "examples", "--", "--devices", "cuda").expect(1, "exit code 11")
    nox(project, "-s", "typo").expect(1, "exit code 4", "lane 'typo'", "Did you mean '--coverage'?")


def pin_marker(project, version):
    write_wheel(project.root, "marker", version)
    project.write({"ci/pins.txt": f"./marker-{version}-py3-none-any.whl"})


def test_sessions_share_one_environment_that_follows_its_requirements(project):
    project.write({"pyproject.toml": "[tool.kernlane]\nrequirements = ['--no-index', '-r', 'ci/all.txt']"})
    project.write({"ci/all.txt": "-r pins.txt  # nested"})
    pin_marker(project, 1)
    run = nox(project, "-s", "one", "two").expect(0)
    assert [run.output.count(phrase) for phrase in ("creating the", "installing", "version 1")] == [1, 1, 2]
    pin_marker(project, 2)
    nox(project, "-s", "one", "-R").expect(0, "version 1")
    assert "creating" not in nox(project, "-s", "one").expect(0, "version 2").output


def test_with_no_network_a_lane_runs_in_the_current_environment(project):
    project.write({"pyproject.toml": "[tool.kernlane]\nrequirements = ['--no-index', 'absent']"})
    nox(project, "-s", "examples", "--no-venv").expect(0, "3 passed")
    assert not (project.root / ".nox/kernlane").exists()


def test_the_manual_lists_this_repositorys_lanes():
    listing = subprocess.check_output([sys.executable, "-m", "kernlane", "matrix"], cwd=REPOSITORY)
    table = (REPOSITORY / "docs/lanes.md").read_text().partition("| Lane | Runs |")[2].partition("\n\n")[0]
    listed = {name for row in table.splitlines()[2:] for name in re.findall("`(.+?)`", row.split("|")[1])}
    assert {job["session"] for job in json.loads(listing)["include"]} == listed


@pytest.mark.parametrize("dirs", [("--dirs", "gemm,norm"), ("--dirs", "gemm", "--dirs", "norm")])
def test_device_test_takes_dirs_and_keeps_quoting(project, dirs):
    run = inv(project, "device-test", *dirs, "--", "-k", "slow and not rope").expect(0)
    assert list(run.outcomes) == ["test_gemm_slow", "test_norm_slow"]


def test_tasks_keep_the_exit_code(project):
    inv(project, "device-test", "--dirs", "gem").expect(4, "Did you mean 'gemm'?")
    inv(project, "coverage").expect(4, "no lane")


def test_the_coverage_task_combines_lanes(project):
    nox(project, "-s", "covered").expect(0)
    inv(project, "device-test", "--dirs", "gemm", "--coverage").expect(0)
    for _ in range(2):
        run = inv(project, "coverage", out="combined").expect(0)
        assert run.covered == {("examples/gemm/gemm.py", 1), ("examples/norm/norm.py", 1)}
    run = inv(project, "coverage", "--lanes", "covered", "--fail-under", "90", out="combined").expect(12)
    assert run.covered == {("examples/norm/norm.py", 1)}


def test_build_and_clean(project):
    project.write(NATIVE)
    inv(project, "build").expect(0, "built demo/libdemo.so")
    project.run("tests").expect(0, "the plain build is up to date")
    inv(project, "clean").expect(0)
    assert {path.name for path in (project.root / ".kernlane").iterdir()} == {".gitignore", "history.json"}


def test_lease_and_devices(project):
    show = [sys.executable, "-m", "invoke", "devices"]
    inv(project, "lease", "--memory", "1GiB", "--", *show).expect(0, "1 GiB held", "busy")
    inv(project, "lease", "--", "sh", "-c", "exit 7").expect(7)


def test_a_lane_has_its_own_size_in_ci_too(project):
    project.env["CI"] = "true"
    assert nox(project, "-s", "examples").results["size"] == "full"


def test_the_check_task(project):
    project.write({"examples/gemm/forgotten.py": ""})
    inv(project, "check").expect(12, "forgotten.py: nothing runs this example")


def test_nox_and_invoke_need_none_of_kernlanes_dependencies():
    """They run before the environment that has those is set up."""
    absent = ["coverage", "gcovr", "psutil", "pynvml", "pytest", "yaml"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import kernlane.nox, kernlane.tasks"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""


def test_the_merge_and_repro_tasks(project):
    for index in (1, 2):
        project.run("--shard", f"{index}/2", "--out", f"out{index}").expect(0)
    assert len(inv(project, "merge", "--folders", "out1,out2", out="merged").expect(0).tests) == 6
    inv(project, "repro", "out1/results.json", "--dry-run").expect(0, "--tests-of=out1/results.json")
