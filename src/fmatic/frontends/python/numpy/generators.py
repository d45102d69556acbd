"""NumPy's random generators as kernels see them: named tuples of arrays that lie over their state.

Their methods are in `library/random/`, and reach NumPy's C functions through `call_c`.
"""

from __future__ import annotations

import ctypes
import random
from functools import cache
from typing import Any

import numpy as np

from fmatic.ir.errors import CompileError
from fmatic.ir.guarded import Guarded, is_generator
from fmatic.library.random import generator, legacy, numba
from fmatic.library.random.distributions import State

_SOURCE_WORDS = 5  # of a `bitgen_t`
_MARK = 0.123456789  # a spare normal number, to look for in memory

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def state_of(owner: Any, kind: type[State] | None = None) -> State:
    """`kind` is the class of the answer, where that is not the one for the owner's type."""
    is_legacy = type(owner) is np.random.RandomState
    bits = owner._bit_generator if is_legacy else owner.bit_generator

    def over(address: int, dtype: str, count: int = 1, lock: Any = None) -> Any:
        return np.asarray(Guarded((owner, bits), lock, address, dtype, count))

    source = over(_pointer_in(bits.capsule, b"BitGenerator"), "<i8", _SOURCE_WORDS, bits.lock)
    if not is_legacy:
        return generator.Generator(source)
    spare, is_twister = id(owner) + _spare_offset(), type(bits) is np.random.MT19937
    return (kind or legacy.RandomState)(
        source, over(spare - 8, "<i4"), over(spare, "<f8"), is_twister
    )


def owner_of(value: Any) -> object:
    """The generator that a state was made from. Anything else stays."""
    return value.source.base.owners[0] if isinstance(value, State) else value


@cache
def _spare_offset() -> int:
    """Where a `RandomState` keeps its spare normal number, after the flag that says it has one."""
    model = np.random.RandomState(0)
    model.set_state({**model.get_state(legacy=False), "has_gauss": 1, "gauss": _MARK})
    memory = ctypes.string_at(id(model), type(model).__basicsize__)
    offset = memory.find(np.float64(_MARK).tobytes())
    if offset < 8 or memory[offset - 8 : offset - 4] != np.int32(1).tobytes():
        raise CompileError(
            "this NumPy keeps a `RandomState` in a way that kernels do not know",
            advice="Pass a generator from `np.random.default_rng`, or use `fm.random`.",
        )
    return offset


@cache
def _numbas(kind: type[State]) -> object:
    """As in Numba, these are apart from NumPy's generator and from Python's."""
    return np.random.RandomState()


def behind(function: Any, is_numba: bool) -> tuple[object, type[State] | None]:
    """The generator that a function of `np.random` or `random` draws from, and its class here."""
    owner, name = getattr(function, "__self__", None), function.__name__
    if owner is random.random.__self__ and is_numba and name in numba.PYTHON_NAMES:  # type: ignore[attr-defined]
        return _numbas(numba.PythonModule), numba.PythonModule
    if isinstance(owner, random.Random):
        raise CompileError(
            f"a kernel cannot call `{name}` of Python's `random`",
            advice="Use `fm.random`, or NumPy's generators.",
        )
    shared = np.random.mtrand._rand
    if function in (np.random.seed, np.random.ranf, np.random.sample):
        owner = shared
    if owner is shared and is_numba:
        return _numbas(numba.NumpyModule), numba.NumpyModule
    if not is_generator(owner):
        raise CompileError(
            f"a kernel cannot call `np.random.{name}`",
            advice="Make the generator outside the kernel, and pass it in.",
        )
    return owner, None


@cache
def _exports() -> ctypes.CDLL:
    return ctypes.CDLL(np.random._generator.__file__)


def address_of(name: str) -> int | None:
    """Of a C function that NumPy's generators have."""
    return ctypes.cast(getattr(_exports(), name, 0), ctypes.c_void_p).value
