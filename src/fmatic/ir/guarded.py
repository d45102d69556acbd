"""The state of NumPy's random generators, which code may use only while it holds their locks."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from typing import Any


class Guarded:
    """The `base` of a vector that lies over such memory. It keeps the memory's owners alive."""

    def __init__(
        self, owners: Sequence[object], lock: Any, address: int, dtype: str, count: int
    ) -> None:
        self.owners = owners
        self.lock = lock
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (count,),
            "typestr": dtype,
            "version": 3,
        }


def is_generator(value: object) -> bool:
    """This does not import `np.random`, which few programs need."""
    kind = type(value)
    is_numpys = kind.__module__.startswith("numpy.random")
    return is_numpys and kind.__name__ in ("Generator", "RandomState")


def is_guarded(value: object) -> bool:
    """Of a generator's vectors, one has the lock for all."""
    base = getattr(value, "base", None)
    return isinstance(base, Guarded) and base.lock is not None


def holding(*arrays: Any) -> Generator[None]:
    """Takes the locks of these vectors, and keeps them until the answer is closed or dropped."""
    if len(arrays) == 1:
        holder = _held(arrays[0].base.lock)
    else:  # in one order, so that no two calls wait for each other
        locks = {id(array.base.lock): array.base.lock for array in arrays}
        holder = _all_held([locks[key] for key in sorted(locks)])
    next(holder)
    return holder


def _held(lock: Any) -> Generator[None]:
    with lock:
        yield


def _all_held(locks: Sequence[Any]) -> Generator[None]:
    with ExitStack() as stack:
        for lock in locks:
            stack.enter_context(lock)
        yield
