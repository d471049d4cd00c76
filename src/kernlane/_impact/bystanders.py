"""The files that can affect a run only through a test that reads them, which the map would know."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

_DOCUMENTS = ("*.md", "*.rst", "*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.pdf", "LICENSE", "NOTICE", "*.cff")
_OTHER_TOOLS_SETTINGS = (
    *(".pre-commit-config.yaml", ".editorconfig", ".clang-format", ".flake8", "ruff.toml", ".ruff.toml", "mypy.ini"),
    *(".readthedocs.y*ml", "mkdocs.yml", "dependabot.yml", "CODEOWNERS", "AUTHORS"),
)
_PATHS = ("docs/*.txt", ".github/ISSUE_TEMPLATE/*")
_WORKFLOW = re.compile(r"\.github/workflows/[^/@\s]+\.ya?ml")


class Bystanders:
    def __init__(self, root: Path, env: Mapping[str, str]) -> None:
        self._workflows = _workflows_behind_this_run(root, env)

    def __contains__(self, name: str) -> bool:
        if _WORKFLOW.fullmatch(name):
            return bool(self._workflows) and name not in self._workflows
        by_name = (fnmatchcase(PurePosixPath(name).name, each) for each in (*_DOCUMENTS, *_OTHER_TOOLS_SETTINGS))
        return any(by_name) or any(fnmatchcase(name, each) for each in _PATHS)


def _workflows_behind_this_run(root: Path, env: Mapping[str, str]) -> set[str]:
    """The one that GitHub has started, and all that it names. Empty if that is not known.

    A container hides GitHub's variables, and a run that another workflow has triggered may test that one's build.
    """
    if env.get("GITHUB_EVENT_NAME") == "workflow_run":
        return set()
    found: set[str] = set()
    unread = set(_WORKFLOW.findall(env.get("GITHUB_WORKFLOW_REF", "")))
    while unread:
        if not (path := root / (name := unread.pop())).is_file():
            return set()  # It is another repository's, and may use any of these.
        found.add(name)
        unread |= set(_WORKFLOW.findall(path.read_text(errors="replace"))) - found
    return found
