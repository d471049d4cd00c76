"""What ``tool.kernlane.environment`` reads from each kind of project, and what gives way to a lane's requirements."""

from dataclasses import replace
from textwrap import dedent

import pytest

from kernlane._config.declared import declared_by
from kernlane._config.pins import combine, unmet
from kernlane._config.requirements import own_requirements
from kernlane._config.settings import EnvironmentSettings, Settings, project_at
from kernlane._model.errors import UsageError

SETUPTOOLS = "setuptools>=40.8.0"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(dedent(text))


def wanting(root, files, *extras):
    write(root, files)
    return replace(project_at(root), settings=Settings(environment=EnvironmentSettings(True, extras)))


@pytest.mark.parametrize(
    ("source", "found", "unread"),
    [
        ("setup(install_requires=['a'], setup_requires=('b',), tests_require='c')", ["b", "a", "c"], False),
        ("import setuptools\nsetuptools.setup(install_requires='a\\n# why\\nb  # why')", ["a", "b"], False),
        ("from setuptools import setup as go\ngo(install_requires=['a'])", ["a"], False),
        ("A = 'a'\nB: list = ['b']\nsetup(install_requires=[A, *B] + ['c'])", ["a", "b", "c"], False),
        ("ARGS = dict(install_requires=['a'])\nif __name__ == '__main__': setup(**ARGS)", ["a"], False),
        ("raise SystemExit('it ran')\nsetup(version=read(), install_requires=None)", [], False),
        ("setup(extras_require={':os_name == \"posix\"': ['a']})", ['a; os_name == "posix"'], False),
        ("setup(install_requires=open('r.txt').readlines())", [], True),
        ("setup(install_requires=['a', f'b=={V}'])", ["a"], True),
        ("setup(install_requires=['a' + 'b'])", [], True),
        ("R = ['a']\nif X: R.append('b')\nsetup(install_requires=R)", ["a"], True),
        ("R = ['a']\nR += more()\nsetup(install_requires=R)", ["a"], True),
        ("R = ['a']\nif X: R = ['b']\nsetup(install_requires=R)", [], True),
        ("R = R + ['a']\nsetup(install_requires=R)", ["a"], True),
        ("E = {'t': []}\nE['t'].append('a')\nsetup(extras_require=E)", [], True),
        ("setup(install_requires=['a'], **arguments())", ["a"], True),
        ("if X: setup(install_requires=['a'])\nelse: setup(install_requires=['b'])", [], True),
        ("import helper\nhelper.main()", [], True),
    ],
)
def test_setup_py_is_read_and_never_run(tmp_path, source, found, unread):
    project = wanting(tmp_path, {"setup.py": source})
    assert (own_requirements(project), not declared_by(project).is_complete) == ([SETUPTOOLS, *found], unread)
    assert [path.name for path in tmp_path.iterdir()] == ["setup.py"]


def test_an_extra_that_names_the_project_keeps_its_marker_for_the_lanes_python(tmp_path):
    extras = {"test": ["My_Lib[old]; python_version < '3'", "a"], "old": "b", "old:os_name == 'nt'": ["c"]}
    project = wanting(tmp_path, {"setup.py": f"setup(name='my-lib', extras_require={extras})"}, "test")
    assert list(declared_by(project).extras) == ["test", "old"]
    assert own_requirements(project)[1:] == [
        'b; python_version < "3"',
        'c; python_version < "3" and os_name == "nt"',
        "a",
    ]


def test_setup_cfg(tmp_path):
    settings = """
        [metadata]
        name = lib
        [options]
        setup-requires = a; b
        install_requires =
            c; python_version > "3"  # why
            d @ file:///my%20d
        tests_require = e; os_name == "posix"
        [options.extras_require]
        Test = file: one.txt, two.txt
        gpu = g
    """
    project = wanting(
        tmp_path, {"setup.py": "setup()", "setup.cfg": settings, "one.txt": "f", "two.txt": "lib[gpu]"}, "test"
    )
    found = ["a", "b", 'c; python_version > "3"', "d @ file:///my%20d", 'e; os_name == "posix"', "f", "g"]
    assert (own_requirements(project), list(declared_by(project).extras)) == ([SETUPTOOLS, *found], ["Test", "gpu"])


DYNAMIC = """
    build-system = {requires = ["setuptools"], build-backend = "setuptools.build_meta"}
    project = {name = "lib", dynamic = ["dependencies", "optional-dependencies"]}
    [tool.setuptools.dynamic]
    dependencies = {file = "run.txt"}
    optional-dependencies.test = {file = ["test.txt"]}
"""


def test_dynamic_requirement_files(tmp_path):
    project = wanting(tmp_path, {"pyproject.toml": DYNAMIC, "run.txt": "a\n\n# why", "test.txt": "b"}, "test")
    assert own_requirements(project) == ["setuptools", "a", "b"]


@pytest.mark.parametrize(
    ("pyproject", "found", "unread"),
    [
        ("project = {name = 'lib', dependencies = ['b']}", [SETUPTOOLS, "b"], False),
        ("project = {name = 'lib', dynamic = ['dependencies']}", [SETUPTOOLS, "a"], True),
        ("build-system = {requires = ['meson-python'], build-backend = 'mesonpy'}", ["meson-python"], False),
    ],
)
def test_setup_py_counts_only_where_the_build_would_use_it(tmp_path, pyproject, found, unread):
    project = wanting(tmp_path, {"pyproject.toml": pyproject, "setup.py": "setup(install_requires=['a', more()])"})
    assert (own_requirements(project), not declared_by(project).is_complete) == (found, unread)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"setup.py": "print 'old'"}, "setup.py can't be read"),
        ({"setup.py": "setup(install_requires=['a b'])"}, "setup.py: 'a b' is not a requirement"),
        ({"setup.py": "setup(extras_require=extras())"}, "no 'test'.*setup.py computes"),
        ({"setup.cfg": "no section"}, "setup.cfg can't be read"),
        ({"pyproject.toml": DYNAMIC}, "takes requirements from run.txt, which can't be read"),
    ],
)
def test_a_bad_file_is_named(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        own_requirements(wanting(tmp_path, files, "test"))


@pytest.mark.parametrize(
    ("general", "lanes", "kept"),
    [
        ("a==1", "A==2", "a"),
        ("a[x]>=2; os_name == 'posix'", "a<2", 'a[x]; os_name == "posix"'),
        ("a==1.*", "a~=2.1", "a"),
        ("a==1", "a @ file:///a.whl", "a"),
        ("a==1.5", "a<2", "a==1.5"),
        ("a>1", "a<2", "a>1"),
        ("a==1", "a==1+cpu", "a==1"),
        ("a==1", "a", "a==1"),
        ("a==1", "b==2", "a==1"),
        ("a==1", "a==2; os_name == 'nt'", "a==1"),
    ],
)
def test_a_general_requirement_gives_way_only_in_a_conflict(tmp_path, general, lanes, kept):
    assert combine([general], [lanes], tmp_path, tmp_path / "env").arguments == [kept, lanes]


def test_a_pin_in_a_file_gives_way_in_a_copy(tmp_path):
    files = {"ci/all.txt": "-c pins.txt\n-r more.txt", "ci/pins.txt": "a==1 # why\nb==1", "ci/more.txt": "c"}
    write(tmp_path, {**files, "new.txt": "a==2"})
    combined = combine(["--pre", "-rci/all.txt"], ["-r", "new.txt"], tmp_path, tmp_path / "env")
    assert combined.arguments == ["--pre", "-r", "env/1-all.txt", "-r", "new.txt"]
    assert list(combined.files.values()) == ["a\nb==1\n", f"-c 0-pins.txt\n-r {(tmp_path / 'ci/more.txt').as_uri()}\n"]
    assert combined.replaced == [("a==1", "a==2")]


def test_what_this_python_lacks(tmp_path):
    arguments = ["-f", "folder", "pytest", "pytest<1", "absent", "other; os_name == 'nt'"]
    lacking = [f"pytest<1 is wanted, but {pytest.__version__} is installed", "absent is not installed"]
    assert list(unmet(arguments, tmp_path)) == lacking
