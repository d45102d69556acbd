"""Which compiler is running, told by the contents of the modules that it has loaded.

Reading only those costs half of what reading the package would, and nothing else can have had a
say in the code. The package's own module, which holds the version, is always among them.
"""

from __future__ import annotations

import os
import sys
from functools import cache
from importlib.util import source_hash

# The hash of a source, and the size and time of its bytecode. Python runs old bytecode after an
# edit that keeps the size and the second, and that must not pass for the new compiler.
Fingerprint = tuple[bytes, int, int]
Manifest = dict[tuple[str, str], Fingerprint]  # by the paths of the two

_PACKAGE = sys.modules["fmatic"]  # not imported, since it leads to every layer
_TICK = 0.02  # seconds by which a file's clock may lag, or 2 if it keeps no fractions


def manifest() -> Manifest | None:
    """Of each module loaded so far. None if its file may no longer be what was loaded."""
    found = {}
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] == "fmatic":
            spec = module.__spec__
            if spec is None or not (spec.origin and spec.cached):
                return None
            if (fingerprint := _after_loading(spec.origin, spec.cached)) is None:
                return None
            found[spec.origin, spec.cached] = fingerprint
    return found


def matches(other: Manifest) -> bool:
    """Whether this process has those modules, or would load them."""
    return all(_at_first_sight(*paths) == fingerprint for paths, fingerprint in other.items())


def _fingerprint(path: str, bytecode_path: str) -> Fingerprint | None:
    """None if the file has changed since the package was imported."""
    try:
        with open(path, "rb", buffering=0) as file:
            text, found = file.read(), os.fstat(file.fileno())
    except OSError:
        return None
    changed = max(found.st_ctime, found.st_mtime * (os.name == "nt"))  # there, `ctime` is its birth
    if changed + (_TICK if changed % 1 else 2) >= _PACKAGE._IMPORTED_AT:
        return None
    try:
        bytecode = os.stat(bytecode_path)
    except OSError:
        return source_hash(text), 0, 0
    return source_hash(text), bytecode.st_size, bytecode.st_mtime_ns


# A file may be edited between a look at it and its import, so each purpose has its own memory.
_at_first_sight = cache(_fingerprint)
_after_loading = cache(_fingerprint)
