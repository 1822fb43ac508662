"""Lets a run reach a place where it can save before it heeds a signal."""

import signal
from types import FrameType
from typing import Any, Self

from coaxlike._base.signals import gets_signals


class Signals:
    """Within the block, SIGTERM and the first Ctrl-C are only noted. SIGTERM is then sent again.

    Attributes:
        interrupted: Whether Ctrl-C has come.
        forced: Whether a second has, which is raised at once.
        terminated: Whether SIGTERM has come.
    """

    def __init__(self) -> None:
        self.interrupted = self.forced = self.terminated = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if gets_signals():
            if callable(signal.getsignal(signal.SIGINT)):
                self._replace(signal.SIGINT, self._on_interrupt)
            if signal.getsignal(signal.SIGTERM) not in (signal.SIG_IGN, None):
                self._replace(signal.SIGTERM, self._on_terminate)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.terminated:
            signal.raise_signal(signal.SIGTERM)

    def _replace(self, number: int, handler: Any) -> None:
        self._previous[number] = signal.signal(number, handler)

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        self.forced, self.interrupted = self.interrupted, True
        if self.forced:
            self._previous[number](number, frame)

    def _on_terminate(self, number: int, frame: FrameType | None) -> None:
        self.terminated = True
