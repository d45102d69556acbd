"""Compiles what a GPU is to load, or finds it in the cache on disk."""

from __future__ import annotations

import marshal
from dataclasses import astuple
from typing import TYPE_CHECKING, Any, NamedTuple

from fmatic.ir import remarks
from fmatic.ir.core import Module, Site
from fmatic.ir.printer import to_text
from fmatic.ir.signature import Derived, Size
from fmatic.late import Late
from fmatic.lock import LOCK
from fmatic.machine.gpu import DeviceCode, Launch
from fmatic.machine.target import Target
from fmatic.pipeline.options import Options
from fmatic.runtime.jit import cache
from fmatic.runtime.jit.compiling import compile_exported

if TYPE_CHECKING:
    from fmatic.ir import parser
else:
    parser = Late("fmatic.ir.parser")


class Loadable(NamedTuple):
    """What the runtime needs of `DeviceCode`."""

    image: bytes
    launches: list[Launch]
    scratch: tuple[Size, ...]
    sites: tuple[Site, ...]
    schedule: str


def loadable(module: Module, target: Target, options: Options) -> Loadable:
    with LOCK:
        is_kept = cache.folder() and isinstance(options.schedule, str) and not remarks.wanted()
        key = cache.key_of(module, target, options) if is_kept else None
        if key and (stored := cache.fetch(key)):
            return _decoded(stored)
        code = compile_exported(module, target, options)
        assert isinstance(code, DeviceCode)
        made = Loadable(code.image, code.launches, code.scratch, code.sites, code.schedule)
        if key:
            cache.keep(key, _encoded(made))
        return made


def _encoded(code: Loadable) -> bytes:
    launches = [
        {**x._asdict(), "blocks": _plain(x.blocks), "need": to_text(Module({x.need.name: x.need}))}
        for x in code.launches
    ]
    scratch, sites = list(map(_plain, code.scratch)), list(map(astuple, code.sites))
    return marshal.dumps((code.image, launches, scratch, sites, code.schedule))


def _decoded(contents: bytes) -> Loadable:
    image, rows, scratch, sites, schedule = marshal.loads(contents)
    launches = []
    for row in rows:
        (need,) = parser.parse_module(row["need"]).functions.values()
        launches.append(Launch(**row | {"blocks": _size(row["blocks"]), "need": need}))
    return Loadable(image, launches, tuple(map(_size, scratch)), cache.sites_from(sites), schedule)


def _plain(size: Size | None) -> object:
    return astuple(size) if isinstance(size, Derived) else size


def _size(plain: Any) -> Any:
    return Derived(plain[0], *map(_size, plain[1:])) if isinstance(plain, tuple) else plain
