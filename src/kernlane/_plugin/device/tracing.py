"""Observes the running thread for a while, without disturbing coverage.py or a debugger that traces it too."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

Observer = Callable[[FrameType, str, Any], None]
_Tracer = Callable[[FrameType, Any, Any], Any]


class Tap:
    """Shows `observer` this thread's trace events, from the frames already running too, until it is closed."""

    def __init__(self, observer: Observer) -> None:
        self.open = True
        self._observer = observer
        self._previous = sys.gettrace()
        self._on_call = self._tapped(self._previous)
        frame: FrameType | None = sys._getframe()
        while frame:
            frame.f_trace = self._tapped(frame.f_trace)
            frame = frame.f_back
        sys.settrace(self._on_call)

    def close(self) -> None:
        """Any thread may call this. The tapped one puts its old tracer back at its next call."""
        self.open = False

    def _tapped(self, tracer: _Tracer | None) -> _Tracer:
        def trace(frame: FrameType, event: str, argument: Any) -> _Tracer | None:
            if self.open:
                self._observer(frame, event, argument)
            following: _Tracer | None = tracer(frame, event, argument) if tracer else None
            if event == "call":
                # coverage.py's tracer reinstalls itself at each call.
                sys.settrace(self._on_call if self.open else self._previous)
                return self._tapped(following) if self.open else following
            return trace if self.open else following

        return trace
