"""What to import ahead for workers that collect for themselves."""

from collections.abc import Iterable, Sequence

from kernlane._runner.protocol import messages


class Preloading:
    """Those of ``tool.kernlane.preload``, or else the heavy libraries that the suite was seen to use."""

    def __init__(self, configured: Sequence[str] | None, seen: Iterable[str] = ()) -> None:
        self._is_fixed = configured is not None
        self.modules = tuple(seen if configured is None else configured)
        self.settings: dict[str, str] = {}
        """Variables that a conftest sets, counting on coming before those modules."""

    def learn(self, ready: messages.Ready) -> None:
        if not self._is_fixed:
            self.modules = ready.preloadable

    def leave_out(self, module: str) -> None:
        self.modules, self._is_fixed = tuple(name for name in self.modules if name != module), True

    def correct(self, too_soon: messages.PreloadedTooSoon) -> None:
        """What a test file sets must not reach the files before it, so then nothing can be imported ahead."""
        is_steady = all(self.settings.get(name, value) == value for name, value in too_soon.settings.items())
        if too_soon.by_a_conftest and is_steady:
            self.settings |= too_soon.settings
        else:
            self.modules, self.settings, self._is_fixed = (), {}, True
