"""Each mistake gives exit 4, with the place, the value and the likely fix, and no traceback."""

import pytest

from kernlane._model.errors import UsageError
from kernlane._plugin.selection.marker import declaration_of

SUITE = {"examples/gemm/test_gemm.py": "def test_it(): pass"}


@pytest.mark.parametrize(
    ("args", "phrases"),
    [
        ("", ["COMMAND", "kernlane --help"]),
        ("rnu", ["'rnu'", "Did you mean 'run'?"]),
        ("run --covrage", ["'--covrage'", "Did you mean '--coverage'?"]),
        ("run --tb=short", ["'--tb'", "flags for pytest go after `--`"]),
        ("run --workers many", ["--workers", "'many'", "whole number"]),
        ("run --workers -1", ["--workers", "'-1'"]),
        ("run --timeout nan", ["--timeout", "'nan'", "seconds"]),
        ("run --runner xdsit", ["--runner", "Did you mean 'xdist'?"]),
        ("run --dirs gem", ["--dirs", "'gem'", "Did you mean 'gemm'?"]),
        ("run --dirs ..", ["--dirs", "'..'", "Choose from: gemm"]),
        ("run --dirs ,", ["--dirs", "names nothing"]),
        ("run exmaples", ["'exmaples'", "Did you mean 'examples'?"]),
        ("run --devices cdua", ["--devices", "Did you mean 'cuda'?"]),
        ("run --devices cpu:2x10G", ["--devices cpu:2x10G", "'10G'", "'10GiB'", "'10GB'"]),
        ("run --devices cpu:0x1GiB", ["cpu:2x10GiB"]),
        ("run --devices cuda:3-1", ["'3-1'", "cuda:0,2-4"]),
        ("run --fail-under 80", ["--fail-under", "Add --coverage"]),
        ("run --coverage --fail-under 101", ["'101'", "0 to 100"]),
        ("run --coverage --coverage-sources exampels", ["--coverage-sources", "Did you mean 'examples'?"]),
        ("run --runner xdist --retries 1", ["--retries needs the pool"]),
        ("run --workers 0 --timeout 5", ["--timeout needs the pool"]),
        ("run --out pyproject.toml", ["--out", "Name a folder"]),
        ("run --rounds 0", ["--rounds", "from 1 up"]),
        ("lease", ["no command"]),
        ("lease true", ["'true'", "The command goes after `--`"]),
        ("lease --memory 3 -- true", ["--memory", "'3GiB'"]),
        ("lease -- no-such-program", ["'no-such-program'", "PATH"]),
        ("build", ["no CMakeLists.txt"]),
        ("merge nowhere --out merged", ["nowhere/results.json", "--out"]),
    ],
)
def test_command_line(inline, args, phrases):
    inline.write(SUITE)
    inline.kernlane(*args.split()).expect(4, *phrases)


@pytest.mark.parametrize(
    ("args", "phrases"),
    [
        ("run examples/gemm/test_gemm.py::test_nothing", ["not found", "test_nothing"]),
        ("run --workers 2 --pdb", ["--pdb", "Drop --workers"]),
        ("run -- --no-such-flag", ["--no-such-flag"]),
        ("run -- -k (", ["-k"]),
    ],
)
def test_what_only_pytest_can_refuse(project, args, phrases):
    project.write(SUITE)
    project.kernlane(*args.split()).expect(4, *phrases)


def test_a_fresh_process_exits_with_the_code(project):
    project.start("run", "--covrage").finish().expect(4, "'--covrage'", "Did you mean '--coverage'?")


@pytest.mark.parametrize(
    ("toml", "phrases"),
    [
        ("[tool.kernlane]\nexmaples = 'x'", ["pyproject.toml:2", "tool.kernlane.exmaples", "Did you mean 'examples'?"]),
        ("[tool.kernlane]\npreload = 'torch'", ["pyproject.toml:2", "'torch'", "a list of strings"]),
        ("[tool.kernlane]\nbuild = 1", ["tool.kernlane.build is 1", "[tool.kernlane.build]"]),
        ("[tool.kernlane.covrage]\n[tool.kernlane.build]\ntype = 1", ["toml:1", "'coverage'", "toml:3", "in quotes"]),
        (
            "[tool.kernlane.devices.npu]\nids = []\nmemory = '64G'",
            ["toml:2", "[0, 1]", "toml:3", "'64GiB'", "key 'env'"],
        ),
        ("[tool.kernlane.devices.cpu]\nids = [0]\nmemory = '1GB'\nenv = 'A'", ["Rename the pool"]),
        ("[tool.kernlane.capabilities.a]\nhook = 'f'\nenv = {A = 1}", ["toml:2", "package.module:name", "toml:3"]),
        ("[tool.kernlane", ["pyproject.toml", "TOML"]),
    ],
)
def test_config(inline, toml, phrases):
    inline.write({**SUITE, "pyproject.toml": toml})
    inline.run().expect(4, *phrases)


def test_a_module_to_preload_that_does_not_exist(project):
    project.write({**SUITE, "pyproject.toml": "[tool.kernlane]\npreload = ['trch']"})
    project.run().expect(4, "tool.kernlane.preload", "'trch'")


def marked(arguments):
    return f"import pytest\n@pytest.mark.kernlane({arguments})\ndef test_marked(): pass"


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("memory='31 gigs'", ["'31 gigs'", "'31GiB'"]),
        ("memory=31", ["31 is not a size"]),
        ("memroy='1GiB'", ["Did you mean 'memory'?"]),
        ("count=0", ["count is 0"]),
        ("requires='hopper'", ["test_marked: pytest.mark.kernlane(requires=...): 'hopper' is not a target"]),
    ],
)
def test_marker(pytester, monkeypatch, arguments, phrases):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(test_a=marked(arguments))
    [item], _ = pytester.inline_genitems("-p", "kernlane._plugin")
    with pytest.raises(UsageError) as raised:
        declaration_of(item)
    assert all(phrase in str(raised.value) for phrase in ["test_a.py::test_marked", *phrases])


@pytest.mark.parametrize("runner", ["pool", "xdist"])
@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("memroy='1GiB'", ["Did you mean 'memory'?"]),
        ("capability='sdma'", ["'sdma' is not declared", "[tool.kernlane.capabilities.sdma]"]),
    ],
)
def test_a_bad_marker_is_the_runs_reason(project, runner, arguments, phrases):
    project.write(SUITE, test_a=marked(arguments))
    run = project.run("--runner", runner, "--workers", "1")
    assert run.code == 4
    assert all(phrase in run.results["reason"] for phrase in ["test_a.py::test_marked", *phrases])


def test_a_damaged_history_is_set_aside_and_a_newer_one_is_left_alone(project):
    project.write({**SUITE, ".kernlane/history.json": '{"version": 1, "mod'})
    project.run().expect(0, "is damaged")
    assert (project.root / ".kernlane/history.damaged").exists()
    project.write({".kernlane/history.json": '{"version": 2}'})
    project.run().expect(4, "format version 2", "Upgrade")


def test_the_coverage_report_never_replaces_a_folder_of_the_users(inline):
    inline.write({**SUITE, "coverage/precious.txt": "mine"})
    inline.run("--coverage", "--out", ".").expect(4, "holds other files")
    assert (inline.root / "coverage/precious.txt").exists()
