"""``run.log`` says what a command decided, and why."""

import sys

import pytest

from comparisons import OUT
from harness import eventually
from kernlane._commands.command_log import command_log
from kernlane._model.errors import MissingError, UsageError
from kernlane._os import git
from kernlane._os.log import log, log_once
from samples import TIMED


def assert_logged(folder, *phrases):
    """The phrases are in the log, in this order."""
    rest = whole = (folder / "run.log").read_text()
    for phrase in phrases:
        assert phrase in rest, whole
        rest = rest.partition(phrase)[2]


def test_it_starts_afresh_masks_secrets_and_ends_with_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hunter2-hunter2")
    for _ in range(2):
        with command_log(tmp_path, "run", ["--token=hunter2-hunter2"]):
            for _ in range(3):
                log_once("polled")
    log.info("afterwards")
    _, arguments, polled = (tmp_path / "run.log").read_text().splitlines()
    assert arguments.endswith("['--token=***']")
    assert polled.endswith(" command: polled")


@pytest.mark.parametrize(
    ("error", "phrases"),
    [(MissingError("no GPU"), ["exit code 11: no GPU"]), (KeyError("bug"), ["Traceback", "KeyError: 'bug'"])],
)
def test_it_has_the_error_that_ended_the_command(tmp_path, error, phrases):
    with pytest.raises(type(error)), command_log(tmp_path, "run", []):
        raise error
    assert_logged(tmp_path, *phrases)


def test_a_folder_in_its_place(tmp_path):
    (tmp_path / "run.log").mkdir()
    with pytest.raises(UsageError, match="Name a folder you can write"), command_log(tmp_path, "run", []):
        pass


def test_it_is_no_change_to_the_project(inline):
    inline.commit()
    inline.write({"reports/run.log": "", "reports/data.txt": ""})
    assert git.differing(inline.root, "HEAD") == {"reports/data.txt"}


def test_of_a_run_and_its_merge(project):
    project.write(test_a="def test_a(): pass\ndef test_b(): assert False")
    project.write({".kernlane/history.json": "[damaged"})
    project.commit()
    run = project.run("--devices", "cpu:1x1GiB", "--changed", "HEAD", "--isolate", "test").expect(1)
    assert_logged(
        run.out,
        "changed='HEAD'",
        "devices: cpu:0 (CPU, 1 GiB)",
        "history.json is damaged",
        "build: none",
        "2 selected",
        "note: --changed runs everything, since there is no dependency map",
        "exit code 1: ",
    )
    merged = project.kernlane("merge", ".kernlane/out/default", "--out", "out").expect(1)
    assert_logged(merged.out, ".kernlane/out/default has exit code 1", "note: --changed", "exit code 1: ")


def test_of_a_comparison_that_waits(project):
    project.write(TIMED)
    project.commit()
    hold = "from signal_box import *; tell('held'); wait_for('go')"
    project.start("lease", "--", sys.executable, "-c", hold)
    project.wait_for("held")
    started = project.start("bench", "--base", "HEAD")
    eventually(lambda: "waiting for" in started.output or started.process.poll() is not None)
    project.tell("go")
    started.finish().expect(0)
    assert_logged(
        project.root / OUT,
        "the base revision is in",
        "kernlane bench is waiting for sole use on cpu:0, behind a place for python",
        "kernlane bench holds sole use on cpu:0",
        "test_speed.py::test_kernel: ",
        "kernlane bench lets go",
        "exit code 0",
    )
