"""Where CPython and NumPy keep the fields that the call entry reads, and their C functions.

Nothing here is trusted until `layouts_confirmed` has seen it in real objects.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from types import CellType

import numpy as np

# A free-threaded build has 16 bytes more before the type: an owner, a lock and two counts.
_HEAD = object.__basicsize__
IS_CPYTHON = sys.implementation.name == "cpython" and _HEAD in (16, 32)
IS_FREE_THREADED = _HEAD == 32

# Offsets in bytes.
TYPE = _HEAD - 8
SIZE = _HEAD  # of a tuple or list
VALUE = _HEAD  # of a Python float or complex, a NumPy scalar, or a cell
TUPLE_ITEMS = tuple.__basicsize__
LIST_ITEMS = _HEAD + 8  # a pointer to them
DATA, NDIM, SHAPE, STRIDES = range(_HEAD, _HEAD + 32, 8)  # of an array
DTYPE, FLAGS = _HEAD + 40, _HEAD + 48
IDENTITY = _HEAD + 8  # of a dtype: a word with its kind, byte order and number, which a copy shares
VECTORCALL, TABLE = _HEAD, _HEAD + 8  # of a dispatcher
_TYPE_FLAGS = _HEAD + 152

# An array's flags.
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x2, 0x100, 0x400

_BASETYPE, _HAVE_VECTORCALL = 1 << 10, 1 << 11
_T_OBJECT_EX = 16
_NUMPY_ABI = 0x0200_0000
# Places in NumPy's table of functions and objects.
NUMPY_API = {
    "PyArray_GetNDArrayCVersion": 0,
    "PyArray_Type": 2,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_SetBaseObject": 282,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_GetHandler": 305,
    "PyDataMem_DefaultHandler": 306,
}


def word(address: int) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address)


def field_holding(owner: object, value: object) -> int | None:
    """The offset of the one field of `owner` that points to `value`."""
    offsets = range(_HEAD, type(owner).__basicsize__, 8)
    found = [offset for offset in offsets if word(id(owner) + offset).value == id(value)]
    return found[0] if len(found) == 1 else None


@cache
def numpy_api(name: str) -> int:
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table: int = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return word(table + 8 * NUMPY_API[name]).value


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Slot(ctypes.Structure):
    _fields_ = (("slot", ctypes.c_int), ("value", ctypes.c_void_p))


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basicsize", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.c_void_p),
    )


def table_member() -> bytes:
    """A `PyMemberDef` for a dispatcher's table. It has no name, since the table is always there."""
    return bytes(_Member(None, _T_OBJECT_EX, TABLE))


def vectorcall_base() -> type:
    """A type whose instances hold a function pointer, through which CPython calls them."""
    if not IS_CPYTHON:
        return object
    ssize_t, read_only, members_slot = 19, 1, 72
    members = (_Member * 2)(_Member(b"__vectorcalloffset__", ssize_t, VECTORCALL, read_only))
    slots = (_Slot * 2)(_Slot(members_slot, ctypes.addressof(members)))
    spec = _Spec(b"fmatic.Vectorcall", VECTORCALL + 8, 0, _BASETYPE, ctypes.addressof(slots))
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)
    made: type = prototype(("PyType_FromSpec", ctypes.pythonapi))(ctypes.addressof(spec))
    return made


def set_vectorcall(dispatcher: object, function: int) -> None:
    """With a null function, calls go to `__call__`."""
    word(id(dispatcher) + VECTORCALL).value = function
    # A class that defines `__call__` does not inherit the flag, and Python cannot ask for it.
    word(id(type(dispatcher)) + _TYPE_FLAGS).value |= _HAVE_VECTORCALL


@cache
def layouts_confirmed() -> bool:
    if not IS_CPYTHON or numpy_api("PyArray_Type") != id(np.ndarray):
        return False
    if ctypes.CFUNCTYPE(ctypes.c_uint)(numpy_api("PyArray_GetNDArrayCVersion"))() != _NUMPY_ABI:
        return False
    array, item = np.zeros((3, 5, 7), np.float32), object()

    pair, listed, cell = (None, item), [None, item], CellType(item)
    one = int(np.float64(1.0).view(np.int64))
    fields = [
        (array, TYPE, id(np.ndarray)),
        (array, DATA, array.ctypes.data),
        (array, DTYPE, id(array.dtype)),
        (array.dtype, IDENTITY, ord("f") * 0x101 | ord("=") << 16 | array.dtype.num << 32),
        (pair, SIZE, 2),
        (pair, TUPLE_ITEMS + 8, id(item)),
        (listed, SIZE, 2),
        (cell, VALUE, id(item)),
        (1.0, VALUE, one),
        (1j, VALUE + 8, one),
        (np.complex128(1j), VALUE + 8, one),
        (np.int64(7), VALUE, 7),
        (_Slot, _TYPE_FLAGS, _Slot.__flags__),
    ]
    references = ctypes.c_int.from_address(id(listed))
    return (
        all(word(id(owner) + offset).value == value for owner, offset, value in fields)
        and (IS_FREE_THREADED or references.value in range(2, sys.getrefcount(listed) + 1))
        and ctypes.c_int.from_address(id(array) + NDIM).value == array.ndim
        and ctypes.c_int.from_address(id(array) + FLAGS).value == array.flags.num
        and word(word(id(array) + SHAPE).value + 8).value == array.shape[1]
        and word(word(id(array) + STRIDES).value + 8).value == array.strides[1]
        and word(word(id(listed) + LIST_ITEMS).value + 8).value == id(item)
    )
