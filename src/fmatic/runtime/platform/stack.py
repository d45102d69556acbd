"""How far the calling thread's stack reaches, so that recursion can stop short of its end."""

from __future__ import annotations

import threading

from fmatic.runtime.platform.system import system

_MOST_USED = 64 << 20  # bytes; a stack without a limit would otherwise take all memory

_known = threading.local()


def stack_end() -> int:
    """The lowest address that this thread's frames may take."""
    try:
        end: int = _known.end
    except AttributeError:
        bottom, top = system().stack_bounds()
        end = _known.end = max(bottom, top - _MOST_USED)
    return end
