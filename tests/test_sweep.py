"""The decisions of ``--autotune one`` and ``all``."""

from hypothesis import given, settings
from hypothesis import strategies as st

from kernlane._tuning.order import distinct_names, search_for
from kernlane._tuning.record import Choices, Search
from kernlane._tuning.sweep import Run, sweep

NAMES = [f"BLOCK: {2**power}" for power in range(12)]


def test_the_order_follows_from_the_seed_and_the_kernel():
    first = search_for("scale", NAMES, 0).configs
    assert sorted(first) == sorted(NAMES)
    assert search_for("scale", NAMES[::-1], 0).configs == first
    assert search_for("shift", NAMES, 0).configs != first
    assert {search_for("scale", NAMES, seed).configs[0] for seed in range(100)} == set(NAMES)
    assert search_for("scale", NAMES, None).configs == NAMES


def test_pruning_others_keeps_the_choice():
    first, *others = search_for("scale", NAMES, 3).configs
    assert search_for("scale", [*others[4:], first], 3).configs[0] == first


def test_names_are_distinct_and_the_same_in_every_process():
    described = ["hook: <function f at 0x7f01>", "hook: <function f at 0x7f02>", "a,\n b"]
    assert distinct_names(described) == ["hook: <function f>", "hook: <function f> #2", "a, b"]


class Pretend:
    """A test that makes `launches`: each is a kernel, its configurations, and those that don't fit this launch."""

    def __init__(self, *launches, fails=lambda _used, _number: False, fatal=False):
        self.launches, self.fails, self.fatal, self.runs = launches, fails, fatal, []

    def __call__(self, preferred):
        choices, used = Choices(), []
        for kernel, configs, unfit in self.launches:
            choices.searches[kernel] = Search(kernel, kernel, configs)
            for config in (*preferred.get(kernel, ()), *configs):
                if config not in unfit:
                    choices.chosen.append((kernel, config))
                    break
                choices.unfit[kernel, config] = "too large"
            used.append(config)
        self.runs.append(used)
        failed = self.fails(used, len(self.runs))
        return Run(len(self.runs), choices, failed, is_the_last=failed and self.fatal)

    def swept(self, most_runs=64):
        return sweep(self({}), self, most_runs)


def test_tuners_move_on_together():
    test = Pretend(("f", "abc", ""), ("g", "xy", ""))
    swept = test.swept()
    assert test.runs == [["a", "x"], ["b", "y"], ["c", "x"]]
    assert (len(swept.progress.checked), swept.progress.unchecked, swept.blame) == (5, 0, None)


def test_the_bound_leaves_a_count():
    test = Pretend(("f", "abcde", ""))
    assert (test.swept(most_runs=2).progress.unchecked, len(test.runs)) == (3, 2)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.sampled_from("fg"), st.sets(st.sampled_from("abcde"), max_size=4)), min_size=1, max_size=4)
)
def test_each_launch_meets_every_configuration_that_fits_it(launches):
    test = Pretend(*((kernel, "abcde", unfit) for kernel, unfit in launches))
    assert not test.swept().progress.unchecked
    assert len(test.runs) <= 5
    for position, (_, unfit) in enumerate(launches):
        assert {used[position] for used in test.runs} == set("abcde") - unfit


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.sampled_from("abcdxyz"))
def test_the_one_wrong_configuration_is_found(wrong):
    swept = Pretend(("f", "abcd", ""), ("g", "xyz", ""), fails=lambda used, _: wrong in used).swept()
    assert swept.decisive.failed
    assert swept.blame.is_certain
    assert swept.blame.configs == (f"{'f' if wrong in 'abcd' else 'g'}({wrong})",)


def test_a_test_that_always_fails_runs_three_times_and_blames_none():
    test = Pretend(("f", "abcde", ""), fails=lambda *_: True)
    swept = test.swept()
    assert (len(test.runs), swept.decisive.report, swept.blame.is_certain) == (3, 1, False)


def test_a_test_that_cannot_run_twice_blames_none():
    blame = Pretend(("f", "abc", ""), fails=lambda _, number: number > 1).swept().blame
    assert not blame.is_certain
    assert "twice" in blame.explanation


def test_a_bad_combination_names_its_parts():
    blame = Pretend(("f", "ab", ""), ("g", "xy", ""), fails=lambda used, _: used == ["b", "y"]).swept().blame
    assert (blame.configs, blame.is_certain) == (("f(b)", "g(y)"), False)


def test_nothing_runs_after_a_device_fault():
    test = Pretend(("f", "abc", ""), ("g", "x", ""), fails=lambda used, _: "b" in used, fatal=True)
    assert (test.swept().blame.configs, len(test.runs)) == (("f(b)",), 2)
