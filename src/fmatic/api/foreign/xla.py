"""The handler by which XLA calls our machine code, with no Python in between.

One handler serves every kernel. A call's only attribute is the address of a `_Description`: the
handler copies its frame, puts in the addresses of XLA's buffers, and calls its thunk. The offsets
are those of `xla/ffi/api/c_api.h`, whose structures only ever grow at their ends.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any
from uuid import uuid4

import jax
import numpy as np

from fmatic.api.call.host import specialisation_of
from fmatic.api.call.request import Routine
from fmatic.ir.core import Module, Site, Value, constant, i64
from fmatic.ir.signature import ArrayType
from fmatic.ir.types import I32, I64, PTR
from fmatic.runtime.cbuilder import NULL, CBuilder
from fmatic.runtime.jit.compiling import compile_plainly
from fmatic.runtime.jit.frame import STATUS
from fmatic.runtime.platform.host import host_target
from fmatic.runtime.platform.pages import Executable

_HANDLER = "fmatic.xla"
_VERSION = 0, 3  # of the interface
# In `XLA_FFI_CallFrame`. Arguments and results each have a count, and then a list of buffers.
_EXTENSION, _API, _ARGUMENTS, _RESULTS, _ATTRIBUTES = 8, 16, 56, 96, 160
_BUFFERS = 16  # after a count
_DATA, _SCALAR_VALUE = 24, 8  # in `XLA_FFI_Buffer` and `XLA_FFI_Scalar`
_EXTENSION_TYPE, _METADATA, _IS_METADATA = 8, 24, 1  # in `XLA_FFI_Metadata_Extension`
_MAJOR, _MINOR, _TRAITS = 24, 28, 32  # in `XLA_FFI_Metadata`
_CREATE_ERROR = 48  # in `XLA_FFI_Api`
_ERROR_SIZE, _MESSAGE, _CODE = 28, 16, 24  # of `XLA_FFI_Error_Create_Args`
_INVALID_ARGUMENT = 3


class _Description(ctypes.Structure):
    _fields_ = (
        ("thunk", ctypes.c_void_p),
        ("size", ctypes.c_int64),  # of the frame, in bytes
        ("frame", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),  # the slot for each of XLA's arguments
        ("results", ctypes.c_void_p),
        ("messages", ctypes.c_void_p),  # for each status, or null where that is no failure
    )


class Described:
    """A call, whose arguments are so many of XLA's arrays, numbers and globals.

    It must live for as long as XLA may run the program, which can be longer than Python holds that.
    XLA keeps a program's host callbacks just so long, so this passes for one.
    """

    def __init__(
        self, routine: Routine, arrays: int, numbers: Sequence[object], held: Sequence[object]
    ) -> None:
        self._kept = _describe(routine, arrays, numbers, held)
        self.address = ctypes.addressof(self._kept[0])

    def __call__(self) -> None:
        raise AssertionError("no program calls this")


def _describe(
    routine: Routine, arrays: int, numbers: Sequence[Any], held: Sequence[Any]
) -> tuple[_Description, object]:
    """With all that it points to."""
    code = specialisation_of(routine, host_target())
    signature, none = code.signature, np.empty(0)
    assert all(isinstance(x.type, ArrayType) and not x.type.strides for x in signature.results)
    # An integer that sets a size is compiled in, and has no argument.
    places = {f"argument{n}": x for n, x in enumerate([none] * arrays + [*numbers], 1)}
    count = len(signature.arguments)
    values = [*(places[x.name] for x in signature.arguments[: count - len(held)]), *held]
    sizes = {name: int(values[place]) for name, place in code.integers.items()}
    frame = code.packed(values + [none] * len(signature.results), sizes)[1]
    variant = code.variant(sizes)
    arguments, results = (
        (ctypes.c_int64 * len(slots))(*slots)
        for slots in (code.frame.slots[:arrays], code.frame.slots[count:])
    )
    messages = (ctypes.c_char_p * (1 + len(variant.sites)))(None, *map(_message, variant.sites))
    tables: tuple[Any, ...] = frame, arguments, results, messages
    addresses = map(ctypes.addressof, tables)
    return _Description(variant.address, ctypes.sizeof(frame), *addresses), (tables, variant, held)


def _message(site: Site) -> bytes | None:
    place = f" ({site.location})" if site.location else ""
    return None if site.is_warning else f"{site.error}: {site.message}{place}".encode()


@cache
def target() -> str:
    """The handler's name. No program that another process has saved can reach it."""
    module, name = Module(), f"fmatic_{uuid4().hex}"
    _handler(CBuilder(module, _HANDLER, [PTR], PTR))
    code = Executable(compile_plainly(module))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # XLA may outlive Python
    function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(code.address(_HANDLER))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(function), platform="cpu")
    return name


def _handler(b: CBuilder) -> None:
    (call,) = b.params
    _answer_metadata(b, b.load(PTR, call, _EXTENSION))
    attribute = b.load(PTR, b.load(PTR, call, _ATTRIBUTES))
    description = b.load(PTR, b.load(PTR, attribute, _SCALAR_VALUE))

    def field(name: str) -> Value:
        return b.load(PTR, description, getattr(_Description, name).offset)

    size = b.load(I64, description, _Description.size.offset)
    frame = b.c("malloc", size)
    b.do("memcpy", frame, field("frame"), size)
    for side, slots in ((_ARGUMENTS, field("arguments")), (_RESULTS, field("results"))):
        buffers = b.load(PTR, call, side + _BUFFERS)
        with b.inside(b.for_(b.load(I64, call, side)).regions[0]) as (n,):
            data = b.load(PTR, b.load(PTR, b.nth(buffers, n)), _DATA)
            b.store(b.nth(frame, b.load(I64, b.nth(slots, n))), data)
    b.call(field("thunk"), [frame, b.offset(frame, 8 * STATUS)])
    message = b.load(PTR, b.nth(field("messages"), b.load_int(frame, 8 * STATUS)))
    b.do("free", frame)
    b.return_if(b.equal(message, NULL), NULL)
    error = b.buffer(32)
    b.store(error, i64(_ERROR_SIZE))
    b.store(error, NULL, _EXTENSION)
    b.store(error, message, _MESSAGE)
    b.store(error, constant(I32, _INVALID_ARGUMENT), _CODE)
    b.return_(*b.call(b.load(PTR, b.load(PTR, call, _API), _CREATE_ERROR), [error], [PTR]))


def _answer_metadata(b: CBuilder, extension: Value) -> None:
    """XLA first calls a handler to ask for its version."""
    with (
        b.when(b.differs(extension, NULL)),
        b.when(b.equal(b.load_int(extension, _EXTENSION_TYPE), _IS_METADATA)),
    ):
        metadata = b.load(PTR, extension, _METADATA)
        for offset, number in zip((_MAJOR, _MINOR, _TRAITS), (*_VERSION, 0), strict=True):
            b.store(metadata, constant(I32, number), offset)
        b.return_(NULL)
