"""Makes one HTML file that works offline from a page, its style, its script and its data."""

import base64
import hashlib
import json
from importlib.resources import files


def fill_page(package: str, name: str, data: object) -> str:
    """The parts are the files `name`.html, .css and .js of `package`. The page allows no script but its own."""
    page, style, script = (
        files(package).joinpath(f"{name}.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    parts = {
        "{digest}": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "{style}": style,
        "{script}": script,
    }
    head, _, tail = page.partition("{data}")
    for placeholder, text in parts.items():
        head, tail = head.replace(placeholder, text), tail.replace(placeholder, text)
    return head + json.dumps(data, separators=(",", ":")).replace("<", "\\u003c") + tail
