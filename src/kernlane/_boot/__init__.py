"""This folder goes on ``PYTHONPATH``, so that its ``sitecustomize`` brings every Python process into the run."""

import os
from collections.abc import Mapping


def python_path(env: Mapping[str, str]) -> str:
    return os.pathsep.join(filter(None, [*__path__, env.get("PYTHONPATH")]))
