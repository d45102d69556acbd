"""Which compiler is running, told by the files of the modules that it has loaded.

Nothing else can have had a say in the code. The package's own module, which holds the version, is
always among them.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import source_hash

# The size and time of a source and of its bytecode, which is what Python runs while those agree.
# A source without current bytecode is told by its hash.
Fingerprint = tuple[int, ...] | bytes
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
        source = os.stat(path)
        # On Windows, `ctime` is a file's birth.
        changed = max(source.st_ctime, source.st_mtime * (os.name == "nt"))
        if changed + (_TICK if changed % 1 else 2) >= _PACKAGE._IMPORTED_AT:
            return None
        with suppress(FileNotFoundError, NotADirectoryError):
            bytecode = os.stat(bytecode_path)
            if bytecode.st_mtime_ns >= source.st_mtime_ns:
                return source.st_size, source.st_mtime_ns, bytecode.st_size, bytecode.st_mtime_ns
        with open(path, "rb") as file:
            return source_hash(file.read())
    except OSError:
        return None


# A file may be edited between a look at it and its import, so each purpose has its own memory.
_at_first_sight = cache(_fingerprint)
_after_loading = cache(_fingerprint)
