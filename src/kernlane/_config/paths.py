"""Paths as people write them in the settings and the manifest."""

import posixpath
import re
import unicodedata
from pathlib import Path


def tidy_path(text: str) -> str:
    """Forward slashes, with no ``./`` and no blanks around it. The ValueError says what is wrong with it."""
    if re.search(r"[\x00-\x1f\x7f\x85\u2028\u2029]", text):
        raise ValueError(
            f"{text!r} has a control character. In double quotes a backslash begins an escape: "
            "write the path with / or in single quotes."
        )
    if not text.strip():
        raise ValueError("the path is empty. Write one, or remove the entry.")
    return posixpath.normpath(text.strip().replace("\\", "/"))


def locate(root: Path, name: str) -> Path:
    """The path below `root`. An accent has two spellings in Unicode, and the one that exists is taken."""
    forms = () if name.isascii() else (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return root / next((form for form in forms if (root / form).exists()), name)
