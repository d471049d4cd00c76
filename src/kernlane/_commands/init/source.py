"""Where this copy of Kernlane came from. It is on no index, so a project has to name that place."""

import importlib.metadata
import json
import re
from pathlib import Path

import kernlane
from kernlane._model.errors import MissingError

# A URL may hold a token, which must not be written into a project. ssh's `git@` is none.
_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/@]*@")


def requirement() -> str:
    """A requirement that installs the same copy, with Nox and Invoke."""
    installed = next(iter(importlib.metadata.distributions(name="kernlane")), None)
    if record := installed and installed.read_text("direct_url.json"):
        origin = json.loads(record)
        url = _CREDENTIALS.sub("", origin["url"]).replace(" ", "%20")  # pip records a git URL unquoted.
        if repository := origin.get("vcs_info"):
            url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
        url += f"#subdirectory={origin['subdirectory']}" if origin.get("subdirectory") else ""
    elif ((checkout := Path(kernlane.__file__).parents[2]) / "src" / "kernlane").is_dir():
        url = checkout.as_uri()
    else:
        raise MissingError("this copy of Kernlane has no record of where it came from. Name that with --source.")
    return from_url(url)


def from_url(url: str) -> str:
    """`url` may also be a path, or a whole requirement."""
    if url.startswith("kernlane") and not Path(url).exists():
        return url
    url = url.replace("git+file:///", "git+file://localhost/")  # Older pips refuse it with no host.
    return f"kernlane[lanes] @ {url if '://' in url else Path(url).resolve().as_uri()}"
