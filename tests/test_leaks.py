"""What a test leaves behind reaches only the later tests of its file, and the results name the test."""

import pytest

CLEAN = """
    import os, signal_box
    def test_clean():
        assert (os.getenv("A"), os.getenv("KEPT"), os.getcwd()) == (None, "1", str(signal_box.HOME.parent))
"""


@pytest.mark.parametrize("runner", ["pool", "xdist"])
def test_variables_and_the_working_folder(project, runner):
    project.env["KEPT"] = "1"
    project.write(
        test_a="""
        import os
        from unittest import mock
        def test_leaks(tmp_path): os.environ["A"] = "secret value"; del os.environ["KEPT"]; os.chdir(tmp_path)
        def test_later(): assert os.environ["A"]
        def test_tidy(monkeypatch): monkeypatch.setenv("B", "1"); monkeypatch.chdir("/")
        @mock.patch.dict(os.environ, {}, clear=True)
        def test_patched(): pass
        """,
        test_b=CLEAN,
    )
    run = project.run("--runner", runner, "--workers", "1")
    run.expect(0, "left changed: the variable A, by test_a.py::test_leaks")
    assert {name: sorted(test["left_behind"]) for name, test in run.tests.items() if test["left_behind"]} == {
        "test_leaks": ["the variable A", "the variable KEPT", "the working folder"]
    }
    assert "secret value" not in (run.out / "results.json").read_text()
    assert project.run("--workers", "0").expect(1).outcomes["test_clean"] == "failed", "one process is plain pytest"


def test_what_a_shared_fixture_or_an_import_sets_stands_as_long_as_it_should(project):
    project.configure("[tool.pytest.ini_options]\npythonpath = ['site-packages']")
    project.write(
        {"site-packages/library.py": "import os\ndef start(): os.environ['STARTED'] = 'once'"},
        conftest="""
        import os, pytest
        @pytest.fixture(scope="session")
        def server():
            os.environ["SERVER"] = "up"
            return os.getenv("A")
        """,
        lazy="import os\nos.environ['LAZY'] = 'set once'",
        test_a="""
        import os, pytest
        @pytest.fixture(scope="module")
        def careless(): os.environ["MODULE"] = "1"
        def test_leaks(): os.environ.update(A="1", SERVER="up"); import lazy, library; library.start()
        def test_fixtures(careless, server): assert server is None and os.environ["A"]
        def test_last(): assert os.environ["MODULE"]
        """,
        test_b="""
        import os
        def test_b(): assert [*map(os.getenv, ["A", "MODULE", "SERVER", "LAZY"])] == [None, None, "up", "set once"]
        def test_library(): assert os.environ["STARTED"]
        """,
    )
    run = project.run("--workers", "1").expect(0)
    assert run.tests["test_last"]["left_behind"] == ["the variable MODULE (by the fixture careless)"]


@pytest.mark.parametrize(("folder", "stands"), [("dist-packages", True), ("our-packages", False)])
def test_what_a_package_sets_stands_only_if_it_is_installed(project, folder, stands):
    project.configure(f"[tool.pytest.ini_options]\npythonpath = ['{folder}']")
    project.write(
        {f"{folder}/library.py": "import os\ndef start(): os.environ['STARTED'] = 'once'"},
        test_a="import library\ndef test_a(): library.start()",
        test_b=f"import os\ndef test_b(): assert ('STARTED' in os.environ) is {stands}",
    )
    project.run("--workers", "1").expect(0, "2 passed")


def test_a_variable_that_the_library_sets_once_is_undone_by_a_fresh_worker(project):
    project.write(
        lib="import functools, os\n@functools.cache\ndef start(): os.environ['MODE'] = 'fast'",
        test_a="import lib\ndef test_a(): lib.start()",
        test_b="import lib, os\ndef test_b(): assert not os.getenv('MODE'); lib.start(); assert os.environ['MODE']",
    )
    project.run("--workers", "1").expect(0, "left changed: the variable MODE")
    project.write(test_a="import atexit, lib, os\ndef test_a(): lib.start(); atexit.register(os.abort)")
    project.run("--workers", "1").expect(1, "after its last test, worker gw0 was killed by SIGABRT")


def test_torchs_settings(project):
    changes = {
        "default dtype": "torch.set_default_dtype(torch.bfloat16)",
        "default device": "torch.set_default_device('meta')",
        "grad mode": "torch.set_grad_enabled(False)",
        "float32 precision": "torch.backends.cuda.matmul.allow_tf32 = True; "
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "deterministic algorithms": "torch.set_deterministic_debug_mode('warn')",
        "flash attention": "torch.backends.cuda.enable_flash_sdp(False)",
    }
    project.write(
        test_a="".join(f"def test_{n}():\n    import torch; {code}\n" for n, code in enumerate(changes.values())),
        test_b="""
        def test_clean():
            import torch
            x = torch.ones(1, requires_grad=True) * 2
            assert (x.dtype, x.device.type, x.requires_grad) == (torch.float32, "cpu", True)
            assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("highest", True)
            assert torch.backends.cuda.flash_sdp_enabled() and not torch.are_deterministic_algorithms_enabled()
        def test_tidy():
            import torch
            torch.backends.cuda.matmul.allow_tf32 = True
            torch.backends.cuda.matmul.allow_tf32 = False
        """,
    )
    run = project.run("--workers", "1").expect(0)
    assert [test["left_behind"] for test in run.tests.values()] == [*([f"torch's {name}"] for name in changes), [], []]


@pytest.mark.parametrize(
    "flags", [(), ("--collect", "each"), ("--runner", "xdist", "--", "--dist=loadfile")], ids=" ".join
)
def test_each_worker_has_a_free_port_for_torch_distributed(project, flags):
    test = """
        import socket
        from signal_box import *
        def test_{0}():
            with socket.create_server(("", int(os.environ["MASTER_PORT"]))):
                tell("{0}", os.environ["MASTER_PORT"])
                assert wait_for("{1}") != told("{0}")
    """
    project.write(conftest="import os\nos.environ.setdefault('MASTER_PORT', '1')")
    project.write(test_a=test.format("a", "b"), test_b=test.format("b", "a"))
    assert "collects for itself" not in project.run("--workers", "2", *flags).expect(0).notes


def test_the_users_port_stands(project):
    project.env["MASTER_PORT"] = "1234"
    project.write(test_a="import os\ndef test_a(): assert os.environ['MASTER_PORT'] == '1234'")
    project.run().expect(0)
    project.write(conftest=f"import os\nos.environ['MASTER_PORT'] = {project.env.pop('MASTER_PORT')!r}")
    project.run().expect(0)
