"""The one place where a module is imported late, so that a program loads only what it uses.

    if TYPE_CHECKING:
        from fmatic.report import page
    else:
        page = Late("fmatic.report.page")

Python's import locks survive neither a fork nor an exception at the wrong moment. So a fork waits
for such an import, and Ctrl-C takes effect when it has ended.
"""

from __future__ import annotations

import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from threading import get_ident, main_thread
from types import FrameType, ModuleType
from typing import Any

from fmatic.lock import LOCK

# Their handlers raise exceptions that programs go on from: at Ctrl-C, and at a time-out.
_DEFERRED = [getattr(signal, name) for name in ("SIGINT", "SIGALRM") if hasattr(signal, name)]

_finished: set[str] = set()  # a module is in `sys.modules` before its code has run


def module(name: str) -> ModuleType:
    if name in _finished and (found := sys.modules.get(name)):
        return found
    with LOCK:
        return _imported(name, _DEFERRED)


def load(home: str) -> Any:
    """`home` is a place below the package, as `module:name`."""
    path, _, name = home.partition(":")
    return getattr(module(f"fmatic.{path}"), name)


class Late:
    """Stands for a module, which is imported when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._module: ModuleType | None = None

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # as `inspect` and `doctest` ask of every global
            raise AttributeError(attribute)
        self._module = self._module or module(self._name)
        return getattr(self._module, attribute)


def _imported(name: str, deferred: Sequence[int]) -> ModuleType:
    """Holds back each of these signals, and then gives it to its handler."""
    if not deferred:
        found = import_module(name)
        _finished.add(name)
        return found
    number, handler = deferred[0], signal.getsignal(deferred[0])
    if not callable(handler) or get_ident() != main_thread().ident:
        return _imported(name, deferred[1:])
    arrivals: list[FrameType | None] = []
    try:
        signal.signal(number, lambda _, frame: arrivals.append(frame))
        return _imported(name, deferred[1:])
    finally:
        signal.signal(number, handler)
        for frame in arrivals:
            handler(number, frame)
