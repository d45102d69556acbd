"""Machine code kept on disk, under a digest of everything that decides it.

An entry is a checksum, which covers its key too, then a manifest of the compiler that made it, and
the code. Nothing that goes wrong here is an error: it costs a compile. The folder is cut into
shards, each bounded in size, so that keeping the bound never reads more than a few hundred names.
"""

from __future__ import annotations

import marshal
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import astuple, fields
from importlib.util import source_hash
from typing import Any

import numpy as np

from fmatic.ir import ops
from fmatic.ir.core import Module, Site
from fmatic.ir.errors import Location
from fmatic.ir.printer import to_text
from fmatic.machine.code import MachineCode
from fmatic.machine.target import Target
from fmatic.runtime.jit import manifest
from fmatic.runtime.platform.system import system

SHARD_BYTES = 4 << 20  # of 64 shards
_BLOCK = 4096  # the least that a file takes
_DIGEST = 16
_PREFIX = "fmatic-"  # no file without it is ever removed


def folder() -> str:
    """Empty where the cache is off."""
    chosen = os.environ.get("FMATIC_CACHE_DIR")
    if chosen is not None:
        return os.path.expanduser(chosen)
    usual = system().cache_root()
    roots = [root for root in (os.environ.get("XDG_CACHE_HOME", ""), usual) if os.path.isabs(root)]
    return os.path.join(roots[0], "fmatic") if roots else ""


def cached(
    module: Module, target: Target, recipe: object, make: Callable[[], MachineCode]
) -> MachineCode:
    """What `make` gives, but for its assembly. `recipe` prints as whatever else decides that."""
    key = key_of(module, target, recipe)
    if (stored := fetch(key)) is not None:
        return _decoded(stored, lambda: make().assembly())
    code = make()
    keep(key, _encoded(code))
    return code


def fetch(key: bytes) -> bytes | None:
    """What this same compiler kept under the key."""
    with suppress(OSError):
        if (found := _read(_path(key), key)) is not None:
            compiler, stored = marshal.loads(found)
            return stored if manifest.matches(compiler) else None
    return None


def keep(key: bytes, contents: bytes) -> None:
    if compiler := manifest.manifest():
        with suppress(OSError):
            _write(_path(key), key, marshal.dumps((compiler, contents)))


def _path(key: bytes) -> str:
    return os.path.join(folder(), f"{key[0] >> 2:02x}", _PREFIX + key.hex())


def key_of(module: Module, target: Target, recipe: object) -> bytes:
    python = sys.version, sys.prefix, sys.pycache_prefix, sys.flags.optimize
    installation = __file__, np.__version__, python
    settings = [getattr(target, f.name) for f in fields(target) if f.repr and f.name != "cpu"]
    # The text has no locations, and those of whatever can fail go into the code's sites.
    places = [
        op.attr.location if op.code is ops.CHECK else op.location
        for function in module.functions.values()
        for op in function.body.walk()
        if op.code in (ops.CHECK, ops.BUFFER, ops.FOR)
    ]
    switches = [
        [getattr(function, f.name) for f in fields(function) if isinstance(f.default, bool)]
        for function in module.functions.values()
    ]
    cpu = target.cpu.name, sorted(target.cpu.features), target.cpu.levels
    facts = (settings, cpu, recipe, places, switches)
    text = f"{installation!a}\n{facts!a}\n{to_text(module)}"
    return _digest(text.encode())


def _digest(data: bytes) -> bytes:
    """128 bits of SipHash, as Python checks bytecode by. They guard against accidents, and the
    file's owner against anything else."""
    return source_hash(b"1" + data) + source_hash(b"2" + data)


def _encoded(code: MachineCode) -> bytes:
    sites = [astuple(site) for site in code.sites]
    symbols = dict(code.entries), dict(code.imports)
    return marshal.dumps((code.image, *symbols, sites, code.largest_frame))


def _decoded(contents: bytes, assembly: Callable[[], str]) -> MachineCode:
    image, entries, imports, rows, largest_frame = marshal.loads(contents)
    return MachineCode(image, entries, imports, sites_from(rows), assembly, largest_frame)


def sites_from(rows: Iterable[tuple[Any, ...]]) -> tuple[Site, ...]:
    """The reverse of `astuple`."""
    return tuple(Site(error, text, at and Location(*at), more) for error, text, at, more in rows)


def _read(path: str, key: bytes) -> bytes | None:
    """Only a file that nobody else could have written is run."""
    with system().open_own(path) as file:
        checksum, contents = file.read(_DIGEST), file.read(SHARD_BYTES)
    if checksum != _digest(key + contents):
        return None
    with suppress(OSError):
        os.utime(path)
    return contents


def _write(path: str, key: bytes, contents: bytes) -> None:
    entry = _digest(key + contents) + contents
    if len(entry) > SHARD_BYTES:
        return
    shard = os.path.dirname(path)
    root = os.path.dirname(shard)
    for name in (os.path.dirname(root) or os.curdir, root, shard):  # only a last one gets the mode
        os.makedirs(name, 0o700, exist_ok=True)
    _make_room(shard, len(entry))
    partial = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(partial, "xb", opener=lambda p, f: os.open(p, f, 0o600)) as file:
            file.write(entry)
        os.replace(partial, path)
    except BaseException:
        with suppress(FileNotFoundError):  # which would take the place of a KeyboardInterrupt
            os.unlink(partial)
        raise


def _make_room(shard: str, needed: int) -> None:
    """Removes the entries that were used longest ago."""
    with os.scandir(shard) as listing:
        entries = [
            (e.stat(follow_symlinks=False), e) for e in listing if e.name.startswith(_PREFIX)
        ]
    used = max(needed, _BLOCK)
    for found, entry in sorted(entries, key=lambda pair: pair[0].st_mtime, reverse=True):
        used += max(found.st_size, _BLOCK)
        if used > SHARD_BYTES:
            os.unlink(entry)
