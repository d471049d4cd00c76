"""What the lanes' environment installs, and what happens when Nox's private names change."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nox
import pytest

from kernlane._cli import nox_internals
from kernlane._cli.lane_venv import shared_python
from kernlane._config.requirements import own_requirements
from kernlane._config.settings import project_at
from kernlane._model.errors import MissingError, UsageError


def wanting_the_test_group(root, groups):
    (root / "pyproject.toml").write_text(
        f"""
        project = {{name = "lib", optional-dependencies = {{gpu = ["triton", "lib[gpu]"]}}}}
        dependency-groups = {groups}
        tool.kernlane.environment.groups = ["Test"]
        """
    )
    return project_at(root)


def test_a_group_may_include_groups_and_the_projects_extras(tmp_path):
    project = wanting_the_test_group(tmp_path, '{test = [{include-group = "a.b"}, "scipy"], A_b = ["Lib[gpu]"]}')
    assert own_requirements(project) == ["triton", "scipy"]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("{tests = []}", "the project has no 'Test'. Did you mean 'tests'"),
        ('{test = [{include-group = "gone"}]}', "'gone' not found"),
        ('{test = [{include-group = "test"}]}', "includes itself"),
        ('{test = "scipy"}', "the dependency group 'Test' is not valid"),
        ('{test = ["not a requirement"]}', "not a requirement"),
    ],
)
def test_a_bad_group_is_explained(tmp_path, groups, message):
    with pytest.raises(UsageError, match=message):
        own_requirements(wanting_the_test_group(tmp_path, groups))


def test_a_bare_invoke_is_told_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "kernlane._config.requirements")
    monkeypatch.setitem(sys.modules, "dependency_groups", None)
    with pytest.raises(MissingError, match="pip install packaging dependency-groups"):
        shared_python(wanting_the_test_group(tmp_path, "{test = []}"))


def test_lanes_and_tasks_load_without_the_libraries_that_read_files():
    absent = ["msgspec", "dependency_groups"]
    code = f"import sys; import nox; sys.modules.update(dict.fromkeys({absent})); import kernlane.nox, kernlane.tasks"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""


def test_a_nox_that_has_changed_its_private_names_is_named(monkeypatch):
    session = SimpleNamespace(virtualenv=SimpleNamespace(), bin_paths=None)
    monkeypatch.delattr(nox.registry, "get")
    with pytest.raises(MissingError, match=r"with Nox \d+\.\d+.*read its command line .*_runner"):
        nox_internals.command_line(session)
    with pytest.raises(MissingError, match="where a session looks for programs"):
        nox_internals.look_for_programs_in(session, Path("bin"))
    with pytest.raises(MissingError, match="list its sessions"):
        nox_internals.registered_sessions()
