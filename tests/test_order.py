"""Tests that depend on their order keep it, and all others stay free to run anywhere."""

from textwrap import dedent

import pytest

from kernlane._selection.ties import ties_in

RESULTS = ".kernlane/out/default/results.json"
ORDER = ("--", "-p", "pytest_order.plugin", "-p", "pytest_dependency")


@pytest.mark.parametrize(
    ("head", "a", "b", "tied"),
    [
        ("X = None", "global X; X = 1", "assert X", "ab"),
        ("X = []", "X.append(1)", "assert X", "ab"),
        ("X = {'n': 0}", "assert not X['n']", "X['n'] += 1", "ab"),
        ("class State: n = 0", "State.n = 1", "assert State.n", "ab"),
        ("", "store['k'] = 1", "assert store['k']", "ab"),
        ("", "os.environ['A'] = '1'", "assert os.getenv('A')", "ab"),
        ("", "torch.set_default_dtype(half)", "pass", "abc"),
        ("", "torch.backends.cudnn.allow_tf32 = False", "pass", "abc"),
        ("", "pass", "os.chdir(x)", "bc"),
        ("X = []", "assert X", "assert not X", ""),
        ("X = []", "X = []; X.append(1)", "assert not X", ""),
        ("X = []", "X.append(1)", "pass", ""),
        ("", "x.grad = None", "x.grad = None", ""),
        ("", "os.environ['A'] = '1'", "os.environ['A'] = '2'", ""),
        ("", "torch.set_grad_enabled(False); torch.set_grad_enabled(True)", "pass", ""),
    ],
)
def test_what_ties_tests_together(head, a, b, tied):
    source = f"{head}\ndef a(store): {a}\ndef b(store): {b}\ndef c(): pass"
    ties = ties_in(source.encode(), ["a", "b", "c"], {"store"})
    assert "".join(sorted(ties.whole | ties.last_case)) == tied


def test_methods_that_share_their_class():
    source = """
        class T:
            seen = []
            def a(self): self.seen.append(1)
            def b(self): assert self.seen
            def c(self): type(self).made = 1
            def d(self): assert self.made
            def e(self): self.own = 1
            def f(self): self.own = 2
    """
    ties = ties_in(dedent(source).encode(), [f"T::{name}" for name in "abcdef"], ())
    assert ties.whole == {"T::a", "T::b", "T::c", "T::d"}


def test_a_file_as_windows_saves_it():
    source = "X = []  # é\ndef a(): X.append(1)\ndef b(): assert X\n"
    assert ties_in(source.replace("\n", "\r\n").encode("utf-8-sig"), ["a", "b"], ()).whole == {"a", "b"}


def test_tied_tests_share_a_worker_while_the_rest_of_their_file_runs_beside_them(project):
    project.write(
        test_a="""
        from signal_box import *
        BUILT = []
        def test_builds(): BUILT.append(wait_for("free"))
        def test_uses(): assert BUILT
        def test_free(): tell("free")
        """
    )
    project.run("--workers", "3").expect(0, "3 passed")
    assert (
        "tests of test_a.py keep their order, since they hand on BUILT"
        in (project.root / RESULTS).with_name("run.log").read_text()
    )


def test_an_order_that_the_source_does_not_show_is_found_and_remembered(project):
    project.write(
        registry="NAMES = []\ndef register(): NAMES.append(1)",
        test_a="""
        import registry
        from signal_box import *
        def test_registers():
            wait_for("go")
            registry.register()
        def test_looks_up():
            tell("go")
            assert registry.NAMES
        """,
    )
    run = project.run("--workers", "2").expect(1, "passes after the earlier tests of its file", "Try --isolate file.")
    assert [each["outcome"] for each in run.tests["test_looks_up"]["rechecks"]] == ["failed", "passed"]
    project.run("--workers", "2").expect(0)
    assert "since a test of it has passed only that way" in (run.out / "run.log").read_text()


CHAIN = {
    "test_a.py": """
        import pytest
        from signal_box import *
        @pytest.mark.order(2)
        @pytest.mark.dependency(depends=["test_b.py::test_builds"], scope="session")
        def test_checks(): log(os.environ["NEXT"]); assert told("mended")
    """,
    "test_b.py": """
        import pytest
        from signal_box import *
        @pytest.mark.order(1)
        @pytest.mark.dependency()
        def test_builds():
            log("builds"); os.environ["NEXT"] = "checks"
            if told("flaky"): os.remove(HOME / "flaky"); assert False
    """,
    "test_c.py": "def test_free(): pass",
}


@pytest.mark.parametrize("flags", [(), ("--isolate", "test"), ("--isolate", "file", "--collect", "each")], ids=" ".join)
def test_markers_hold_across_files_and_isolation(project, flags):
    project.write(CHAIN)
    run = project.run("--workers", "3", *flags, *ORDER).expect(1)
    assert run.outcomes == {"test_builds": "passed", "test_checks": "failed", "test_free": "passed"}


def test_a_chain_shares_a_shard_and_is_rerun_whole(project):
    project.write(CHAIN)
    shards = [project.run("--shard", f"{index}/2", "--out", f"out{index}", *ORDER).outcomes for index in (1, 2)]
    assert shards == [{"test_builds": "passed", "test_checks": "failed"}, {"test_free": "passed"}]
    assert project.run("--rerun-failed", "out1/results.json", *ORDER).expect(1).outcomes == shards[0]


def test_a_test_that_skipped_for_a_flaky_one_runs_after_its_retry(project):
    project.write(CHAIN)
    project.tell("flaky")
    run = project.run("--workers", "1", "--retries", "1", *ORDER).expect(1, "1 failed, 2 passed")
    assert (run.outcomes["test_checks"], run.tests["test_builds"]["flaky"]) == ("failed", True)
    assert project.log == ["builds", "builds", "checks", "builds", "checks"]
