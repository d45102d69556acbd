"""One thread at a time imports or compiles. A fork waits for it, so that the child inherits
nothing half done.

Take the lock only by `with LOCK`. Ctrl-C can come between the steps of any wrapper that is written
in Python, and leave it held.
"""

import os
from functools import cached_property
from threading import RLock
from typing import TYPE_CHECKING

LOCK = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )

if TYPE_CHECKING:
    locked_property = cached_property
else:

    class locked_property(cached_property):
        """Python 3.11's `cached_property` has a lock of its own, which no fork may find held."""

        def __get__(self, instance, owner=None):
            with LOCK:
                return super().__get__(instance, owner)
