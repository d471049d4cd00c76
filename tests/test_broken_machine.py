"""A broken machine gets one line and an exit code of its own, and never a traceback or exit 1."""

import errno
import itertools
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest

from harness import PATIENCE, Run, eventually, every_runner, is_alive
from kernlane._config.state_folder import state_elsewhere
from kernlane._model.errors import MissingError
from kernlane._os import files
from kernlane._os.machine import as_a_broken_machine
from samples import NATIVE

MANY = "import pytest\n@pytest.mark.parametrize('n', range(300))\ndef test_a(n): pass"
FILL = "mount -t tmpfs -o size=256k tmpfs {0} && (cat /dev/zero > {0}/filler 2>/dev/null; true)"


def shell(project, line, *, mounts=False):
    """`run` in `line` stands for the command. With `mounts`, it has a mount namespace of its own."""
    prefix = ["unshare", "--mount", "--map-root-user"] * mounts
    if mounts and subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this host allows no mount namespaces")
    script = f'set -o pipefail; run() {{ {shlex.quote(sys.executable)} -m kernlane run "$@"; }}; {line}'
    if mounts:  # The namespace's root may not be the host's, whose private folder is in /tmp.
        script = f"export TMPDIR={shlex.quote(str(project.root.parent))}; {script}"
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(
        [*prefix, "bash", "-c", script], cwd=project.root, env=project.env, text=True, timeout=PATIENCE, **streams
    )
    assert "INTERNALERROR" not in done.stdout
    return Run(done.returncode, done.stdout, project.root / ".kernlane/out/default")


@pytest.mark.parametrize(
    ("number", "words"),
    [(errno.ENOSPC, "the disk is full"), (errno.EDQUOT, "is full"), (errno.EROFS, "Read-only"), (errno.EIO, "fails")],
)
def test_errors_of_the_machine_are_told_from_bugs(number, words):
    problem = as_a_broken_machine(OSError(number, os.strerror(number), "/some/file"))
    assert (problem.exit_code, words in str(problem), "/some/file" in str(problem)) == (11, True, True)
    assert as_a_broken_machine(OSError(errno.EBADF, "bad")) is as_a_broken_machine(ValueError()) is None


@pytest.mark.parametrize(
    "line",
    [
        f"mkdir d && {FILL.format('d')} && run --out d/out",
        f"mkdir d && {FILL.format('d')} && KERNLANE_LOCK_DIR=d run",
        f"mkdir d && {FILL.format('d')} && KERNLANE_LOCK_DIR=d run --workers 0",
        f"mkdir .kernlane && {FILL.format('.kernlane')} && run --out out",
        f"mkdir d && {FILL.format('d')} && run > d/log",
        f"mkdir d && {FILL.format('d')} && run -- --junitxml=d/own.xml",
        "run > /dev/full",
    ],
    ids=lambda line: line.rpartition("&& ")[2],
)
def test_a_full_disk(project, line):
    project.write(test_a=MANY)
    output = shell(project, line, mounts=True).expect(11).output
    assert output.count("kernlane: error: ") == 1
    assert "full" in output or "No space left" in output


@every_runner
def test_a_temporary_folder_that_fills_up_during_the_run(project, runner):
    project.write(test_a=f"def test_fills(tmp_path): (tmp_path / 'big').write_bytes(bytes(2**22))\n{MANY}")
    line = 'mkdir d && mount -t tmpfs -o size=1m tmpfs d && TMPDIR="$PWD/d" PYTEST_DEBUG_TEMPROOT= run '
    shell(project, line + shlex.join(runner), mounts=True).expect(11, "Free some space")


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-", "1</dev/null"])
def test_closed_streams_change_no_verdict(project, closing):
    project.write(test_a="def test_a(): print('a')")
    assert shell(project, f"run {closing}").expect(0).outcomes == {"test_a": "passed"}


@every_runner
def test_a_pipe_that_closes_stops_the_run_and_leaves_reports(project, runner):
    project.write(test_a=f"import signal_box\ndef test_waits(): signal_box.wait_for('closed')\n{MANY}")
    run = shell(project, f"run {shlex.join(runner)} -- -v | (head -3; exec <&-; touch signals/closed)").expect(2)
    assert "standard output was closed" in run.results["reason"]


def test_a_read_only_checkout_keeps_its_state_elsewhere(project):
    project.write(test_a="def test_a(): pass")
    project.env["XDG_CACHE_HOME"] = str(cache := project.root.parent / "cache")
    line = 'mount --bind "$PWD" "$PWD" && mount -o remount,bind,ro "$PWD" && cd "$PWD" && run'
    shell(project, line, mounts=True).expect(0, "reports are in ../cache/kernlane/my project-")
    assert len([*cache.glob("kernlane/*/history.json"), *cache.glob("kernlane/*/out/default/results.json")]) == 2


def test_a_state_folder_that_is_not_ours(project):
    project.write(test_a="def test_a(): pass")
    line = "mkdir -p .kernlane && mount -t tmpfs -o ro tmpfs .kernlane && "
    shell(project, line + "run", mounts=True).expect(11, ".kernlane can't be written", "KERNLANE_STATE_DIR")
    shell(project, line + "KERNLANE_STATE_DIR=../state run", mounts=True).expect(0)


@pytest.mark.skipif(os.geteuid() or not shutil.which("setpriv"), reason="only root can give a folder away")
@pytest.mark.parametrize("folder", [".kernlane", ".kernlane/out/default"])
def test_a_state_folder_that_another_user_has_made(project, folder):
    project.write(test_a="def test_a(): pass")
    project.run().expect(0)
    as_any_user = "setpriv --bounding-set=-dac_override,-fowner " + shlex.quote(sys.executable)
    run = shell(project, f"chown -R 54321 {folder} && {as_any_user} -m kernlane run").expect(11, "Change its owner")
    assert run.output.count("\n") == 1


def test_a_lock_whose_holder_never_lets_go(tmp_path, monkeypatch):
    monkeypatch.setattr(files.time, "monotonic", partial(next, itertools.count(step=7)))
    with files.locked(tmp_path), pytest.raises(MissingError, match="stays locked"), files.locked(tmp_path, brief=True):
        pass


def test_checkouts_never_share_a_state_folder(tmp_path):
    env = {"KERNLANE_STATE_DIR": "/state"}
    assert state_elsewhere(tmp_path, {}) is None
    assert state_elsewhere(tmp_path / "a/lib", env) != state_elsewhere(tmp_path / "b/lib", env)


@pytest.mark.parametrize("collect", ["once", "each"])
def test_a_state_folder_that_a_test_deletes(project, collect):
    project.write(test_a="import shutil\ndef test_a(): shutil.rmtree('.kernlane')\ndef test_b(): assert False")
    run = project.run("--workers", "1", "--isolate", "test", "--collect", collect).expect(
        1, "was deleted during the run"
    )
    assert run.outcomes == {"test_a": "passed", "test_b": "failed"}


def test_a_deleted_build_is_no_failure_of_the_tests(project):
    project.write(NATIVE, **{"tests/test_clean": "import shutil\ndef test_clean(): shutil.rmtree('.kernlane')"})
    project.run("--workers", "1").expect(11, "and with it the build under test")


@pytest.mark.parametrize("variable", ["TMPDIR", "KERNLANE_LOCK_DIR"])
def test_a_working_folder_that_a_test_deletes(project, variable):
    project.env[variable] = str(project.root / "signals")
    project.write(test_a="import shutil\ndef test_a(): shutil.rmtree('signals')\ndef test_b(): pass")
    assert project.run("--workers", "1", "--isolate", "test").expect(11).output.count("kernlane: error: ") == 1


@pytest.mark.parametrize("content", ["", "\0\0\0", "[]", '{"version": 1}', '{"version": 1, "models": 3, "paths": 3}'])
def test_damaged_stored_files_change_no_verdict(project, content):
    project.write(test_a="def test_a(): pass")
    project.commit()
    names = ("history", "collection", "dependencies", "compiled")
    project.write({f".kernlane/{name}.json": content for name in names})
    project.run("--changed", "HEAD").expect(0, "1 passed")
    assert json.loads((project.root / ".kernlane/history.json").read_text())["models"]


@pytest.mark.parametrize("generations", [0, 1, 2, 3, -1], ids=["command", "keeper", "controller", "server", "all"])
def test_the_time_limit_holds_while_a_process_of_the_run_is_stopped(project, generations):
    project.write(test_a="from signal_box import *\ndef test_a(): tell('running'); wait_for('never')")
    started = project.start("run", "--workers", "1", "--time-limit", "6")
    worker = psutil.Process(int(project.wait_for("running")))
    line = [*reversed(worker.parents()), worker]
    line = line[[each.pid for each in line].index(started.process.pid) :]
    for process in line[1:] if generations < 0 else [line[generations]]:
        process.suspend()
    eventually(lambda: not is_alive(worker.pid))
    started.process.send_signal(signal.SIGCONT)
    assert started.finish().expect(124).outcomes == {"test_a": "timeout"}
