"""The suite is imported once and the workers are forks, unless an import makes that unsafe."""

import os

import pytest

COUNTED = "from signal_box import *\nlog('import')\n"
# Each of the two tests needs a worker of its own.
PAIR = """
def test_one(): tell("one"); wait_for("two"); check()
def test_two(): tell("two"); wait_for("one"); check()
"""
LOGGER = """
    class Logger:
        def __init__(self): self.file = open("signals/report", "a")
        def pytest_runtest_logstart(self, nodeid): print(nodeid, file=self.file)
    def pytest_configure(config): config.pluginmanager.register(Logger())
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
        def pytest_unconfigure(config): log(f"unconfigure {hasattr(config, 'workerinput')}")
        """,
    )
    project.write({"sub/test_a.py": "def test_a(): pass\ndef test_b(): pass"})
    project.run("--workers", "2", "--isolate", "test").expect(0, "saw ['test_a', 'test_b']", "from below")
    assert project.log == ["configure", "unconfigure True", "unconfigure True", "unconfigure False"]


def test_what_a_fork_inherits_is_its_own_or_is_left_alone(project):
    project.configure("[tool.kernlane]\nrechecks = 0\n[tool.pytest.ini_options]\npythonpath = ['site-packages']")
    project.write(
        {"data.txt": "abc", "site-packages/logger.py": LOGGER},
        conftest="pytest_plugins = ['logger']",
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
    flags = ("--workers", "2", "--isolate", "test", "--seed", "none", "--collect", "once")
    run = project.run(*flags).expect(1, "2 failed, 1 passed")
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


def test_an_import_that_starts_cuda_is_named_and_its_process_ends_before_any_test(gpu_project):
    at_import = "import gpu, psutil\ngpu.work()\ntold('first') or tell('first')"
    write_pair(gpu_project, at_import, "gpu.work(); assert not psutil.pid_exists(int(told('first')))")
    assert "since importing test_a.py starts CUDA" in gpu_project.run("--workers", "2").expect(0, "2 passed").notes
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
            "import os\nos.mkdir(TMP := f'signals/{os.getpid()}')\ndef pytest_sessionfinish(): os.rmdir(TMP)",
            "pytest_sessionfinish in conftest.py may undo what conftest.py:2 has set up",
        ),
        ("import tempfile\nTMP = tempfile.mkdtemp(dir='signals')", "os.rmdir(TMP)", "", "makes a temporary folder"),
        ("import socket\nwith socket.socket() as s: s.bind(('127.0.0.1', 0))", "pass", "", "test_a.py:4 binds a port"),
        ("import multiprocessing\nQUEUE = multiprocessing.Queue()", "pass", "", "importing test_a.py opens a pipe"),
    ],
    ids=["thread", "native", "process", "connection", "name", "workerinput", "ending", "folder", "port", "queue"],
)
def test_a_suite_that_cannot_be_forked_still_works_and_is_told_why(project, at_import, check, conftest, reason):
    write_pair(project, at_import, check, conftest)
    assert reason in project.run("--workers", "2").expect(0, "2 passed").notes
    assert len(project.log) >= 2


def test_a_file_that_an_import_has_removed_again_is_no_reason(project):
    write_pair(project, "import tempfile\nwith tempfile.TemporaryDirectory(): pass")
    assert (project.run("--workers", "2").expect(0).notes, project.log) == ("", ["import"])


def test_the_first_import_lets_go_of_its_lock_and_its_thread_holds_nothing_up(project):
    project.write(
        test_a="""
        import fcntl, threading
        fcntl.flock(LOCK := open("signals/lock", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        threading.Thread(target=(STOP := threading.Event()).wait).start()
        def teardown_module(): STOP.set()
        def test_it(): pass
        """
    )
    assert "KeyboardInterrupt" not in project.run("--workers", "1").expect(0, "1 passed", "starting again").output


def test_the_reason_is_remembered_until_the_suite_changes(project):
    project.write(test_a=f"{COUNTED}os.getenv('PYTEST_XDIST_WORKER')\ndef test_it(): pass")
    for imports in (2, 3):
        project.run("--workers", "1").expect(0, "reads PYTEST_XDIST_WORKER")
        assert len(project.log) == imports
    project.write(test_a="def test_it(): pass")
    assert project.run("--workers", "1").expect(0).notes == ""


def test_a_later_collector_that_gives_up_stops_nothing(project):
    project.write(
        test_a="""
        import os, pytest
        from signal_box import *
        os.getenv("PYTEST_XDIST_WORKER") if told("listed") else tell("listed")
        @pytest.mark.kernlane(count=2)
        def test_it(): pass
        """
    )
    project.run("--devices", "cpu:2x1GiB").expect(0, "1 passed", "reads PYTEST_XDIST_WORKER")


@pytest.mark.parametrize(
    "gate",
    [
        "def pytest_unconfigure(): assert not LEAKS",
        "@pytest.hookimpl(wrapper=True)\ndef pytest_runtestloop(): ran = yield; assert not LEAKS; return ran",
        "class Gate:\n"
        "    def pytest_runtest_logfinish(self): pass\n"
        "    def pytest_sessionfinish(self, session): session.exitstatus = len(LEAKS)\n"
        "def pytest_configure(config): config.pluginmanager.register(Gate())",
    ],
    ids=["unconfigure", "runtestloop", "object"],
)
def test_a_check_at_the_end_sees_what_the_tests_did(project, gate):
    project.write(
        conftest=f"import pytest\nLEAKS = []\n{gate}", test_a="import conftest\ndef test_it(): conftest.LEAKS.append(1)"
    )
    assert project.run("--workers", "1").code


@pytest.mark.parametrize("name", ["syrupy", "unknown"])
def test_an_installed_plugin_never_ends_a_session_that_it_has_only_seen_collected(project, name):
    plugin = """
        UNUSED = set()
        def pytest_collection_finish(session): UNUSED.update(item.name for item in session.items)
        def pytest_runtest_call(item): UNUSED.discard(item.name)
        def pytest_sessionfinish(session): hasattr(session.config, "workerinput") or print("unused:", len(UNUSED))
    """
    project.configure("[tool.pytest.ini_options]\npythonpath = ['site-packages']")
    project.write({f"site-packages/{name}.py": plugin}, conftest=f"pytest_plugins = [{name!r}]")
    project.write(test_a="def test_it(): pass")
    assert "unused: 1" not in project.run().expect(0, "unused: 0", f"since the plugin {name}").output


@pytest.mark.parametrize(
    ("folder", "sign", "is_forked"),
    [("../site", "INSTALLER", True), ("../site", "METADATA", False), ("vendor", "INSTALLER", False)],
)
def test_a_library_in_a_target_folder_of_pip_counts_as_installed(project, folder, sign, is_forked):
    library = "import tempfile\nSCRATCH = tempfile.TemporaryDirectory()"
    project.write({f"{folder}/library.py": library, f"{folder}/library-1.dist-info/{sign}": "pip"})
    project.write(test_a="import library\ndef test_it(): pass")
    project.env["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, project.env.get("PYTHONPATH")]))
    assert ("makes a temporary folder" not in project.run().expect(0).notes) is is_forked


@pytest.mark.parametrize("collect", ["once", "each"])
def test_a_hook_may_count_on_the_process_that_ran_the_test(project, collect):
    conftest = """
        SEEN = {}
        def pytest_runtest_setup(item): SEEN[item.nodeid] = []
        def pytest_runtest_logreport(report): SEEN[report.nodeid].append(report.outcome)
    """
    project.write(conftest=conftest, test_a="def test_good(): pass\ndef test_bad(): assert False")
    run = project.run("--collect", collect).expect(1, "1 failed, 1 passed")
    assert run.notes.count("pytest_runtest_logreport in conftest.py raised KeyError in the main process") == 1
    project.write(conftest="def pytest_runtest_logreport(report): {}[report.nodeid]")
    assert project.run("--collect", collect).code == 3


def test_once_overrides_a_doubt_and_each_overrides_none(project):
    write_pair(project, "os.getenv('PYTEST_XDIST_WORKER')")
    assert project.run("--workers", "2", "--collect", "once").expect(0).notes == ""
    assert len(project.log) == 1
    project.write(test_a=f"{COUNTED}PID = os.getpid()\ndef test_it(): assert PID == os.getpid()")
    project.run("--collect", "each").expect(0)
    assert len(project.log) == 2


@pytest.mark.parametrize(("devices", "reads", "once"), [(1, "[K]", True), (2, "[K]", False), (2, ".copy()", False)])
def test_asking_which_device_matters_only_where_there_are_several(project, devices, reads, once):
    write_pair(project, f"K = 'KERNLANE_DEVICES'\nos.environ{reads}")
    run = project.run("--workers", "2", "--devices", f"cpu:{devices}x1GiB").expect(0)
    assert ("_DEVICES before any test" in run.notes) is not once


def test_openmp_survives_the_fork(project):
    project.env["OMP_NUM_THREADS"] = "2"
    check = "assert torch.get_num_threads() == 2 and torch.ones(10**7).cos().min() > 0"
    write_pair(project, "import torch\ntorch.ones(10**7).sin()", check)
    assert (project.run("--workers", "2", "--timeout", "120").expect(0).notes, project.log) == ("", ["import"])


def test_early_workers_collect_beside_the_lister(project):
    meeting = "tell(os.getenv('PYTEST_XDIST_WORKER')); wait_for('gw0'); wait_for('gw1')"
    project.write(test_a=f"{COUNTED}{meeting}\ndef test_a(): pass", test_b="def test_b(): pass")
    project.run("--workers", "2").expect(0, "2 passed")


@pytest.mark.parametrize("loser", ["gw0", "gw1"])
def test_losing_a_race_in_an_import_fails_no_test(project, loser):
    racing = f"if os.getenv('PYTEST_XDIST_WORKER') == {loser!r} and not told('lost'): tell('lost'); 1 / 0"
    project.write(test_a=f"{COUNTED}{racing}\nwait_for('lost')\ndef test_a(): pass")
    project.write(test_b="def test_b(): pass")
    assert project.run("--workers", "2").expect(0).outcomes == {"test_a": "passed", "test_b": "passed"}
    assert project.told("lost")


def test_what_every_process_meets_in_collection_is_reported_once(project):
    project.write(test_a="raise ValueError", test_b="import os; os.abort()", test_c="def test_it(): pass")
    assert project.run("--workers", "3", "--collect", "each").expect(1, "1 passed, 2 errors").notes == ""
