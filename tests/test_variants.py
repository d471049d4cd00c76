"""Lanes that vary: their names, their jobs, and real Nox with real installers on local wheels."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache

import pytest
from nox import param

from harness import needs
from kernlane._cli import installers, interpreters, nox_internals
from kernlane._cli.invocation import assignments
from kernlane._cli.lane_venv import folder_for, shared_python
from kernlane._config.settings import project_at
from kernlane._config.variants import variants_of
from kernlane._model.errors import MissingError, UsageError
from kernlane.nox import bench_lane, lane
from wheels import write_wheel

THIS = "{}.{}".format(*sys.version_info)
# Stands in for Kernlane in the lanes' environments, which could not install its dependencies without a network.
REPORTER = """
import marker, os, pip, sys
print("ran", sys.argv[-1], "on %d.%d with" % sys.version_info[:2], marker.VERSION, "in", os.path.basename(sys.prefix))
"""


@cache
def another_python():
    for version in (f"3.{minor}" for minor in range(10, 16) if f"3.{minor}" != THIS):
        program, env = shutil.which(f"python{version}"), {**os.environ, "PYENV_VERSION": version}
        command = [program, "-c", "import ensurepip, sys; print(sys.executable)"]
        if program and (path := subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()):
            return version, path
    pytest.skip("there is no second Python")


def write_lanes(project, *lanes):
    project.write(noxfile="\n".join(["import nox", "from kernlane.nox import *", *lanes]))


def nox(project, *args):
    project.env["NOX_DOWNLOAD_PYTHON"] = "never"
    return project.start_module("nox", *args).finish()


@pytest.mark.parametrize("define", [lane, bench_lane])
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"python": 3.10}, "python has 3.1, but takes versions in quotes"),
        ({"python": "3.10, 3.13"}, "takes versions in quotes"),
        ({"python": []}, "python is empty"),
        ({"python": ["3.10", "3.10"]}, "python has '3.10' twice"),
        ({"env": ["A=1"]}, "must be a dict"),
        ({"env": {"A=1": ""}}, "env has the key 'A=1'"),
        ({"env": {"A": ["1", 2]}}, "env['A'] has 2, but takes text"),
        ({"env": {"KERNLANE_VARIANT": "x"}}, "which Kernlane sets"),
        ({"requirements": "a==1"}, "Write ['a==1']"),
        ({"requirements": ["a", ["b"]]}, "has 'a' beside lists"),
        ({"requirements": [["a"], [1]]}, "requirements has 1"),
    ],
)
def test_a_bad_value_names_its_lane(define, keywords, message):
    with pytest.raises(UsageError, match=f"lane 'mine' in the noxfile: .*{re.escape(message)}"):
        define("mine", **keywords)


def test_each_combination_has_names_of_its_own_that_are_safe_in_a_path():
    values = ["a b", "a-b", "../a", "", None, "unset", "x" * 300]
    every = variants_of(["3.10", "/opt/my python"], {"A": values}, [[], ["t>=3"], ["t<=3"]]).every()
    for names in [
        {each.suffix(with_python=True) for each in every},
        {each.variables["KERNLANE_VARIANT"] for each in every},
    ]:
        assert len(names) == 42
        assert [name for name in names if not re.fullmatch(r"[\w.-]{1,110}", name)] == []


def test_a_variants_name_depends_only_on_its_combination():
    [one] = variants_of("3.10", {"A": "1", "B": "2"}, ["t"]).every()
    other = variants_of(["3.10", "3.13"], {"B": ["2", "3"], "A": "1"}, [["t"]]).every()[0]
    assert one.variables == other.variables
    assert [each.variables for each in variants_of(None, {}, []).every()] == [{}]


def test_the_printed_command_has_the_variables_but_no_secret():
    words = assignments({"A": "x y", "B": None, "HUB_TOKEN": "0123456789"})
    assert " ".join(words) == "env -u B A='x y' HUB_TOKEN='***'"


def test_environments_are_shared_by_python_and_requirements():
    this = interpreters.current()
    other = replace(this, version="3.99.0", prefix="/other")
    assert [folder_for(base, []) for base in (this, replace(this, is_pinned=True), other)] == [
        "kernlane",
        "kernlane",
        "kernlane-3.99",
    ]
    bases = (this, other, replace(other, is_pinned=True))
    assert len({folder_for(base, added) for base in bases for added in ([], ["a"], ["b"])}) == 9


@pytest.mark.parametrize(
    ("version", "matches"),
    [
        ("3", True),
        ("3.10", True),
        ("3.10.4", True),
        ("3.1", False),
        ("3.10.40", False),
        ("3.10t", False),
        ("pypy3", False),
    ],
)
def test_versions(version, matches):
    assert interpreters.Interpreter("python", "/", "cpython", "3.10.4", "").is_version(version) == matches


@pytest.mark.parametrize("program", [sys.executable, "/bin/false", None])
def test_a_program_that_is_not_the_python_asked_for_is_missing(monkeypatch, program):
    monkeypatch.setattr(nox_internals, "find_python", lambda *_: program)
    with pytest.raises(interpreters.NotFound, match=r"Python 3\.99"):
        interpreters.find("3.99")


def test_choosing_the_installer(monkeypatch):
    monkeypatch.setenv("UV", sys.executable)
    for choice, found in {"": sys.executable, "uv": sys.executable, "pip": None}.items():
        monkeypatch.setenv("KERNLANE_INSTALLER", choice)
        assert installers.find_uv() == found
    monkeypatch.setenv("UV", "/absent")
    for choice, error in {"uv": MissingError, "conda": UsageError}.items():
        monkeypatch.setenv("KERNLANE_INSTALLER", choice)
        with pytest.raises(error, match="KERNLANE_INSTALLER is"):
            installers.find_uv()


def test_uv_is_given_pips_settings(tmp_path):
    listing = ":env:.index-url='file:///mine'\nglobal.index-url='file:///all'\ndownload.constraint='no'\n"
    listing += "install.find-links='\\nfile:///a\\nabsent\\n.'\nglobal.extra-index-url='file:///b file:///c'"
    assert installers.uv_variables(installers.pip_settings(listing), [], tmp_path) == {
        "UV_COMPILE_BYTECODE": "1",
        "UV_INDEX_URL": "file:///mine",
        "UV_FIND_LINKS": "file:///a,.",
        "UV_EXTRA_INDEX_URL": "file:///b file:///c",
        "UV_INDEX_STRATEGY": "unsafe-best-match",
    }
    assert "UV_INDEX_STRATEGY" not in installers.uv_variables({}, ["a"], tmp_path)


def test_the_matrix_names_sessions_as_nox_does(project):
    write_lanes(
        project,
        'lane("a", python=["3.10", "python3.13"], env={"FIXED": "1"}, shards=2)',
        'lane("b", python="3.12", env={"MODE": ["x", "y"]})',
        'bench_lane("c", python=["/opt/python"], requirements=[["t==1"], ["t==2"]])',
        'lane("b-x")',
    )
    jobs = json.loads(project.start("matrix").finish().expect(0).output)["include"]
    listed = json.loads(nox(project, "-l", "--json", "-s", "a", "b", "c", "b-x").expect(0).output)
    assert {job["session"] for job in jobs} == {each["session"] for each in listed}
    assert [(job["id"], job["python"]) for job in jobs[1:3]] == [("a-3.10-2of2", "3.10"), ("a-python3.13-1of2", "3.13")]
    assert [job.get("python") for job in jobs[4:]] == ["3.12", "3.12", None, None, None]
    assert len({job["id"] for job in jobs}) == len(jobs) == 9


@pytest.mark.skipif(not hasattr(param(), "tags"), reason="this Nox has no tags on cases")
def test_a_tag_on_one_case_of_an_ordinary_session_reaches_the_matrix(project):
    case = '@nox.parametrize("size", [nox.param(1, tags=["pr"]), 2])'
    write_lanes(project, "@nox.session", case, "def check(session, size): pass")
    jobs = json.loads(project.start("matrix", "--tag", "pr").finish().expect(0).output)["include"]
    assert [job["session"] for job in jobs] == ["check(size=1)"]


def test_each_session_has_its_variables_and_its_folder(project):
    write_lanes(
        project, f'lane("t", python=["{THIS}"], env={{"MODE": ["a", None]}}, workers=0)', 'lane("plain", workers=0)'
    )
    log = "signal_box.log([os.environ.get(name) for name in ('MODE', 'KERNLANE_VARIANT')])"
    project.write(test_a=f"import os, signal_box\ndef test_a(): {log}")
    project.env |= {"MODE": "outer", "KERNLANE_VARIANT": "outer"}
    run = nox(project, "--no-venv").expect(0, f"t-{THIS}(MODE='a') was successful", "$ env -u MODE KERNLANE_VARIANT=")
    first, second = re.findall(r"KERNLANE_VARIANT=(\S+) kernlane run", run.output)
    assert project.log == [str(each) for each in (["a", first], [None, second], ["outer", None])]
    assert len(list(project.root.glob(".kernlane/out/*/results.json"))) == 3
    assert (project.root / f".kernlane/out/t-{THIS}-a").is_dir()
    assert "ignor" not in run.output


def test_a_session_never_runs_on_what_it_does_not_name(project):
    write_lanes(
        project,
        'lane("t", python=["3.99"])',
        'lane("pinned", requirements=["pytest==1"])',
        'lane("plain")',
        'nox.session(name="own", venv_backend="none")(lambda session: use_environment(session))',
    )
    missing = "Python interpreter 3.99 not found"
    runs = [
        nox(project, "-s", "t", "--no-error-on-missing-interpreters").expect(0, "t-3.99 skipped", missing),
        nox(project, "-s", "plain", "own", "--force-python", "3.99", "--error-on-missing-interpreters").expect(
            1, "plain-3.99 failed", "own-3.99 failed"
        ),
        nox(project, "-s", "t-3.99", "pinned", "--no-venv").expect(1, f"--force-python {THIS}", "pytest==1 is wanted"),
        project.start("slurm", "t").finish().expect(11, "Python 3.99 was not found"),
    ]
    assert [run.output for run in runs if "kernlane run" in run.output] == []


@pytest.fixture
def offline(project, monkeypatch):
    """A project whose installers see only its own wheels, and those only through pip's configuration."""
    wheels = project.root.parent / "wheels"
    write_wheel(wheels, "kernlane", 1, files={"kernlane/__init__.py": "", "kernlane/__main__.py": REPORTER})
    for version in (1, 2):
        write_wheel(wheels, "marker", version)
    write_wheel(wheels, "strict", 1, requires=["marker==1"])
    for name in [name for name in project.env if name.startswith(("PIP_", "UV_", "PYTHONPATH"))]:
        monkeypatch.delenv(name, raising=False)
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    settings |= {"UV_CACHE_DIR": str(wheels.with_name("cache")), "UV_OFFLINE": "1", "UV_COMPILE_BYTECODE": "0"}
    project.env = {
        name: value for name, value in project.env.items() if not name.startswith(("PIP_", "UV_"))
    } | settings
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return project


@pytest.mark.parametrize("installer", ["pip", pytest.param("uv", marks=needs("uv"))])
def test_lanes_share_an_environment_in_which_their_requirements_win(offline, installer):
    offline.env["KERNLANE_INSTALLER"] = installer
    offline.configure("tool.kernlane.requirements = ['-r', 'ci/all.txt', '-c', 'ci/pins.txt']")
    offline.write({"ci/all.txt": "marker<2\n-r more.txt", "ci/more.txt": "kernlane", "ci/pins.txt": "marker==1"})
    write_lanes(
        offline,
        'new = {"requirements": ["-r", "new.txt"], "env": {"PYTHONPATH": None}}',
        'lane("a", **new)',
        f'lane("b", python="{THIS}", **new)',
    )
    offline.write({"new.txt": "marker==2"})
    run = nox(offline).expect(0, "the lane's marker==2 replaces the project's marker==1")
    assert re.findall(rf"ran \S+/(\w) on {THIS} with 2 in kernlane-{THIS}-", run.output) == ["a", "b"]
    assert [run.output.count(phrase) for phrase in ("creating", "installing", "with uv")] == [1, 1, installer == "uv"]
    offline.write({"new.txt": "marker==2\nstrict"})
    nox(offline, "-s", "a").expect(1, f"{installer} could not install", "marker==1")


def test_each_python_has_its_environment(offline):
    version, path = another_python()
    offline.env["KERNLANE_INSTALLER"] = "auto"
    offline.env["PATH"] = os.pathsep.join([os.path.dirname(path), offline.env["PATH"]])  # noqa: PTH120
    offline.configure("tool.kernlane.requirements = ['kernlane', 'marker']")
    write_lanes(offline, f'lane("t", python=["{THIS}", "3.99"], env={{"PYTHONPATH": None}})')
    nox(offline, "--extra-python", version, "-p", THIS, version).expect(
        0, f"/t-{THIS} on {THIS} with 2 in kernlane\n", f"/t-{version} on {version} with 2 in kernlane-{version}\n"
    )


def test_an_environment_is_remade_when_its_interpreter_has_changed(offline, monkeypatch):
    monkeypatch.setenv("KERNLANE_INSTALLER", "auto")
    offline.configure("tool.kernlane.requirements = ['marker']")
    project, this, other = project_at(offline.root), interpreters.current(), interpreters.describe(another_python()[1])
    with monkeypatch.context() as earlier:
        earlier.setattr(interpreters, "current", lambda: other)
        python = shared_python(project, other)
    assert interpreters.describe(shared_python(project)).identity == other.identity  # A task takes it as it is.
    assert shared_python(project, this, refresh=False) == python
    assert interpreters.describe(python).identity == this.identity
    assert subprocess.run([python, "-c", "import marker"]).returncode == 0


def test_the_backend_is_asked_and_an_edit_refreshes_the_environment(offline, monkeypatch):
    monkeypatch.setenv("KERNLANE_INSTALLER", "auto")
    hook = "def get_requires_for_build_wheel(): return ['marker==1']"
    write_wheel(offline.root.parent / "wheels", "backend", 1, files={"mesonpy.py": hook})
    offline.configure("build-system = {requires = ['backend'], build-backend = 'mesonpy'}")
    offline.configure("tool.kernlane.environment.project = true")
    show = [shared_python(project_at(offline.root)), "-B", "-c", "import marker; print(marker.VERSION)"]
    assert subprocess.check_output(show, text=True) == "1\n"
    offline.write({"pyproject.toml": "tool.kernlane.environment.project = true"})
    for version in (2, 1):
        offline.write({"setup.cfg": "[options]\ninstall_requires = file: run.txt", "run.txt": f"marker=={version}"})
        shared_python(project_at(offline.root))
        assert subprocess.check_output(show, text=True) == f"{version}\n"


@needs("uv")
def test_pip_installs_what_uv_would_refuse(offline, monkeypatch, capfd):
    monkeypatch.setenv("KERNLANE_INSTALLER", "uv")
    offline.configure("tool.kernlane.requirements = ['--prefer-binary', 'marker']")
    assert subprocess.run([shared_python(project_at(offline.root)), "-c", "import marker"]).returncode == 0
    assert "so pip installs them" in capfd.readouterr().out
