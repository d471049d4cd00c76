"""The suite is imported once and the workers are forks, unless an import makes that unsafe."""

import pytest

COUNTED = "from signal_box import *\nlog('import')\n"
# Each of the two tests needs a worker of its own.
PAIR = """
def test_one(): tell("one"); wait_for("two"); check()
def test_two(): tell("two"); wait_for("one"); check()
"""
ASKING_TORCH = """
    import ctypes, sys, types
    cuda = sys.modules["torch.cuda"] = types.ModuleType("torch.cuda")
    cuda.is_available = lambda: ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    cuda.is_initialized = lambda: False
    def manual_seed(seed): pass
"""


def write_pair(project, at_import, check="pass", conftest=""):
    project.write(conftest=conftest, test_a=f"{COUNTED}{at_import}\ndef check(): {check}\n{PAIR}")


@pytest.mark.parametrize("flags", [("--retries", "2"), ("--isolate", "test", "--retries", "1")], ids=" ".join)
def test_workers_retries_and_isolation_import_nothing(project, flags):
    project.write(
        conftest="from signal_box import log\nlog('conftest')",
        test_a=f"{COUNTED}def test_a(): pass\ndef test_flaky(): told('tried') or tell('tried') or os.abort()",
        test_b=f"{COUNTED}def test_b(): pass",
    )
    run = project.run("--workers", "2", *flags).expect(0, "3 passed")
    assert (project.log, run.notes) == (["conftest", "import", "import"], "")
    log = (run.out / "run.log").read_text()
    for line in ("up to 2 workers", "is forked after collection", "leases", "test_flaky runs again: retry 1"):
        assert line in log


def test_the_suites_hooks_see_one_session_with_real_items(project):
    project.write(
        {"sub/conftest.py": "def pytest_terminal_summary(terminalreporter): terminalreporter.write_line('from below')"},
        conftest="""
        from signal_box import log
        def pytest_configure(): log("configure")
        def pytest_collection_modifyitems(config, items): config.names = [item.name for item in items]
        def pytest_terminal_summary(terminalreporter, config): terminalreporter.write_line(f"saw {config.names}")
        def pytest_unconfigure(): log("unconfigure")
        """,
    )
    project.write({"sub/test_a.py": "def test_a(): pass\ndef test_b(): pass"})
    project.run("--workers", "2", "--isolate", "test").expect(0, "saw ['test_a', 'test_b']", "from below")
    assert project.log == ["configure", "unconfigure"]


def test_what_a_fork_inherits_is_its_own_or_is_left_alone(project):
    project.write(
        {"data.txt": "abc"},
        conftest="""
        class Logger:
            def __init__(self): self.file = open("signals/report", "a")
            def pytest_runtest_logstart(self, nodeid): print(nodeid, file=self.file)
        def pytest_configure(config): config.pluginmanager.register(Logger())
        """,
        test_a="""
        import atexit, logging, pytest, random, sys, tempfile
        from signal_box import *
        DATA, NOTES, FOLDER = open("data.txt", "rb", 0), open("signals/notes", "a"), tempfile.TemporaryDirectory()
        DATA.read(1); NOTES.write("import;"); random.seed(5); atexit.register(log, "exit")
        logging.getLogger("held").addHandler(logging.StreamHandler(sys.stderr))

        @pytest.mark.parametrize("name", "xy")
        def test_it(name, request):
            logging.getLogger("held").error(f"said by {name}")
            tell(name); wait_for("x"); wait_for("y")
            NOTES.write("test;"); atexit.register(log, "worker exit")
            request.config.add_cleanup(lambda: log("cleanup"))
            print(DATA.read(), random.random() == random.Random(5).random())
            assert False

        def test_after_the_others_have_left(): assert os.path.isdir(FOLDER.name)
        """,
    )
    run = project.run("--workers", "2", "--isolate", "test", "--seed", "none").expect(1, "2 failed, 1 passed")
    for own, other in ("xy", "yx"):
        output = run.tests[f"test_it[{own}]"]["output"]
        assert (f"said by {own}" in output, f"said by {other}" in output, "b'bc' True" in output) == (True, False, True)
    assert (sorted(project.log[:-1]), project.log[-1]) == (["cleanup"] * 2 + ["worker exit"] * 2, "exit")
    assert project.told("notes") == "import;test;test;"
    assert len(project.told("report").splitlines()) == 3


@pytest.mark.parametrize("collect", ["once", "each"])
def test_a_variable_that_a_test_file_sets_comes_before_the_libraries(project, collect):
    project.configure('[tool.kernlane]\npreload = ["reader"]')
    project.write(
        reader="import os\nSEEN = os.environ.get('TORCH_LOGS')",
        test_a="import os\nos.environ['TORCH_LOGS'] = 'on'\nimport reader\ndef test_it(): assert reader.SEEN == 'on'",
    )
    project.run("--collect", collect).expect(0, "1 passed")


def test_a_question_about_the_gpu_gets_the_real_answer_and_costs_no_fork(gpu_project):
    gpu_project.write(torch=ASKING_TORCH)
    write_pair(gpu_project, "import gpu, torch\nassert torch.cuda.is_available()", "gpu.work()")
    run = gpu_project.run("--workers", "2").expect(0, "2 passed")
    assert (gpu_project.log, run.notes) == (["import"], "")
    assert "the query helper answered torch.cuda.is_available()" in (run.out / "run.log").read_text()


def test_an_import_that_starts_cuda_is_named_and_its_context_is_given_up(gpu_project):
    conftest = """
        import ctypes, gpu
        from signal_box import tell
        def pytest_unconfigure():
            flags, active = ctypes.c_uint(), ctypes.c_int()
            gpu.cuda.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
            tell("last context", active.value)
    """
    write_pair(gpu_project, "import gpu\ngpu.work()", "gpu.work()", conftest)
    assert "since importing test_a.py starts CUDA" in gpu_project.run("--workers", "2").expect(0, "2 passed").notes
    assert gpu_project.told("last context") == "0"
    gpu_project.run("--collect", "once").expect(4, "--collect once is impossible: importing test_a.py starts CUDA")


@pytest.mark.parametrize(
    ("at_import", "check", "conftest", "reason"),
    [
        (
            "from concurrent.futures import ThreadPoolExecutor as T\nPOOL = T(1)\nPOOL.submit(int).result()",
            "POOL.submit(int).result()",
            "",
            "importing test_a.py starts the thread ThreadPoolExecutor",
        ),
        (
            "from ctypes import *\nc = CDLL(None)\nc.pthread_create(byref(c_ulong()), None, c.pause, None)",
            "pass",
            "",
            "importing test_a.py starts a native thread",
        ),
        (
            "import subprocess\nCAT = subprocess.Popen(['cat'], stdin=subprocess.PIPE)",
            "assert CAT.poll() is None",
            "",
            "importing test_a.py starts the process `cat`",
        ),
        ("", "pass", "import socket\nENDS = socket.socketpair()", "importing conftest.py opens a connection"),
        (
            "ME = os.getenv('PYTEST_XDIST_WORKER')",
            "assert ME == os.environ['PYTEST_XDIST_WORKER']",
            "",
            "test_a.py:3 reads PYTEST_XDIST_WORKER",
        ),
        (
            "import conftest",
            "assert conftest.WORKER",
            "def pytest_configure(config): globals()['WORKER'] = hasattr(config, 'workerinput')",
            "conftest.py:1 reads config.workerinput",
        ),
        (
            "",
            "pass",
            "import os, tempfile\nTMP = tempfile.mkdtemp(dir='signals')\ndef pytest_sessionfinish(): os.rmdir(TMP)",
            "pytest_sessionfinish in conftest.py may undo what conftest.py:2 has set up",
        ),
    ],
    ids=["thread", "native thread", "process", "connection", "worker's name", "workerinput", "shared ending"],
)
def test_a_suite_that_cannot_be_forked_still_works_and_is_told_why(project, at_import, check, conftest, reason):
    write_pair(project, at_import, check, conftest)
    assert reason in project.run("--workers", "2").expect(0, "2 passed").notes
    assert len(project.log) >= 3


def test_once_overrides_a_doubt_and_each_overrides_none(project):
    write_pair(project, "os.getenv('PYTEST_XDIST_WORKER')")
    assert project.run("--workers", "2", "--collect", "once").expect(0).notes == ""
    assert len(project.log) == 1
    project.write(test_a=f"{COUNTED}PID = os.getpid()\ndef test_it(): assert PID == os.getpid()")
    project.run("--collect", "each").expect(0)
    assert len(project.log) == 2


@pytest.mark.parametrize(("devices", "reads", "once"), [(1, "[K]", True), (2, "[K]", False), (2, ".copy()", True)])
def test_asking_which_device_matters_only_where_there_are_several(project, devices, reads, once):
    write_pair(project, f"K = 'KERNLANE_DEVICES'\nos.environ{reads}")
    run = project.run("--workers", "2", "--devices", f"cpu:{devices}x1GiB").expect(0)
    assert ("reads KERNLANE_DEVICES" in run.notes) is not once


def test_openmp_survives_the_fork(project):
    project.env["OMP_NUM_THREADS"] = "2"
    check = "assert torch.get_num_threads() == 2 and torch.ones(10**7).cos().min() > 0"
    write_pair(project, "import torch\ntorch.ones(10**7).sin()", check)
    assert (project.run("--workers", "2", "--timeout", "120").expect(0).notes, project.log) == ("", ["import"])


def test_early_workers_collect_beside_the_reporter(project):
    meeting = "tell(os.getenv('PYTEST_XDIST_WORKER', 'main')); wait_for('main'); wait_for('gw0'); wait_for('gw1')"
    project.write(test_a=f"{COUNTED}{meeting}\ndef test_a(): pass", test_b="def test_b(): pass")
    project.run("--workers", "2").expect(0, "2 passed")


@pytest.mark.parametrize("loser", ["main", "gw0"])
def test_losing_a_race_in_an_import_fails_no_test(project, loser):
    racing = f"if os.getenv('PYTEST_XDIST_WORKER', 'main') == {loser!r} and not told('lost'): tell('lost'); 1 / 0"
    project.write(test_a=f"{COUNTED}{racing}\ndef test_a(): pass")
    assert project.run("--workers", "1").expect(0).outcomes == {"test_a": "passed"}
    assert project.told("lost")


def test_what_every_process_meets_in_collection_is_reported_once(project):
    project.write(test_a="raise ValueError", test_b="import os; os.abort()", test_c="def test_it(): pass")
    assert project.run("--workers", "3", "--collect", "each").expect(1, "1 passed, 2 errors").notes == ""
