"""Reads a project's Python without running it."""

import ast
import functools
import warnings
from pathlib import Path


def parse_python(path: Path) -> ast.Module:
    return parse_source(path.read_bytes(), str(path))


def shared_tree(path: Path) -> ast.Module:
    """For those who only read the tree. It is parsed once, for as long as the file stays the same."""
    return _parse_once(path.read_bytes(), str(path))


def parse_source(text: bytes, name: str = "<source>") -> ast.Module:
    """In the encoding that the file declares. Its warnings are for whoever imports it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text, name)


_parse_once = functools.cache(parse_source)
