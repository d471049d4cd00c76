"""Reads a project's Python without running it."""

import ast
import warnings
from pathlib import Path


def parse_python(path: Path) -> ast.Module:
    return parse_source(path.read_bytes(), str(path))


def parse_source(text: bytes, name: str = "<source>") -> ast.Module:
    """In the encoding that the file declares. Its warnings are for whoever imports it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text, name)
