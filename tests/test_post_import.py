"""`when_imported`, with each kind of loader."""

import importlib
import importlib.util
import py_compile
import sys
import zipfile

import pytest

from kernlane._util.post_import import when_imported

SOURCE = "loader_seen = type(__loader__).__name__, type(__spec__.loader).__name__"


@pytest.fixture
def name(tmp_path, monkeypatch):
    """The name of a module that no other test uses. Imports look in `tmp_path`, and in its ``modules.zip``."""
    name = f"module_{tmp_path.parent.name}_{tmp_path.name}".replace("-", "_")
    monkeypatch.setattr(sys, "path", [str(tmp_path), str(tmp_path / "modules.zip"), *sys.path])
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield name
    sys.modules.pop(name, None)


def as_source(file):
    file.write_text(SOURCE)


def as_bytecode(file):
    file.write_text(SOURCE)
    py_compile.compile(file, file.with_suffix(".pyc"))
    file.unlink()


def in_a_zip(file):
    with zipfile.ZipFile(file.parent / "modules.zip", "w") as archive:
        archive.writestr(file.name, SOURCE)


def rewritten_by_pytest(file):
    file.write_text(SOURCE)
    pytest.register_assert_rewrite(file.stem)


@pytest.mark.parametrize(
    ("write", "loader"),
    [
        (as_source, "SourceFileLoader"),
        (as_bytecode, "SourcelessFileLoader"),
        (in_a_zip, "zipimporter"),
        (rewritten_by_pytest, "AssertionRewritingHook"),
    ],
)
def test_actions_run_in_order_and_the_module_sees_its_own_loader(tmp_path, name, write, loader):
    write(tmp_path / f"{name}.py")
    seen = []
    when_imported(name, lambda module: seen.append(module.loader_seen))
    when_imported(name, lambda _module: seen.append("second"))
    assert importlib.util.find_spec(name)
    assert not seen
    importlib.import_module(name)
    when_imported(name, lambda _module: seen.append("at once"))
    assert seen == [(loader, loader), "second", "at once"]


def test_an_action_waits_for_an_import_that_succeeds(tmp_path, name, monkeypatch):
    (tmp_path / f"{name}.py").write_text("import os, sys\nsys.modules[__name__] = os.environ['REPLACEMENT']")
    seen = []
    when_imported(name, seen.append)
    with pytest.raises(KeyError):
        importlib.import_module(name)
    monkeypatch.setenv("REPLACEMENT", "another object")
    importlib.import_module(name)
    assert seen == ["another object"]


def test_an_action_runs_once_beside_another_finder_that_delegates(tmp_path, name):
    class Delegating:
        busy = False

        def find_spec(self, name, _path, _target=None):
            if self.busy:
                return None
            self.busy = True
            try:
                return importlib.util.find_spec(name)
            finally:
                self.busy = False

    as_source(tmp_path / f"{name}.py")
    sys.meta_path.insert(0, Delegating())
    seen = []
    when_imported(name, seen.append)
    assert [importlib.import_module(name)] == seen
