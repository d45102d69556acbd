"""One thread compiles at a time. A fork waits for it, so the child inherits nothing half done."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

LOCK = threading.RLock()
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
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()
