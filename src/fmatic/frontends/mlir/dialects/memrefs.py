"""The `memref` dialect, but for loads and stores: allocations, and views of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain
from math import prod

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.formulas import Calculator
from fmatic.frontends.mlir.translation import Data, Handler, Translation
from fmatic.frontends.mlir.views import (
    ONE,
    ZERO,
    Axis,
    Values,
    View,
    each_index,
    require_equal,
    stored,
)
from fmatic.ir import ops
from fmatic.ir.core import Table, Value, i64, known_int
from fmatic.ir.errors import CompileError

MAX_GLOBAL = 1 << 28  # bytes


def shape_from(t: Translation, type: Attribute, dynamic: Iterable[SSAValue]) -> list[Value]:
    supply = t.scalars(dynamic)[::-1]
    return [supply.pop() if n is None else i64(n) for n in attrs.extents_of(type)]


def _dense(t: Translation, type: Attribute, base: Value, shape: Values) -> View:
    if attrs.layout_of(type) is not None:
        raise CompileError(f"`{type}` must have no layout")
    return t.described(type, base, shape)


def _allocate(t: Translation, op: Operation) -> Data:
    type = op.results[0].type
    shape = shape_from(t, type, op.operands)
    size = t.b.c_order(shape, stored(attrs.element_of(type)).size)[0]
    base = t.memory.provided.pop(op.results[0], None) or t.b.buffer(size)
    return [_dense(t, type, base, shape)]


def _get_global(t: Translation, op: Operation) -> Data:
    name = attrs.required(op, "name", builtin.SymbolRefAttr).root_reference.data
    definition = t.source.definition(name, "global", t.b.location)
    type = op.results[0].type
    if attrs.optional(definition, "type") != type:
        raise CompileError(f"`@{name}` does not have the type `{type}`")
    shape = [extent or 0 for extent in attrs.extents_of(type)]
    if name not in t.globals:
        value = attrs.optional(definition, "initial_value")
        size = prod(shape) * stored(attrs.element_of(type)).size
        if value is None or size > MAX_GLOBAL:
            raise CompileError(f"`@{name}` needs a value, of at most {MAX_GLOBAL >> 20} MiB")
        blank = isinstance(value, builtin.UnitAttr)
        t.globals[name] = Table(bytes(size) if blank else attrs.dense_bytes(value, type))
        if attrs.optional(definition, "constant") is None:
            t.variables.add(t.globals[name])
    return [_dense(t, type, t.globals[name], list(map(i64, shape)))]


def copy(b: Calculator, source: View, target: View) -> None:
    for x, y in zip(source.shape, target.shape, strict=True):
        require_equal(b, x, y, "the shapes of the source and the copy")
    if source.element is not target.element:
        raise CompileError("the source and the copy differ in their elements' type")
    each_index(b, source.shape, lambda index: target.store(b, index, source.load(b, index)))


def _copy(t: Translation, op: Operation) -> Data:
    copy(t.b, t.view(op.operands[0]), t.view(op.operands[1], True))
    return ()


def extent(t: Translation, op: Operation) -> Data:
    datum, axis = t.datum(op.operands[0]), t.scalar(op.operands[1])
    shape = (t.view(op.operands[0]) if isinstance(datum, list) else datum).shape
    if (known := known_int(axis)) is not None:
        return [[shape[known]]]
    found = shape[0]
    for number, other in enumerate(shape[1:], 1):
        found = t.b.choose(t.b(ops.EQ, axis, number), other, found)
    return [[found]]


def _rank(t: Translation, op: Operation) -> Data:
    type = op.operands[0].type
    return [[i64(len(attrs.extents_of(type)) - len(attrs.shape_of(type.element_type)))]]  # type: ignore[attr-defined]


def _typed(t: Translation, view: View, type: Attribute) -> View:
    """Takes the extents that a type fixes, once they are seen to be so."""
    if attrs.element_of(type) is not view.element:
        raise CompileError("it cannot change the elements' type")
    axes = []
    for axis, fixed in zip(view.axes, attrs.extents_of(type), strict=True):
        extent = axis.extent if fixed is None else i64(fixed)
        require_equal(t.b, axis.extent, extent, "a memref's extent and that of its new type")
        axes.append(axis._replace(extent=extent))
    return view._replace(axes=tuple(axes))


def _cast(t: Translation, op: Operation) -> Data:
    pairs = zip(op.operands, op.result_types, strict=False)
    return [_typed(t, t.view(operand), type) for operand, type in pairs]


def slices(t: Translation, op: Operation, first: int) -> list[list[Value]]:
    """The offsets, sizes and strides. Those that are not static are the operands from `first`."""
    dynamic = iter(op.operands[first:])
    return [t.mixed(op, f"static_{name}", dynamic) for name in ("offsets", "sizes", "strides")]


def sliced(b: Calculator, view: View, offsets: Values, sizes: Values, steps: Values) -> View:
    inner = view.axes[len(sizes) :]
    axes = [
        Axis(size, axis.along, b.mul(axis.step, step))
        for axis, size, step in zip(view.axes[: len(sizes)], sizes, steps, strict=True)
    ]
    starts = view.subscripts(b, [*offsets, *[ZERO] * len(inner)])
    return view._replace(starts=starts, axes=(*axes, *inner))


def kept_axes(sizes: Sequence[int], type: Attribute) -> list[int]:
    """Those of a slice that remain in a type of lower rank."""
    wanted, kept = attrs.extents_of(type), list[int]()
    spare = len(sizes) - len(wanted)
    # Which of several unit axes goes makes no difference, as the only subscript of each is 0.
    for axis, size in enumerate(sizes):
        if size == 1 and spare and wanted[len(kept) : len(kept) + 1] != [1]:
            spare -= 1
        else:
            kept.append(axis)
    return kept


def _subview(t: Translation, op: Operation) -> Data:
    view, type = sliced(t.b, t.view(op.operands[0]), *slices(t, op, 1)), op.results[0].type
    sizes = attrs.listed(op, "static_sizes")
    kept = kept_axes(sizes + [0] * (len(view.axes) - len(sizes)), type)
    return [_typed(t, view._replace(axes=tuple(view.axes[axis] for axis in kept)), type)]


def _reinterpret(t: Translation, op: Operation) -> Data:
    b, view = t.b, t.view(op.operands[0])
    (offset,), shape, steps = slices(t, op, 1)
    start = b.mul(offset, view.size)
    first = b.offset(view.base, b.sub(start, view.offset))
    strides = [b.mul(step, view.size) for step in steps]
    fresh = t.described(op.results[0].type, first, shape, strides)
    return [fresh._replace(root=view.root, offset=start, regular=False)]


def _metadata(t: Translation, op: Operation) -> Data:
    b, view = t.b, t.view(op.operands[0])
    base = view._replace(base=view.allocation(b), strides=(), starts=(), axes=(), offset=ZERO)
    distances = [view.start(b), *(view.stride(b, axis) for axis in range(len(view.axes)))]
    offset, *strides = ([b(ops.ASHR, x, view.size.bit_length() - 1)] for x in distances)
    return [base, offset, *([extent] for extent in view.shape), *strides]


def _bytes_view(t: Translation, op: Operation) -> Data:
    b, view, type = t.b, t.view(op.operands[0]), op.results[0].type
    first = view.address(b, t.scalars(op.operands[1:2]), alone=False)
    return [_dense(t, type, first, shape_from(t, type, op.operands[2:]))._replace(root=view.root)]


def _transpose(t: Translation, op: Operation) -> Data:
    view = t.view(op.operands[0])
    order = attrs.affine_map(op, "permutation").eval(range(len(view.axes)), ())
    return [view._replace(axes=tuple(view.axes[axis] for axis in order))]


def reassociation(op: Operation) -> list[list[int]]:
    return list(map(attrs.integers, attrs.items(attrs.optional(op, "reassociation"))))


def _collapse(t: Translation, op: Operation) -> Data:
    b, view = t.b, t.view(op.operands[0])
    shape, strides = [], []
    for group in reassociation(op):
        long = [axis for axis in group if view.shape[axis] is not ONE] or group
        shape.append(reduce(b.mul, (view.shape[axis] for axis in long)))
        strides.append(view.stride(b, long[-1]))
    return [_typed(t, view.laid_out(b, shape, strides), op.results[0].type)]


def _expand(t: Translation, op: Operation) -> Data:
    b, view = t.b, t.view(op.operands[0])
    shape = t.mixed(op, "static_output_shape", iter(op.operands[1:]))

    def split(axis: int, group: Sequence[int]) -> list[Value]:
        return b.c_order([shape[part] for part in group], view.stride(b, axis))[1:]

    strides = [*chain(*(split(*pair) for pair in enumerate(reassociation(op))))]
    fresh = view.laid_out(b, shape, strides or [i64(view.size)] * len(shape))
    return [_typed(t, fresh, op.results[0].type)]


HANDLERS: dict[str, Handler] = {
    "memref.alloc": _allocate,
    "memref.alloca": _allocate,
    "memref.dealloc": lambda t, op: (),  # a buffer lasts to the end of its region
    "memref.prefetch": lambda t, op: (),  # the planner places its own
    "affine.prefetch": lambda t, op: (),
    "memref.get_global": _get_global,
    "memref.copy": _copy,
    "memref.dim": extent,
    "memref.rank": _rank,
    "memref.cast": _cast,
    "memref.memory_space_cast": _cast,
    "memref.assume_alignment": _cast,
    "memref.distinct_objects": _cast,
    "vector.type_cast": _cast,
    "memref.subview": _subview,
    "memref.reinterpret_cast": _reinterpret,
    "memref.extract_strided_metadata": _metadata,
    "memref.view": _bytes_view,
    "memref.transpose": _transpose,
    "memref.collapse_shape": _collapse,
    "memref.expand_shape": _expand,
}
