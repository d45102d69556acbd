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
    """Holds the lock, and pauses Python's collector of cycles.

    Most of what the compiler makes lives until it ends, so the collector's ever longer sweeps
    would free little, and take more time than the passes do.
    """
    with LOCK:
        collects = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collects:
                gc.enable()
