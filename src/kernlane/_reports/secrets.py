"""Keeps the environment's secrets out of the reports, which get uploaded, even where a test has printed one."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

_Report = TypeVar("_Report")

_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|_PWD$|CREDENTIAL|COOKIE|WEBHOOK|(^|_)(API|ACCESS)?(KEY|AUTH|PAT|PASS|DSN)S?($|_)",
    re.I,
)
_URL_CREDENTIALS = re.compile(r"://(?:[^/@\s:]*:)?([^/@\s]+)@")
# Shorter values, such as that of TOKENIZERS_PARALLELISM, are no secrets, and would match ordinary text.
_SHORTEST = 8
_FREE_TEXT = frozenset({"message", "output", "properties", "discarded", "reason", "notes", "pytest_args"})


def masker(env: Mapping[str, str]) -> Callable[[str], str]:
    """A function that masks the secrets of `env` in a text. It is ``str`` if there are none."""
    if not (secrets := sorted({text for text in _secrets(env) if len(text) >= _SHORTEST}, key=len, reverse=True)):
        return str
    # pytest shortens a long value to its two ends.
    ends = (
        form
        for secret in secrets
        for keep in range(min(len(secret), 120), _SHORTEST - 1, -1)
        for form in (rf"{re.escape(secret[:keep])}(?=\.\.\.)", rf"(?<=\.\.\.){re.escape(secret[-keep:])}")
    )
    pattern = re.compile("|".join([*map(re.escape, secrets), *ends]))
    signs = {part for secret in secrets for part in (secret[:_SHORTEST], secret[-_SHORTEST:])}
    return lambda text: pattern.sub("***", text) if any(sign in text for sign in signs) else text


def without_secrets(results: _Report, env: Mapping[str, str]) -> _Report:
    """Only free text is masked. An id, a path or a key must keep naming what it names."""
    if (mask := masker(env)) is str:
        return results

    def scrub(value: Any, is_text: bool) -> Any:
        if type(value) is str:
            return mask(value) if is_text else value
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return type(value)(**scrub(vars(value), False))
        if names := getattr(value, "__struct_fields__", None):  # Nox's own environment may lack msgspec.
            return type(value)(**scrub({name: getattr(value, name) for name in names}, False))
        if type(value) in (tuple, list):
            return type(value)(scrub(entry, is_text) for entry in value)
        if isinstance(value, dict):
            return {key: scrub(entry, is_text or key in _FREE_TEXT) for key, entry in value.items()}
        return value

    scrubbed: _Report = scrub(results, False)
    return scrubbed


def _secrets(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        if _SECRET_NAME.search(name):
            yield from (value.strip(), repr(value)[1:-1], json.dumps(value)[1:-1], *map(str.strip, value.splitlines()))
        yield from _URL_CREDENTIALS.findall(value)
