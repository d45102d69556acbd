"""The `tensor` and `bufferization` dialects, and scalar arithmetic on whole tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.dialects import memrefs
from fmatic.frontends.mlir.tensors.values import Storage, Tensor, formula, share_memory
from fmatic.frontends.mlir.translation import Data, Handler, Translation, groups
from fmatic.frontends.mlir.views import ONE, ZERO, Values, View, require_equal, stored
from fmatic.ir import ops
from fmatic.ir.core import Table, Value, constant, constant_from_bytes, i64, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.types import BOOL, I64, Type

_PURE_DIALECTS = "arith", "math", "index", "linalg", "tensor", "affine", "scf", "builtin"


def uniform(element: Type, shape: Sequence[Value], value: Value) -> Tensor:
    if value.type is not element:
        raise CompileError(f"it cannot fill a tensor of {element.name} with {value.type.name}")
    return Tensor(element, shape, lambda _: value)


def constant_tensor(t: Translation, element: Type, shape: Sequence[int], data: bytes) -> Tensor:
    size, extents = stored(element).size, list(map(i64, shape))
    if data and data == data[:size] * prod(shape):
        return uniform(element, extents, constant_from_bytes(element, data[:size]))
    view = t.memory.dense(element, Table(data or bytes(1)), extents)
    return t.memory.held_in(view, Storage(is_writable=False))


def transposed_constant(t: Translation, tensor: Tensor, order: Sequence[int]) -> Tensor | None:
    """Weights are laid out anew, once, for the products that read them."""
    table = tensor.view.base if tensor.view else None
    if not isinstance(table, Table) or not all(map(known_int, tensor.shape)):
        return None
    items = np.frombuffer(table.data, f"u{stored(tensor.element).size}")
    moved = items.reshape([known_int(extent) or 0 for extent in tensor.shape]).transpose(order)
    return constant_tensor(t, tensor.element, moved.shape, moved.tobytes())


def captured(t: Translation, op: Operation) -> list[Tensor] | None:
    """The tensors that an operation's body reads; None if it must run in its own place."""
    found = []
    for inner in (inner for region in op.regions for inner in region.walk()):
        if inner.name.partition(".")[0] not in _PURE_DIALECTS:
            return None
        for datum in map(t.values.get, inner.operands):
            if isinstance(datum, View):
                return None
            found += [datum] if isinstance(datum, Tensor) else []
    return found


def elementwise(t: Translation, op: Operation) -> Data:
    """An operation of `arith` or `math`, on each element."""
    block = Block(arg_types=[attrs.scalar_of(type) for type in op.operand_types])
    scalar = op.create(
        operands=block.args,
        result_types=[attrs.scalar_of(type) for type in op.result_types],
        properties=op.properties,
        attributes=op.attributes,
    )
    data = t.data(op.operands)
    inputs = [x for x in data if isinstance(x, Tensor)]
    for other in inputs[1:]:
        for x, y in zip(inputs[0].shape, other.shape, strict=True):
            require_equal(t.b, x, y, "the operands' shapes")

    def result(number: int) -> Tensor:
        def at(index: Values) -> Value:
            items = [[x.at(index)] if isinstance(x, Tensor) else x for x in data]
            with t.at(op):
                t.values.update(zip(block.args, items, strict=True))
                t.values.update(zip(scalar.results, t.handlers[op.name](t, scalar), strict=True))
                return t.scalar(scalar.results[number])

        return formula(attrs.element_of(op.results[number].type), inputs[0].shape, at, inputs)

    return list(map(result, range(len(op.results))))


def _described(t: Translation, op: Operation, dynamic: Iterable[SSAValue]) -> tuple[Type, Values]:
    type = op.results[0].type
    return attrs.element_of(type), memrefs.shape_from(t, type, dynamic)


def _empty(t: Translation, op: Operation) -> Data:
    element, shape = _described(t, op, op.operands)
    return [replace(uniform(element, shape, constant(element, 0)), is_blank=True)]


def _splat(t: Translation, op: Operation) -> Data:
    return [uniform(*_described(t, op, op.operands[1:]), t.scalar(op.operands[0]))]


def _from_elements(t: Translation, op: Operation) -> Data:
    element, shape = _described(t, op, ())
    items, indices = t.scalars(op.operands), np.ndindex(*(known_int(n) or 0 for n in shape))
    known = dict(zip((tuple(map(i64, index)) for index in indices), items, strict=True))
    view = t.memory.allocate(element, shape, op.results[0])
    for index, item in known.items():
        view.store(t.b, index, item)
    held = t.memory.held_in(view)
    # A shape that is passed as a tensor stays known.
    return [replace(held, at=lambda index: known.get(tuple(index)) or held.at(index))]  # type: ignore[arg-type]


def _generated(t: Translation, op: Operation, element: Type, shape: Values) -> Tensor:
    def at(index: Values) -> Value:
        return t.scalar(t.block(op.regions[0].block, [[x] for x in index]).operands[0])

    inputs = captured(t, op)
    tensor = formula(element, shape, at, inputs or ())
    return t.memory.copied(tensor) if inputs is None else tensor


def _extract(t: Translation, op: Operation) -> Data:
    tensor, index = t.tensor(op.operands[0]), t.scalars(op.operands[1:])
    if len(index) != len(tensor.shape):
        raise CompileError(f"a tensor of rank {len(tensor.shape)} has {len(index)} subscripts")
    return [[tensor.at(index)]]


def _insert(t: Translation, op: Operation) -> Data:
    updated, view = t.updated(op, 1)
    view.store(t.b, t.scalars(op.operands[2:]), t.scalar(op.operands[0]))
    return [updated]


def _extract_slice(t: Translation, op: Operation) -> Data:
    b, tensor = t.b, t.tensor(op.operands[0])
    offsets, sizes, steps = memrefs.slices(t, op, 1)
    kept = memrefs.kept_axes(attrs.listed(op, "static_sizes"), op.results[0].type)

    def source(index: Values) -> Values:
        own = dict(zip(kept, index, strict=True))
        spans = enumerate(zip(offsets, steps, tensor.shape, strict=True))
        return [b.add(start, b.mul(own.get(axis, ZERO), step)) for axis, (start, step, _) in spans]

    return [
        replace(tensor.picked([sizes[axis] for axis in kept], source), is_blank=tensor.is_blank)
    ]


def insert_part(t: Translation, op: Operation, whole: Tensor) -> None:
    """Writes the first operand into its slice of `whole`, which is in memory."""
    assert whole.view is not None
    part, view = (
        t.tensor(op.operands[0]),
        memrefs.sliced(t.b, whole.view, *memrefs.slices(t, op, 2)),
    )
    kept = memrefs.kept_axes(attrs.listed(op, "static_sizes"), op.operands[0].type)
    part = t.memory.copied(part) if share_memory(part, [whole]) else part
    for extent, axis in zip(part.shape, kept, strict=True):
        require_equal(t.b, extent, view.shape[axis], "the shapes of the tensor and its slice")
    t.memory.write(part, view._replace(axes=tuple(view.axes[axis] for axis in kept)))


def _insert_slice(t: Translation, op: Operation) -> Data:
    updated, _ = t.updated(op, 1)
    insert_part(t, op, updated)
    return [updated]


def _reshaped(t: Translation, tensor: Tensor, shape: Values, user: SSAValue) -> Tensor:
    """The same elements in C order."""
    if not tensor.reads and tensor.depth == 0:
        return replace(tensor, shape=shape)
    view = tensor.view or (tensor := t.memory.copied(tensor, user)).view
    assert view is not None
    return t.memory.held_in(t.memory.dense(view.element, view.base, shape), *tensor.reads)


def _collapse(t: Translation, op: Operation) -> Data:
    tensor, parts = t.tensor(op.operands[0]), memrefs.reassociation(op)
    shape = [reduce(t.b.mul, (tensor.shape[axis] for axis in group)) for group in parts]
    long = [[axis for axis in group if tensor.shape[axis] is not ONE] for group in parts]
    if tensor.view or not tensor.depth or any(len(group) > 1 for group in long):
        return [_typed(t, _reshaped(t, tensor, shape, op.results[0]), op)]

    def source(index: Values) -> Values:
        own = {axis: x for group, x in zip(long, index, strict=True) for axis in group}
        return [own.get(axis, ZERO) for axis in range(len(tensor.shape))]

    return [_typed(t, tensor.picked(shape, source), op)]


def _expand(t: Translation, op: Operation) -> Data:
    b, tensor, parts = t.b, t.tensor(op.operands[0]), memrefs.reassociation(op)
    shape = t.mixed(op, "static_output_shape", iter(op.operands[1:]))
    for group, extent in zip(parts, tensor.shape, strict=True):
        whole = reduce(b.mul, (shape[axis] for axis in group))
        require_equal(b, whole, extent, "an extent and the product of its parts")
    if tensor.view or not tensor.depth:
        return [_reshaped(t, tensor, shape, op.results[0])]

    def source(index: Values) -> Values:
        def step(total: Value, axis: int) -> Value:
            return total if shape[axis] is ONE else b.add(b.mul(total, shape[axis]), index[axis])

        return [reduce(step, group, ZERO) for group in parts]  # type: ignore[arg-type]

    return [tensor.picked(shape, source)]


def _reshape(t: Translation, op: Operation) -> Data:
    b, (tensor, sizes) = t.b, map(t.tensor, op.operands)
    extents = enumerate(attrs.extents_of(op.results[0].type))
    shape = [b.cast(sizes.at([i64(at)]), I64) if n is None else i64(n) for at, n in extents]
    counts = (reduce(b.mul, each, ONE) for each in (shape, tensor.shape))  # type: ignore[arg-type]
    require_equal(b, next(counts), next(counts), "the numbers of elements")
    return [_reshaped(t, tensor, shape, op.results[0])]


def _typed(t: Translation, tensor: Tensor, op: Operation) -> Tensor:
    """With the extents that the result's type fixes."""
    extents = zip(attrs.extents_of(op.results[0].type), tensor.shape, strict=True)
    shape = [extent if fixed is None else i64(fixed) for fixed, extent in extents]
    for x, y in zip(shape, tensor.shape, strict=True):
        require_equal(t.b, x, y, "a tensor's extent and that of its new type")
    if tensor.view and shape != tensor.shape:
        return _reshaped(t, tensor, shape, op.results[0])
    return replace(tensor, shape=shape)


def _cast(t: Translation, op: Operation) -> Data:
    """A cast that lowering left between signed and unsigned types changes nothing either."""
    (datum,) = t.data(op.operands)
    return [_typed(t, datum, op) if isinstance(datum, Tensor) else datum]


def _bitcast(t: Translation, op: Operation) -> Data:
    tensor, element = t.tensor(op.operands[0]), attrs.element_of(op.results[0].type)
    return [formula(element, tensor.shape, lambda x: t.b.bitcast(tensor.at(x), element), [tensor])]


def _place(t: Translation, tensor: Tensor, view: View, corner: Values) -> None:
    t.memory.write(tensor, memrefs.sliced(t.b, view, corner, tensor.shape, [ONE] * len(corner)))


def _concat(t: Translation, op: Operation) -> Data:
    b, axis, parts = t.b, attrs.integer(op, "dim"), list(map(t.tensor, op.operands))
    shape, corner = list(parts[0].shape), list[Value]([ZERO] * len(parts[0].shape))
    for part in parts[1:]:
        for at, (x, y) in enumerate(zip(shape, part.shape, strict=True)):
            if at != axis:
                require_equal(b, x, y, f"the extents along axis {at}")
        shape[axis] = b.add(shape[axis], part.shape[axis])
    view = t.memory.allocate(parts[0].element, shape, op.results[0])
    for part in parts:
        _place(t, part, view, corner)
        corner[axis] = b.add(corner[axis], part.shape[axis])
    return [_typed(t, t.memory.held_in(view), op)]


def padded(
    t: Translation, tensor: Tensor, filler: Tensor, corner: Values, user: SSAValue | None
) -> Tensor:
    """`filler`, with `tensor` in it from `corner` on."""
    for start, extent, whole in zip(corner, tensor.shape, filler.shape, strict=True):
        fits = t.b(ops.AND, t.b(ops.SLE, 0, start), t.b(ops.SLE, t.b.add(start, extent), whole))
        t.b.require(fits, "padding must not be negative")
    result = t.memory.copied(filler, user)
    assert result.view is not None
    _place(t, tensor, result.view, corner)
    return result


def _pad(t: Translation, op: Operation) -> Data:
    b, tensor, dynamic = t.b, t.tensor(op.operands[0]), iter(op.operands[1:])
    low, high = t.mixed(op, "static_low", dynamic), t.mixed(op, "static_high", dynamic)
    shape = [b.add(n, b.add(x, y)) for n, x, y in zip(tensor.shape, low, high, strict=True)]
    filler = _generated(t, op, tensor.element, shape)
    return [_typed(t, padded(t, tensor, filler, low, op.results[0]), op)]


def _allocate(t: Translation, op: Operation) -> Data:
    sizes, original, _ = groups(op)
    element, shape = (BOOL, ()) if original else _described(t, op, sizes)
    return t.data(original) or [
        replace(uniform(element, shape, constant(element, 0)), is_blank=True)
    ]


def _in_memref(t: Translation, value: SSAValue) -> Tensor:
    view = t.view(value)
    return formula(view.element, view.shape, lambda index: view.load(t.b, index))


def _copy_to(give: Callable[[Translation, SSAValue], Tensor], as_memref: bool) -> Handler:
    """A tensor never shares memory with a memref, which may change."""

    def handler(t: Translation, op: Operation) -> Data:
        copy = t.memory.copied(give(t, op.operands[0]))
        return [copy.view if as_memref and copy.view else copy]

    return handler


def _materialise(t: Translation, op: Operation) -> Data:
    tensor = t.tensor(op.operands[0])
    if op.results:
        return [tensor]
    target = t.view(op.operands[1], True)
    for x, y in zip(tensor.shape, target.shape, strict=True):
        require_equal(t.b, x, y, "the shapes of the tensor and the memref")
    t.memory.write(tensor, target)
    return ()


HANDLERS: dict[str, Handler] = {
    "tensor.empty": _empty,
    "tensor.splat": _splat,
    "tensor.from_elements": _from_elements,
    "tensor.generate": lambda t, op: [_generated(t, op, *_described(t, op, op.operands))],
    "tensor.dim": memrefs.extent,
    "tensor.rank": lambda t, op: [[i64(len(t.tensor(op.operands[0]).shape))]],
    "tensor.extract": _extract,
    "tensor.insert": _insert,
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "tensor.collapse_shape": _collapse,
    "tensor.expand_shape": _expand,
    "tensor.reshape": _reshape,
    "tensor.cast": _cast,
    "tensor.bitcast": _bitcast,
    "tensor.concat": _concat,
    "tensor.pad": _pad,
    "builtin.unrealized_conversion_cast": _cast,
    "bufferization.alloc_tensor": _allocate,
    "bufferization.to_tensor": _copy_to(_in_memref, as_memref=False),
    "bufferization.to_buffer": _copy_to(Translation.tensor, as_memref=True),
    "bufferization.clone": _copy_to(_in_memref, as_memref=True),
    "bufferization.materialize_in_destination": _materialise,
}
