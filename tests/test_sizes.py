"""The size, and the functions that follow it."""

import itertools
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernlane
from kernlane._model.errors import UsageError
from kernlane._selection.sizes import size_in


@pytest.fixture(autouse=True)
def _small(monkeypatch, tmp_path):
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.setenv("KERNLANE_ROOT", str(tmp_path))
    monkeypatch.setenv("KERNLANE_SIZE", "small")


@pytest.mark.parametrize(
    ("env", "size"),
    [
        ({}, "full"),
        *(({"CI": value}, "small") for value in ("true", "1", "woodpecker")),
        *(({"CI": value}, "full") for value in ("false", "False", "0", "")),
        ({"GITHUB_ACTIONS": "true"}, "small"),
        ({"GITLAB_CI": "true", "CI": ""}, "small"),
        ({"JENKINS_URL": "http://localhost"}, "small"),
        ({"GITHUB_ACTIONS": "true", "CI": "false"}, "full"),
        ({"CI": "true", "KERNLANE_SIZE": "Full"}, "full"),
    ],
)
def test_the_size_without_a_flag(env, size):
    assert size_in(env) == size


def test_a_size_that_is_none():
    with pytest.raises(UsageError, match="KERNLANE_SIZE is 'tiny'"):
        size_in({"KERNLANE_SIZE": "tiny"})


def test_shape():
    assert kernlane.shape(4096, 4096, 2048, multiple=64) == (2048, 2048, 1024)
    assert kernlane.shape(192, 64, 10, 0, multiple=64) == (64, 64, 10, 0)
    assert kernlane.shape(1, 3, 100, 300, minimum=70, multiple=4) == (1, 3, 72, 148)


def test_the_settings(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.kernlane.sizes]\nscale = 0.29\ntuning_timeout = 3")
    assert (kernlane.shape(100), kernlane.tuning_timeout()) == ((29,), 3)


def test_full_size_changes_nothing(monkeypatch):
    assert (kernlane.size(), kernlane.tuning_timeout(), kernlane.tuning_timeout(5)) == ("small", 10, 5)
    monkeypatch.setenv("KERNLANE_SIZE", "full")
    assert (kernlane.shape(100, 7, multiple=64), kernlane.tuning_timeout()) == ((100, 7), 100)
    assert kernlane.sample(iter(range(20))) == list(range(20))


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: kernlane.shape((1, 2)), r"Write shape\(\*dimensions\)"),
        (lambda: kernlane.shape(8, multiple=0), "multiple must be a whole number from 1"),
        (lambda: kernlane.sample([1], small=0), "small must be"),
        (lambda: kernlane.sample({"a", "b"}), "fixed order"),
    ],
)
def test_bad_arguments(call, phrase):
    with pytest.raises((ValueError, TypeError), match=phrase):
        call()


def values_of(cases):
    return {pair for case in cases for pair in enumerate(case)}


def pairs_of(cases):
    return {pair for case in cases for pair in itertools.combinations(enumerate(case), 2)}


@dataclass
class Tile:
    m: int
    n: int
    k: int


@pytest.mark.parametrize(
    "make",
    [tuple, list, lambda c: dict(zip("mnk", c, strict=True)), lambda c: pytest.param(*c), lambda c: Tile(*c)],
    ids=["tuple", "list", "dict", "param", "dataclass"],
)
def test_8_of_27_configurations_have_the_most_pairs_that_8_can(make):
    grid = list(itertools.product((32, 64, 128), repeat=3))
    cases = list(map(make, grid))
    chosen = [grid[cases.index(case)] for case in kernlane.sample(cases, small=8)]
    assert (chosen, len(values_of(chosen)), len(pairs_of(chosen))) == (sorted(set(chosen)), 9, 24)


def test_single_values_keep_their_extremes():
    assert kernlane.sample(range(1, 100), small=3) == [1, 50, 99]


def test_values_need_no_hash_and_no_plain_equality():
    numpy = pytest.importorskip("numpy")
    arrays = [numpy.zeros(2), numpy.zeros(2)]
    chosen = kernlane.sample(itertools.product(arrays, ([1], [1.0], {"a": []})), small=3)
    assert ({id(array) for array, _ in chosen}, len({repr(other) for _, other in chosen})) == ({*map(id, arrays)}, 3)


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=12, unique=True), st.integers(1, 5))
def test_every_value_is_covered_whenever_any_choice_could(cases, count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNLANE_SIZE", "small")
        chosen = kernlane.sample(cases, small=count)
    possible = any(values_of(some) == values_of(cases) for some in itertools.combinations(cases, len(chosen)))
    assert len(set(chosen)) == min(count, len(cases))
    assert (values_of(chosen) == values_of(cases)) == possible
