"""One thread compiles at a time. A fork waits for it, so the child inherits nothing half done."""

import gc
import os
import sys
from _thread import RLock  # `threading` would add a millisecond to the first result
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_MODULES = 20

LOCK = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


@contextmanager
def compiling() -> Iterator[None]:
    with LOCK, collector_paused():
        yield


@contextmanager
def collector_paused() -> Iterator[None]:
    """Most of what the compiler or an import makes lives until it ends, so the ever longer sweeps
    for cycles would free little, and take more time than the passes do."""
    collects, loaded = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > loaded + _MANY_MODULES and not gc.get_freeze_count():
            # Everything becomes old at once, where growing old would take two sweeps.
            gc.freeze()
            gc.unfreeze()
        if collects:
            gc.enable()
