"""Callable objects that compile for the arguments that they meet.

A subclass's `__call__` decides how to serve a call, and says so through `run` or `forward`. Once
a decision repeats it becomes a route, and the call entry serves such calls without Python.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from fmatic.ir.guarded import holding, is_guarded
from fmatic.ir.known import Handle, Known
from fmatic.late import Late
from fmatic.lock import LOCK
from fmatic.runtime.arrays import Array
from fmatic.runtime.entry import objects
from fmatic.runtime.entry.sources import Alike, Call, Held, Source
from fmatic.runtime.entry.watches import Holds
from fmatic.runtime.jit.layout import Condition, Layout, describe
from fmatic.runtime.jit.specialisation import Specialisation
from fmatic.runtime.platform.host import host_target

if TYPE_CHECKING:
    from fmatic.runtime.entry import locking, native, routing, table
    from fmatic.runtime.entry.route import Route

    _Vectorcall = object
else:
    native, routing = Late("fmatic.runtime.entry.native"), Late("fmatic.runtime.entry.routing")
    locking, table = Late("fmatic.runtime.entry.locking"), Late("fmatic.runtime.entry.table")
    _Vectorcall = objects.vectorcall_base()

MOST_KEPT = 512  # specialisations, and routes, of one dispatcher
_TINY_BYTES = 16 << 10  # up to this, a call is so short that a fixed batch length pays

T = TypeVar("T")


class Dispatcher(_Vectorcall):
    __slots__ = ("__dict__", "__weakref__", "_table")

    def __init__(self) -> None:
        self._table: table.Table | None = None
        self._routes: dict[Hashable, Route] = {}
        self._compiled: dict[Hashable, Any] = {}
        self._first_sizes: dict[Hashable, Hashable] = {}
        self._forwarded: dict[Hashable, bool] = {}
        self._followed: dict[Known, weakref.ref[Handle]] = {}
        self.written_sources: frozenset[Source] = frozenset()  # of any call so far

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = self.__dict__["__qualname__"]
        return name

    def __copy__(self) -> Self:
        """As with a function, a copy is the object itself."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def describe(
        self,
        arrays: Sequence[Array],
        loose: Sequence[Collection[int]] | None = None,
        family: Hashable = None,
        fixed: Collection[int] = (),
    ) -> Layout:
        """The types to compile for. `loose` has each array's axes whose extent changes no bit.

        Those are run-time values, but for the first extents that tiny arrays of a `family` have.
        An extent in `fixed` never is.
        """
        target = host_target()
        assert target is not None, "callers go to NumPy where no code can be generated"
        capacity = target.cpu.last_cache.capacity
        none: list[Collection[int]] = [()] * len(arrays)
        general = describe(arrays, loose or none, capacity, fixed)
        if general.footprint > _TINY_BYTES or not general.sizes or not loose:
            return general
        special = describe(arrays, none, capacity, fixed)
        if special.types == general.types:
            return general
        with LOCK:
            first = _recall(self._first_sizes, (family, general.types), lambda: special.types)
        return special if first == special.types else general

    def specialise(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key, unless that was long ago."""
        with LOCK:
            found: T = _recall(self._compiled, key, make)
            return found

    def run(
        self,
        code: Specialisation,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        sources: Sequence[Source | None],
        conditions: Sequence[Condition] = (),
        watches: Sequence[Holds] = (),
        takes_locks: bool = False,
    ) -> Any:
        """Serves this call with `code`, and those like it while the watches and conditions hold.

        `sources` has one entry for each argument, then perhaps one for each result that the call
        supplies. Any other part of the call must stay as it is.
        """
        call = Call(args, kwargs)
        values = call.values(sources)
        sizes = code.bind(values)
        code.calls += 1
        if code.calls > 1:
            rest = sources, conditions, watches, self.examines_failures(code, kwargs)
            writer = locking.LockingWriter if takes_locks else None
            self.remember(lambda n: routing.running_route(n, call, code, *rest, writer))
        with closing(holding(*filter(is_guarded, values))) if takes_locks else nullcontext():
            return code.run(values, sizes)

    def examines_failures(self, code: Specialisation, kwargs: Mapping[str, object]) -> bool:
        """Whether `__call__` must see such a call if it fails. The code then runs twice."""
        return False

    def note_writes(self, sources: Iterable[Source | None]) -> None:
        self.written_sources |= {x for x in sources if x is not None and not isinstance(x, Held)}

    def forward(
        self,
        function: Callable[..., T],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        alike: Alike,
    ) -> T:
        """Passes this call to `function`, and those like it. `function` must be right for all."""
        answer = function(*args, **kwargs)
        # A route costs more than most calls, so shapes that never return get none.
        shapes = [() if alike.any_shape else x.shape for x in args if isinstance(x, np.ndarray)]
        with LOCK:
            first = (*shapes,) not in self._forwarded
            _recall(self._forwarded, (*shapes,), bool)
        if not first:
            self.remember(
                lambda n: routing.forwarding_route(n, Call(args, kwargs), function, alike)
            )
        return answer

    def forget(self) -> None:
        """Drops every specialisation and route. Calls that are running finish safely."""
        with LOCK:
            self._compiled.clear()
            self._routes.clear()
            self._publish()

    def follow(self, values: Sequence[object]) -> None:
        """Arranges for what is kept for each constant among `values` to go when it does."""
        for value in values:
            if isinstance(value, Handle) and value.known not in self._followed:
                release = partial(_release, weakref.ref(self), value.known)
                self._followed[value.known] = weakref.ref(value, release)
            elif isinstance(value, (tuple, list)):
                self.follow(value)

    def _release(self, known: Known) -> None:
        """The collector may call this in the middle of anything, so no dictionary is edited."""
        with LOCK:
            self._followed.pop(known, None)
            self._compiled = _without(known, self._compiled)
            self._first_sizes = _without(known, self._first_sizes)
            self._routes = {k: r for k, r in self._routes.copy().items() if known not in r.knowns}
            self._publish()

    def _publish(self) -> None:
        routes = list(self._routes.values())
        if routes and (entry := native.native()):
            self._table = table.table_of(routes)
            if objects.word(id(self) + objects.TABLE).value == id(self._table):
                objects.set_vectorcall(self, entry.entry)
        elif self._table:
            objects.set_vectorcall(self, 0)
            self._table = table.table_of([])  # since a call may be just entering

    def remember(self, write: Callable[[native.Native], Route]) -> None:
        with LOCK:
            entry = native.native()
            if entry is None:
                return
            try:
                route = write(entry)
            except routing.Unroutable:
                return
            if route.watches:
                self._routes = {k: r for k, r in self._routes.items() if all(r.watches)}
            _recall(self._routes, route.key, lambda: route)
            self._publish()


def _release(dispatcher: weakref.ref[Dispatcher], known: Known, handle: object) -> None:
    if not sys.is_finalizing() and (alive := dispatcher()):
        alive._release(known)


def _without(known: Known, recent: dict[Hashable, T]) -> dict[Hashable, T]:
    def mentions(key: object) -> bool:
        return key is known or (type(key) is tuple and any(map(mentions, key)))

    return {key: value for key, value in recent.copy().items() if not mentions(key)}


def _recall(recent: dict[Hashable, T], key: Hashable, make: Callable[[], T]) -> T:
    """Keeps the most recently recalled values, with the newest last."""
    recent[key] = value = recent.pop(key) if key in recent else make()
    if len(recent) > MOST_KEPT:
        del recent[next(iter(recent))]
    return value
