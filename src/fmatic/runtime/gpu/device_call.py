"""A call with arrays on a GPU: the key that tells it from others, and a twin of it for the host."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from fmatic.ir.known import Handle
from fmatic.ir.trees import mapped
from fmatic.runtime.arrays import Array, device_library
from fmatic.runtime.entry.dispatch import MOST_KEPT
from fmatic.runtime.entry.sources import Call
from fmatic.runtime.entry.watches import Holds
from fmatic.runtime.gpu.libraries import Library, Placement, library
from fmatic.runtime.platform.pages import reserved

Server = Callable[[Any, Any], Any]  # takes `args` and `kwargs`

_BY_VALUE = (str, bytes, int, np.integer, NoneType, EllipsisType)


class _Formers(dict[type, Callable[[Any], object]]):
    """For each type, what gives a value's part of a key."""

    def __missing__(self, kind: type) -> Callable[[Any], object]:
        return self.learn

    def learn(self, value: object) -> object:
        kind = type(value)
        if name := device_library(value):
            self[kind] = library(name).form
        elif kind is str:
            self[kind] = str
        elif isinstance(value, _BY_VALUE):
            self[kind] = lambda value: (kind, value)
        elif kind in (float, complex) or isinstance(value, np.generic):  # never compiled in
            self[kind] = type
        elif isinstance(value, (tuple, list)):
            self[kind] = lambda items: (kind, *[self[type(x)](x) for x in items])
        else:  # such as a tensor on the host, whose type may yet be that of one on a GPU
            return id(value)
        return self[kind](value)


FORMERS = _Formers()


def key_of(args: Sequence[object], kwargs: Mapping[str, object]) -> Hashable:
    """Calls with the same key differ only in their arrays' addresses and their floats' values."""
    forms = [FORMERS[type(value)](value) for value in args]
    if kwargs:
        forms.append(frozenset([(name, FORMERS[type(x)](x)) for name, x in kwargs.items()]))
    return tuple(forms)


class _Kept(NamedTuple):
    server: Server
    predicates: Sequence[Callable[[], object]]  # that must hold
    objects: object  # whose `id` may be in the key
    recognises: Callable[[tuple[object, ...]], object] | None


class Servers:
    """What serves the calls that one function has had on GPUs."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}
        self._last: _Kept | None = None

    def find(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Server | None:
        kept = self._last
        if kwargs or not (kept and kept.recognises and kept.recognises(args)):
            kept = self._last = self._kept.get(key_of(args, kwargs))
        if kept is None:
            return None
        for holds in kept.predicates:
            if not holds():
                return None
        return kept.server

    def keep(self, call: DeviceCall, server: Server, watches: Sequence[Holds]) -> None:
        if len(self._kept) >= MOST_KEPT:
            self._kept.clear()  # their code stays with the function
        predicates = [watch.predicate for watch in watches]
        kept = self._last = _Kept(server, predicates, call.objects, _recogniser(call))
        self._kept[key_of(call.args, call.kwargs)] = kept


def _recogniser(call: DeviceCall) -> Callable[[tuple[object, ...]], object] | None:
    """Tells without a key that a call is like this one, of arrays after any subscripts."""
    text = call.args[0] if call.args and type(call.args[0]) is str else None
    first = int(text is not None)
    if call.kwargs or not all(map(device_library, call.args[first:])):
        return None
    check = call.library.recogniser(call.args[first:], first)
    return (lambda args: check(args) and args[0] is text) if check and first else check


class DeviceCall(Call):
    """All its arrays belong to `library` and lie on `device`."""

    library: Library
    device: int

    def __init__(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        super().__init__(args, kwargs)
        self._places: set[tuple[str, int]] = set()
        self.objects: list[object] = []  # whose `id` may be in the key
        self.obstacles: list[Exception] = []  # to any launch on its arrays
        mapped(self._note, [*args, *kwargs.values()])
        if len(self._places) > 1:
            places = " and ".join(f"{name} on GPU {n}" for name, n in sorted(self._places))
            raise ValueError(f"the arrays must be of one library and on one device, not {places}")
        name, self.device = self._places.pop()
        self.library = library(name)

    def _note(self, value: object) -> None:
        if name := device_library(value):
            self._places.add((name, library(name).device(value)))
            self.obstacles += filter(None, [library(name).obstacle(value)])
            return
        if isinstance(value, np.generic):
            return
        if isinstance(value, Handle):
            raise TypeError(
                "a constant cannot be passed with arrays on a GPU; use it as a global of a kernel, "
                "or build it in with `fmatic.compile`"
            )
        if hasattr(value, "__array__") and not isinstance(value, type):
            raise on_host(f"a {type(value).__module__}.{type(value).__name__}")
        self.objects.append(value)

    def twin(self) -> Call:
        """The call with a NumPy array of zeros for each array, which is laid out just like it.

        All that decides how to serve NumPy's arrays then serves these too.
        """
        return self.with_arrays(lambda array: _zeros(self.library.placement(array)))

    def with_arrays(self, make: Callable[[object], Array]) -> Call:
        def replaced(value: object) -> object:
            return make(value) if device_library(value) else value

        kwargs = {name: mapped(replaced, value) for name, value in self.kwargs.items()}
        return Call(mapped(replaced, tuple(self.args)), kwargs)


def on_host(what: str) -> ValueError:
    return ValueError(
        f"the arrays must be on one device, but {what} is in the host's memory and another is on a "
        "GPU; copy it there first"
    )


def _zeros(placement: Placement) -> Array:
    """Takes addresses but no memory."""
    low, high = placement.bounds
    return placement.array_in(reserved(high - low))
