"""Makes an environment and installs into it, with uv where that is present, and otherwise with venv and pip."""

import ast
import importlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from kernlane._config.pip_arguments import items_of, walk
from kernlane._model.errors import MissingError, UsageError
from kernlane._os.signals import call
from kernlane._util.text import say

VARIABLE = "KERNLANE_INSTALLER"

_OFFLINE = "On a host with no network, use the current environment instead: `nox --no-venv -s LANE`."
# uv reads none of pip's configuration, and would fetch a private package's name from the public index.
_UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "constraint": "UV_CONSTRAINT",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "require-hashes": "UV_REQUIRE_HASHES",
}
_FIND_BUNDLED_PIP = """
import glob, sysconfig
folders = [sysconfig.get_config_var("WHEEL_PKG_DIR"), sysconfig.get_path("stdlib") + "/ensurepip/_bundled"]
print(*[wheel for folder in folders if folder for wheel in glob.glob(glob.escape(folder) + "/pip-*.whl")][:1])
"""


def find_uv() -> str | None:
    """Where Nox looks: the variable ``UV``, the package, and ``PATH``. ``None`` if pip is to be used."""
    if (choice := os.environ.get(VARIABLE) or "auto") not in ("auto", "pip", "uv"):
        raise UsageError(f"{VARIABLE} is {choice!r}, but must be auto, pip or uv.")
    if choice == "pip":
        return None
    named = os.environ.get("UV")
    found = shutil.which(named) if named else _packaged_uv() or shutil.which("uv")
    if choice == "uv" and not found:
        raise MissingError(f"{VARIABLE} is uv, but uv was not found. Install it, or unset the variable.")
    return found


def create(folder: Path, base: str, *, with_setuptools: bool) -> None:
    """An environment with pip. Up to Python 3.11, venv adds an old setuptools, which stays only `with_setuptools`."""
    python = str(folder / "bin" / "python")
    if not (uv := find_uv()):
        if call([base, "-m", "venv", str(folder)]):
            raise MissingError(f"`{base} -m venv` failed. On Debian or Ubuntu, install python3-venv.")
        if not with_setuptools and any(folder.glob("lib/*/site-packages/setuptools")):
            _must([python, "-I", "-m", "pip", "uninstall", "--quiet", "--yes", "setuptools"], "Delete .nox.")
        return
    fix = f"To use pip, set {VARIABLE}=pip."
    _must([uv, "venv", "--quiet", "--no-project", "--python", base, str(folder)], fix)
    # The wheel that comes with Python needs no index, which `uv venv --seed` does.
    wheel = _output([base, "-I", "-c", _FIND_BUNDLED_PIP]).strip()
    pip = ["--no-config", "--no-index", wheel] if wheel else ["pip"]
    _must([uv, "pip", "install", "--quiet", "--python", python, *pip], fix)


def install(python: Path, arguments: Sequence[str], root: Path) -> None:
    uv = find_uv()
    # uv checks its arguments before it shows its help.
    if uv and subprocess.run([uv, "pip", "install", *arguments, "--help"], capture_output=True).returncode:
        say("uv does not take all of these arguments, so pip installs them")
        uv = None
    say(f"installing {shlex.join(arguments)}{' with uv' if uv else ''}")
    if not uv:
        if call([str(python), "-m", "pip", "install", "--quiet", *arguments], root):
            raise MissingError(f"pip could not install the lane's requirements; its message is above. {_OFFLINE}")
        return
    settings = pip_settings(_output([str(python), "-I", "-m", "pip", "config", "list"]))
    no_index = ["--no-index"] if _is_true(settings.get("no-index", "")) and "--no-index" not in arguments else []
    if "UV_DEFAULT_INDEX" in os.environ:
        settings.pop("index-url", None)
    env = {**uv_variables(settings, arguments, root), **os.environ}
    if call([uv, "pip", "install", "--quiet", "--python", str(python), *no_index, *arguments], root, env):
        raise MissingError(
            f"uv could not install the lane's requirements; its message is above. To use pip, set {VARIABLE}=pip. "
            + _OFFLINE
        )


def pip_settings(listing: str) -> dict[str, str]:
    """What holds for ``pip install``, from the output of ``pip config list``."""
    pairs = [line.partition("=")[::2] for line in listing.splitlines()]
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in pairs
        if key.startswith(section)
    }


def uv_variables(settings: Mapping[str, str], arguments: Sequence[str], root: Path) -> dict[str, str]:
    """Those that make uv install what pip would, from where pip would."""
    variables = {"UV_COMPILE_BYTECODE": "1"}
    for name, variable in _UV_VARIABLES.items():
        values = settings.get(name, "").split()
        if name in ("find-links", "cert"):  # pip passes over a missing folder, where uv stops.
            values = [value for value in values if "://" in value or (root / value).exists()]
        if values:
            variables[variable] = ("," if name == "find-links" else " ").join(values)
    has_extra_index = any(item.option.startswith("--extra-index-url") for item, _ in walk(items_of(arguments), root))
    if has_extra_index or "UV_EXTRA_INDEX_URL" in variables:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip's way. uv would stop at the first with the name.
    return variables


def _packaged_uv() -> str | None:
    if not find_spec("uv"):
        return None
    try:
        return str(importlib.import_module("uv").find_uv_bin())
    except (AttributeError, FileNotFoundError):  # Some other module of that name, or the package without its program.
        return None


def _is_true(value: str) -> bool:
    return value.lower() in ("1", "on", "t", "true", "y", "yes")


def _must(command: Sequence[str], fix: str) -> None:
    if call(command):
        raise MissingError(f"`{shlex.join(command)}` failed; its message is above. {fix}")


def _output(command: Sequence[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise MissingError(
            f"`{shlex.join(command)}` failed. Correct what it names.\n{done.stdout}{done.stderr}".strip()
        )
    return done.stdout
