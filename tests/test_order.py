"""Tests that depend on their order keep it, and all others stay free to run anywhere."""

from textwrap import dedent

import pytest

from kernlane._selection.ties import ties_in

RESULTS = ".kernlane/out/default/results.json"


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
    # It is first tried alone, unless it had ended before the other began.
    assert run.tests["test_looks_up"]["rechecks"][-1] == {"how": "in order", "outcome": "passed", "message": ""}
    project.run("--workers", "2").expect(0)
    assert "since a test of it has passed only that way" in (run.out / "run.log").read_text()
