"""Which compiler is running, told by the contents of the modules that it has loaded.

Reading only those costs half of what reading the package would, and nothing else can have had a
say in the code.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import cache
from importlib.util import cache_from_source, source_hash

import fmatic

# The hash of a source, and the size and time of its bytecode. Python runs old bytecode after an
# edit that keeps the size and the second, and that must not pass for the new compiler.
Fingerprint = tuple[bytes, int, int]
Manifest = Mapping[str, Fingerprint]

_TICK = 0.02  # seconds by which a file's clock may lag, or 2 if it keeps no fractions


def manifest() -> Manifest | None:
    """Of each module loaded so far. None if its file may no longer be what was loaded."""
    found = {}
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] == fmatic.__name__:
            path = vars(module).get("__file__")
            fingerprint = path and path.endswith(".py") and _after_loading(path)
            if not fingerprint:
                return None
            found[path] = fingerprint
    return found


def matches(other: Manifest) -> bool:
    """Whether this process has those modules, or would load them."""
    return all(_at_first_sight(path) == fingerprint for path, fingerprint in other.items())


def _fingerprint(path: str) -> Fingerprint | None:
    """None if the file has changed since the package was imported."""
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            text = os.read(file, os.fstat(file).st_size)
            changed = os.fstat(file).st_ctime
        finally:
            os.close(file)
    except OSError:
        return None
    if changed + (_TICK if changed % 1 else 2) >= fmatic._IMPORTED_AT:
        return None
    try:
        bytecode = os.stat(cache_from_source(path))
    except OSError:
        return source_hash(text), 0, 0
    return source_hash(text), bytecode.st_size, bytecode.st_mtime_ns


# A file may be edited between a look at it and its import, so each purpose has its own memory.
_at_first_sight = cache(_fingerprint)
_after_loading = cache(_fingerprint)
