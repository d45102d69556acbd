"""The small C functions that routes invoke, in fmatic's own IR. Each takes and gives words."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Module, Symbol, Value, constant
from fmatic.ir.types import F32, F64, I32, I64, PTR
from fmatic.machine.cpu import CACHE_LINE
from fmatic.runtime.cbuilder import NULL, CBuilder
from fmatic.runtime.entry.objects import (
    DATA,
    DTYPE,
    FLAGS,
    NDIM,
    SHAPE,
    STRIDES,
    TUPLE_ITEMS,
    WRITEABLE,
)
from fmatic.runtime.entry.vectorcall import ARRAY_TYPE

ALIGNED_FROM = 8 << 10  # bytes, below which a result is not worth the change of allocator
_HUGE_FROM = 4 << 20  # bytes, from which NumPy's own allocator asks for huge pages
_PAGE = 4096
_MADV_HUGEPAGE = 14


def add_intrinsics(module: Module, *, huge_pages: bool) -> None:
    _holds(module)
    _unbox_int(module)
    _unbox_float(module)
    _box_float(module)
    _new_tuple(module)
    _new_view(module)
    _new_array(module)
    _new_holder(module)
    _held_array(module)
    _aligned_malloc(module, huge_pages)
    _pass_to_libc(module)


def _holds(module: Module) -> None:
    """1 if an object is true."""
    b = CBuilder(module, "fmatic.holds", [PTR], I64)
    b.return_(b.convert(ops.SEXT, b.c("PyObject_IsTrue", *b.params, gives=I32), I64))


def _unbox_int(module: Module) -> None:
    """Stores a Python integer in a slot, and gives 0 if it fits."""
    b = CBuilder(module, "fmatic.unbox_int", [PTR, PTR], I64)
    number, slot = b.params
    value = b.c("PyLong_AsLongLongAndOverflow", number, slot, gives=I64)
    overflow = b.load_int(slot, 0)
    b.store(slot, value)
    b.return_(overflow)


def _unbox_float(module: Module) -> None:
    """Stores a real number in a slot as a float of the given size, and gives 0 if it fits."""
    b = CBuilder(module, "fmatic.unbox_float", [PTR, PTR, I64], I64)
    number, slot, size = b.params
    value = b.c("PyFloat_AsDouble", number, gives=F64)
    b.store(slot, value)
    with b.when(b.equal(size, F32.size)):
        b.store(slot, b.convert(ops.FCONVERT, value, F32))
    b.return_(b.c("PyErr_Occurred", gives=I64))


def _box_float(module: Module) -> None:
    b = CBuilder(module, "fmatic.box_float", [I64], PTR)
    b.return_(b.c("PyFloat_FromDouble", b.convert(ops.BITCAST, b.params[0], F64)))


def _new_tuple(module: Module) -> None:
    b = CBuilder(module, "fmatic.new_tuple", [PTR, I64], PTR)
    items, count = b.params
    made = b.c("PyTuple_New", count)
    with b.when(b.differs(made, NULL)), b.inside(b.for_(count).regions[0]) as (index,):
        b.do("Py_IncRef", item := b.load(PTR, b.nth(items, index)))
        b.store(b.nth(made, index), item, TUPLE_ITEMS)
    b.return_(made)


def _new_view(module: Module) -> None:
    """`numbers` are its start, extents and strides. With `may_be_base`, all of that is itself."""
    b = CBuilder(module, "fmatic.new_view", [PTR, PTR, I64, I64], PTR)
    base, numbers, rank, may_be_base = b.params
    start, shape = b.load(I64, numbers), b.offset(numbers, 8)
    strides, other = b.nth(shape, rank), b.block()
    with b.inside(other.regions[0]):
        for differs in (b.equal(may_be_base, 0), b.differs(start, 0)):
            b.leave_if(differs, other)
        b.leave_if(b.differs(b.load_int(base, NDIM), rank), other)
        with b.inside(b.for_(rank).regions[0]) as (axis,):
            layouts = shape, b.load(PTR, base, SHAPE), strides, b.load(PTR, base, STRIDES)
            extent, whole, stride, usual = (b.load(I64, b.nth(x, axis)) for x in layouts)
            b.leave_if(b.differs(extent, whole), other)
            with b.when(b.integer(ops.SLT, 1, extent)):
                b.leave_if(b.differs(stride, usual), other)
        b.do("Py_IncRef", base)
        b.return_(base)
    flags = b.integer(ops.AND, b.load(I32, base, FLAGS), WRITEABLE)
    data, dtype = b.offset(b.load(PTR, base, DATA), start), b.load(PTR, base, DTYPE)
    _return_array(b, base, dtype, b.convert(ops.NARROW, rank, I32), shape, strides, data, flags)


def _return_array(b: CBuilder, owner: Value, dtype: Value, *layout: Value) -> None:
    """`layout` is its rank, shape, strides, data and flags."""
    b.do("Py_IncRef", dtype)
    array = b.c("PyArray_NewFromDescr", ARRAY_TYPE, dtype, *layout, NULL)
    with b.when(b.differs(array, NULL)):
        b.do("Py_IncRef", owner)
        b.do("PyArray_SetBaseObject", array, owner)
    b.return_(array)


def _new_array(module: Module) -> None:
    """A new array. `shape` is its ndim and its extents. Null `strides` mean C order.

    A large one is aligned by `handler`, unless the user has chosen an allocator.
    """
    b = CBuilder(module, "fmatic.new_array", [PTR, PTR, PTR, I64, PTR], PTR)
    dtype, shape, strides, size, handler = b.params

    def make() -> Value:
        b.do("Py_IncRef", dtype)  # which the array takes
        layout = (b.load(I32, shape), b.offset(shape, 8), strides)
        return b.c("PyArray_NewFromDescr", ARRAY_TYPE, dtype, *layout, NULL, constant(I32, 0), NULL)

    plain = b.block()
    with b.inside(plain.regions[0]):
        b.leave_if(b.integer(ops.SLT, size, ALIGNED_FROM), plain)
        current = b.c("PyDataMem_GetHandler")
        b.return_if(b.equal(current, NULL), NULL)
        b.do("Py_DecRef", current)
        b.leave_if(b.differs(current, b.load(PTR, Symbol("PyDataMem_DefaultHandler"))), plain)
        previous = b.c("PyDataMem_SetHandler", handler)
        b.return_if(b.equal(previous, NULL), NULL)
        array = make()
        # A pending exception is put aside while the context changes back.
        pending = b.buffer(24)
        b.do("PyErr_Fetch", *(b.offset(pending, at) for at in (0, 8, 16)))
        b.do("Py_DecRef", b.c("PyDataMem_SetHandler", previous))
        b.do("Py_DecRef", previous)
        b.do("PyErr_Restore", *(b.load(PTR, pending, at) for at in (0, 8, 16)))
        b.return_(array)
    b.return_(make())


def _new_holder(module: Module) -> None:
    """A capsule that owns the record of a computed result, whose address it leaves in a slot."""
    b = CBuilder(module, "fmatic.free_holder", [PTR])
    record = b.c("PyCapsule_GetPointer", *b.params, NULL)
    b.do("free", b.load(PTR, record))
    b.do("free", record)
    b.return_()

    b = CBuilder(module, "fmatic.new_holder", [I64, PTR], PTR)
    size, slot = b.params
    record = b.c("malloc", size)
    with b.when(b.equal(record, NULL)):
        b.return_(b.c("PyErr_NoMemory"))
    b.store(record, NULL)
    b.store(slot, record)
    capsule = b.c("PyCapsule_New", record, NULL, Symbol("fmatic.free_holder"))
    with b.when(b.equal(capsule, NULL)):
        b.do("free", record)
    b.return_(capsule)


def _held_array(module: Module) -> None:
    """The array that such a record describes, with the capsule as its base."""
    b = CBuilder(module, "fmatic.held_array", [PTR, PTR, I32, PTR], PTR)
    capsule, record, rank, dtype = b.params
    layout = rank, b.offset(record, 8), NULL, b.load(PTR, record), constant(I32, WRITEABLE)
    _return_array(b, capsule, dtype, *layout)


def _aligned_malloc(module: Module, huge_pages: bool) -> None:
    b = CBuilder(module, "fmatic.malloc", [PTR, I64], I64)
    size = b.integer(ops.AND, b.add(b.params[1], CACHE_LINE - 1), -CACHE_LINE)
    found = b.system("aligned_malloc", size, gives=I64)
    if huge_pages:
        with b.when(b.differs(found, 0)), b.when(b.integer(ops.SLE, _HUGE_FROM, size)):
            page = b.integer(ops.AND, b.add(found, _PAGE - 1), -_PAGE)
            b.do("madvise", page, b.sub(size, _PAGE), constant(I32, _MADV_HUGEPAGE))
    b.return_(found)


def _pass_to_libc(module: Module) -> None:
    """The rest of a NumPy allocator, whose functions take a context first."""
    for name in ("calloc", "realloc", "free"):
        b = CBuilder(module, f"fmatic.{name}", [PTR, I64, I64], PTR)
        b.return_(b.system(f"aligned_{name}", *b.params[1:]))
