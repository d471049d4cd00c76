"""A seed that a conftest, a test file or a shared fixture sets stands."""

import random

import pytest

from kernlane._plugin.generators import Twister


@pytest.mark.parametrize("draws", [0, 1, 700, 50_000])
def test_drawing_is_told_from_seeding(draws):
    twister, own = Twister(random), random.getstate()
    twister.seed(1)
    before = twister.state()
    random.randbytes(4 * draws)
    drawn = twister.state()
    random.seed(2)
    random.randbytes(4 * draws)
    seeded = twister.state()
    random.setstate(own)
    assert (twister.was_seeded(before, drawn), twister.was_seeded(before, seeded)) == (False, True)


def test_a_small_file_draws_exactly_what_it_does_under_pytest(project):
    project.write(
        test_a="""
        import random, unittest, numpy, torch
        from signal_box import *
        random.seed(1); numpy.random.seed(2); torch.manual_seed(3)
        def draw(name): log(f"{name} {random.random()} {numpy.random.rand()} {torch.rand(1).item()}")
        def test_1(): draw(1)
        def test_2(tmp_path): draw(2)
        class TestUnit(unittest.TestCase):
            @classmethod
            def setUpClass(cls): torch.manual_seed(4); draw("class")
            def test_3(self): draw(3)
            def test_4(self): draw(4)
        """
    )
    project.start_module("pytest").finish().expect(0)
    project.run("--workers", "2", "--seed", "9").expect(0)
    assert (len(project.log), project.log[:5]) == (10, project.log[5:])


def test_a_shared_fixture_leaves_a_seed_from_the_test_or_a_hook_alone(project):
    project.write(
        conftest="import random\ndef pytest_runtest_setup(): random.seed(1)",
        test_a="""
        import random, pytest
        @pytest.fixture(scope="session")
        def data(): return random.random()
        def test_hook(tmp_path): assert random.random() == random.Random(1).random()
        def test_own(request):
            random.seed(2)
            request.getfixturevalue("data")
            assert random.random() == random.Random(2).random()
        """,
    )
    project.run("--workers", "2").expect(0)


def test_in_a_large_file_the_first_test_starts_from_the_seed_and_no_two_draw_the_same(project):
    tests = """
        import random, pytest
        from signal_box import *
        {seeding}
        @pytest.mark.parametrize("n", range(9))
        def test_{name}(n): log(f"{name}{{n}} {{random.random()}}")
    """
    fixture = "@pytest.fixture(scope='module', autouse=True)\n        def seeded(): random.seed(7)"
    project.write(
        {"sub/conftest.py": "import random\nrandom.seed(8)"}
        | {f"sub/test_{name}.py": tests.format(name=name, seeding="") for name in "de"},
        test_a=tests.format(name="a", seeding="random.seed(6)"),
        test_b=tests.format(name="b", seeding=fixture),
        test_c=tests.format(name="c", seeding="random.random()"),
    )
    project.run("--workers", "2").expect(0)
    draws = dict(line.split() for line in project.log)
    assert [draws[name] for name in ("a0", "b0", "d0")] == [str(random.Random(seed).random()) for seed in (6, 7, 8)]
    assert len(set(draws.values())) == len(draws) == 45
    project.run("--workers", "3", "--seed", "1", "--", "-k", "3 or 4").expect(0)
    again = dict(line.split() for line in project.log[45:])
    project.run("test_a.py::test_a[5]", "test_b.py::test_b[5]", "test_c.py::test_c[5]", "--workers", "2").expect(0)
    assert all(draws[name] == draw for name, draw in map(str.split, project.log[55:]))
    assert again["c3"] != draws["c3"]
