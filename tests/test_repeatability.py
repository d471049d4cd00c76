"""Retries, isolation and seeds."""

import pytest


@pytest.mark.parametrize("failure", ["assert False", "os.abort()"])
def test_a_retry_has_a_fresh_worker_and_its_pass_is_flaky(project, failure):
    project.write(
        test_a=f"""
        from signal_box import *
        ran = []
        def test_steady(): ran.append(1)
        def test_flaky():
            if not told("once"):
                tell("once")
                {failure}
            assert not ran and told("once") != str(os.getpid())
        """
    )
    run = project.run("--retries", "2", "--workers", "1").expect(
        0, "2 passed (1 only on a retry)", "flaky: test_a.py::test_flaky"
    )
    assert [(entry["flaky"], len(entry["attempts"])) for entry in run.tests.values()] == [(False, 0), (True, 1)]


def test_retries_run_out(project):
    project.write(test_a="from signal_box import *\ndef test_it(): log(os.getpid()); assert False")
    entry = project.run("--retries", "2").expect(1, "1 failed").tests["test_it"]
    assert (entry["outcome"], entry["flaky"], len(set(project.log))) == ("failed", False, 3)


@pytest.mark.parametrize(("isolate", "processes"), [("file", 3), ("test", 6)])
@pytest.mark.parametrize(("collect", "imported"), [("once", 3), ("each", 1)])
def test_isolation(project, isolate, processes, collect, imported):
    source = f"""
        import sys
        from signal_box import *
        def test_1(): log(os.getpid()); assert sum(name.startswith("test_") for name in sys.modules) == {imported}
        def test_2(): log(os.getpid())
    """
    project.write({"k[fp8]/test_a.py": source}, test_b=source, test_c=source)
    project.run("--isolate", isolate, "--workers", "2", "--collect", collect).expect(0, "6 passed")
    assert len(set(project.log)) == processes


def test_inputs_depend_on_the_seed_alone(project):
    project.write({"pyproject.toml": "[tool.kernlane]\npreload = ['numpy']"})
    project.write(
        test_a="""
        import random, numpy, pytest, torch
        from signal_box import log
        def draw(): return random.random(), numpy.random.rand(), torch.rand(1).item()
        @pytest.fixture(scope="module")
        def shared(): return draw()
        @pytest.fixture
        def own_seed(): random.seed(1)
        @pytest.mark.parametrize("case", [draw() for _ in range(3)], ids=str)
        def test_it(shared, case): log(f"{case} {shared} {draw()}")
        def test_own_seed_stands(own_seed): assert random.random() == random.Random(1).random()
        """
    )
    assert project.run("--workers", "1", "--seed", "7").expect(0).results["seed"] == 7
    project.run("--isolate", "test", "--seed", "7").expect(0)
    assert project.run("--workers", "1").expect(0).results["seed"] == 0
    in_order, isolated, other_seed = (set(project.log[start : start + 3]) for start in (0, 3, 6))
    assert in_order == isolated
    assert not set(" ".join(in_order).split()) & set(" ".join(other_seed).split())
    assert len({line.rpartition("(")[2] for line in in_order}) == 3


def test_seeding_can_be_left_to_the_suite(project):
    project.write(
        test_a="import random\nrandom.seed(1)\ndef test_it(): assert random.random() == random.Random(1).random()"
    )
    assert project.run("--seed", "none").expect(0).results["seed"] is None
