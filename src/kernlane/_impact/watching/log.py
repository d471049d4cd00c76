"""The log from which the map is made. Each process appends lines to a file: an owner, and a list of entries.

An *owner* is a test, one set-up of a shared fixture, `PYTEST` or `SHARED`.
"""

import enum

ROOTS = "KERNLANE_COVERAGE_ROOTS"
"""The folders that the project's files are read from, as JSON. Nothing is logged unless it and `OWNER` are set."""
OWNER = "KERNLANE_COVERAGE_OWNER"
PYTEST = "pytest"
"""What pytest's own processes do outside the tests: above all, importing them."""
SHARED = "shared"
"""What any other process does for no one test. Every test depends on that."""


class Kind(str, enum.Enum):
    TEST = "test"
    """Its id, its file, and the file and line of its function if it has one."""
    FIXTURE = "fixture"
    """The owner for the set-up of a shared fixture that this owner uses."""
    PLUGIN = "plugin"
    """The file of a conftest or another plugin."""
    PROCESS = "process"
    """The id of a child process."""
    MODULE = "module"
    """The name and file of a loaded module, and whether it is in one of pytest's processes."""
    EXECUTED = "executed"
    """A file whose top level ran."""
    LINE_SET = "line set"
    """A key, and the line numbers that it stands for."""
    LINES = "lines"
    """A file, and the key of its lines that ran."""
    SYMBOL = "symbol"
    """One that ctypes looked up."""

    # The rest have a name, the file that pytest was collecting, and the project's lines that were on the stack.
    FILE = "file"
    FOLDER = "folder"
    INCLUDE = "include"
    EXPOSED = "exposed"
    """The name or the file of a module that something other than the project's import statements has imported."""
    PROGRAM = "program"
    """One that may have read any file."""
