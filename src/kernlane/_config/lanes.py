"""The sessions of ``noxfile.py``, as CI needs to know them."""

from dataclasses import dataclass, field

from kernlane._config.variants import Variant

ATTRIBUTE = "kernlane_lane"
"""Where a session's function keeps a `Lane` for each of its variants."""
DEFAULT_RUNNER = ("ubuntu-latest",)


@dataclass(frozen=True)
class Lane:
    """One session. A lane that varies has several, with one `name`."""

    name: str
    args: tuple[str, ...] | None = None
    """Those of ``kernlane run``, or ``None`` for an ordinary session."""
    runs_on: tuple[str, ...] = DEFAULT_RUNNER
    shards: int = 1
    tags: tuple[str, ...] = ()
    variant: Variant = field(default_factory=Variant)
    names_python: bool = False

    @property
    def name_with_python(self) -> str:
        """Given to ``nox -s``, it selects all the lane's sessions on that Python."""
        return f"{self.name}-{self.variant.python}" if self.variant.python else self.name

    @property
    def session(self) -> str:
        """As Nox names it."""
        name = self.name_with_python if self.names_python else self.name
        return f"{name}({self.variant.label})" if self.variant.label else name

    @property
    def suffix(self) -> str:
        return self.variant.suffix(with_python=self.names_python)


def folder_name(name: str, shard: tuple[int, int] | None) -> str:
    """Of a run's reports, so that shards that run in one checkout keep theirs apart."""
    return "{}-{}of{}".format(name, *shard) if shard else name
