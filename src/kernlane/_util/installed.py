"""Tells an installed package's files from a project's own."""

import os

PACKAGE_FOLDERS = ("site-packages", "dist-packages")
"""Debian's and Ubuntu's own Python, which many CUDA images use, installs into the second."""
VARIABLE = "KERNLANE_INSTALLED"
"""Tells a run's processes of further such folders."""

_TARGETS = tuple(f"/{folder}/" for folder in os.environ.get(VARIABLE, "").split(os.pathsep) if folder)


def is_installed(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is, or lies in, a folder that packages are installed into."""
    text = f"/{path}/"
    return "/site-packages/" in text or "/dist-packages/" in text or text.startswith(_TARGETS)
