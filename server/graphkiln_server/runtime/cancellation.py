"""Stopping a call that is under way."""

from __future__ import annotations

import ctypes

from graphkiln.errors import Error
from graphkiln_kernels.cpu.team import Control

_Words = ctypes.c_int64 * Control.WORDS


class Cancellation:
    """One call's flags. The team reads them before each unit of work."""

    __slots__ = ("cause", "words")

    def __init__(self) -> None:
        self.words = _Words()
        self.cause: Error | None = None

    def cancel(self, cause: Error) -> None:
        self.cause = self.cause or cause
        self.words[Control.CANCELLED] = 1

    def check(self) -> None:
        if self.cause:
            raise self.cause
