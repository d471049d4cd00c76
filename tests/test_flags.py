"""The flags of ``run`` and ``bench``, in-process."""

import pytest

from kernlane._cli.parser import parse_run
from kernlane._config.settings import project_at
from kernlane._model.errors import UsageError


def test_collect_needs_the_pool_unless_it_is_auto():
    assert parse_run([]).collect is None
    assert parse_run(["--collect", "auto", "--workers", "0"]).collect == "auto"
    with pytest.raises(UsageError, match="--collect needs the pool, which --runner xdist turns off"):
        parse_run(["--collect", "each", "--runner", "xdist"])


def test_the_collect_setting_is_one_of_the_choices(tmp_path):
    assert project_at(tmp_path).settings.collect == "auto"
    (tmp_path / "pyproject.toml").write_text('[tool.kernlane]\ncollect = "each"')
    assert project_at(tmp_path).settings.collect == "each"
    (tmp_path / "pyproject.toml").write_text('[tool.kernlane]\ncollect = "onse"')
    with pytest.raises(
        UsageError, match=r":2: tool.kernlane.collect is 'onse', which is not a choice. Did you mean 'once'"
    ):
        project_at(tmp_path)
