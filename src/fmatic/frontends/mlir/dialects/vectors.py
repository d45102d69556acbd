"""The `vector` operations that make vectors and move their lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product

import numpy as np
from xdsl.ir import Operation

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.dialects.transfers import lanes_below
from fmatic.frontends.mlir.lanes import Places, Rows, Shuffler
from fmatic.frontends.mlir.translation import Data, Handler, Translation
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Value, constant, i64, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I64


def _moving(move: Callable[..., Sequence[Places]]) -> Handler:
    """`move(op, *operands)` gives where the lanes of each result come from."""

    def handler(t: Translation, op: Operation) -> Data:
        shuffler = Shuffler(t.b)
        operands = [shuffler.places(t.rows(x), attrs.shape_of(x.type)) for x in op.operands]
        results = zip(move(op, *operands), op.result_types, strict=True)
        return [shuffler.rows(np.reshape(found, attrs.shape_of(type))) for found, type in results]

    return handler


def _broadcast(op: Operation, x: Places) -> Sequence[Places]:
    return [np.broadcast_to(x, attrs.shape_of(op.results[0].type))]


def _shuffle(op: Operation, x: Places, y: Places) -> Sequence[Places]:
    return [np.concatenate(np.atleast_1d(x, y))[attrs.listed(op, "mask")]]


def _strided(op: Operation, sizes: Sequence[int]) -> tuple[slice, ...]:
    spans = zip(attrs.listed(op, "offsets"), sizes, strict=True)
    return tuple(slice(start, start + size) for start, size in spans)


def _insert_slice(op: Operation, part: Places, whole: Places) -> Sequence[Places]:
    whole[_strided(op, (1,) * (whole.ndim - part.ndim) + part.shape)] = part
    return [whole]


def _positions(
    t: Translation, op: Operation, first: int
) -> Iterator[tuple[tuple[int, ...], Value]]:
    """Each position that an `extract` or `insert` may mean, with the condition that it does.

    The vector is operand `first`, and positions that are not static follow it.
    """
    b, dynamic = t.b, op.operands[first + 1 :]
    if op.name.endswith("element"):
        position = [b.cast(x, I64) for x in t.scalars(dynamic)]
    else:
        position = t.mixed(op, "static_position", iter(dynamic))
    known = list(map(known_int, position))
    extents = attrs.shape_of(op.operands[first].type)[: len(position)]
    choices = [range(n) if at is None else [at] for at, n in zip(known, extents, strict=True)]
    for choice in product(*choices):
        pairs = zip(position, choice, strict=True)
        tests = [b(ops.EQ, x, at) for x, at in pairs if known_int(x) is None]
        yield choice, reduce(partial(b, ops.AND), tests) if tests else TRUE


def _where(t: Translation, condition: Value, yes: Rows, no: Rows) -> Rows:
    if condition is TRUE or not no:
        return yes
    return [x if x is y else t.b.choose(condition, x, y) for x, y in zip(yes, no, strict=True)]


def _extract(t: Translation, op: Operation) -> Data:
    shuffler, rows = Shuffler(t.b), list[Value]()
    whole = shuffler.places(t.rows(op.operands[0]), attrs.shape_of(op.operands[0].type))
    for position, condition in _positions(t, op, 0):
        part = np.reshape(whole[position], attrs.shape_of(op.results[0].type))
        rows = _where(t, condition, shuffler.rows(part), rows)
    return [rows]


def _insert(t: Translation, op: Operation) -> Data:
    shuffler, rows = Shuffler(t.b), t.rows(op.operands[1])
    part, whole = (shuffler.places(t.rows(x), attrs.shape_of(x.type)) for x in op.operands[:2])
    original = rows
    for position, condition in _positions(t, op, 1):
        changed = whole.copy()
        changed[position] = part
        triples = zip(shuffler.rows(changed), original, rows, strict=True)
        rows = _where(t, condition, [now if new is old else new for new, old, now in triples], rows)
    return [rows]


def _mask_below(t: Translation, op: Operation) -> Data:
    b, shape = t.b, attrs.shape_of(op.results[0].type) or (1,)
    *outer, last = t.scalars(op.operands) or map(i64, attrs.listed(op, "mask_dim_sizes"))
    inner, rows = lanes_below(b, last, shape[-1]), []
    for row in np.ndindex(*shape[:-1]):
        tests = [b(ops.SLT, index, size) for index, size in zip(row, outer, strict=True)]
        rows.append(reduce(partial(b, ops.AND), (b.splat(x, shape[-1]) for x in tests), inner))
    return [rows]


def _step(t: Translation, op: Operation) -> Data:
    (type,) = attrs.row_types(op.results[0].type)
    return [[constant(type, [*range(type.lanes)])]]


_MASKABLE = "transfer_read", "transfer_write", "contract", "reduction", "multi_reduction"


def _mask(t: Translation, op: Operation) -> Data:
    *inside, _ = block_ops = list(op.regions[0].block.ops)
    for masked in inside:
        if masked.name.removeprefix("vector.") not in (*_MASKABLE, "outerproduct"):
            raise CompileError(f"a mask on `{masked.name}` is not supported")
    t.mask = tuple(op.operands)
    t.block(op.regions[0].block, ())
    t.mask = ()
    results = block_ops[-1].operands
    if len(op.operands) == 1:
        return t.data(results)
    mask, otherwise = map(t.rows, op.operands)
    return [[t.b.choose(*row) for row in zip(mask, t.rows(results[0]), otherwise, strict=True)]]


HANDLERS: dict[str, Handler] = {
    "vector.broadcast": _moving(_broadcast),
    "vector.splat": _moving(_broadcast),
    "vector.shape_cast": _moving(lambda op, x: [x]),
    "vector.transpose": _moving(lambda op, x: [x.transpose(attrs.listed(op, "permutation"))]),
    "vector.shuffle": _moving(_shuffle),
    "vector.interleave": _moving(lambda op, x, y: [np.stack([x, y], -1)]),
    "vector.deinterleave": _moving(lambda op, x: [x[..., ::2], x[..., 1::2]]),
    "vector.from_elements": _moving(lambda op, *scalars: [np.array(scalars)]),
    "vector.to_elements": _moving(lambda op, x: list(x.reshape(-1, 1))),
    "vector.extract_strided_slice": _moving(
        lambda op, x: [x[_strided(op, attrs.listed(op, "sizes"))]]
    ),
    "vector.insert_strided_slice": _moving(_insert_slice),
    "vector.extract": _extract,
    "vector.extractelement": _extract,
    "vector.insert": _insert,
    "vector.insertelement": _insert,
    "vector.create_mask": _mask_below,
    "vector.constant_mask": _mask_below,
    "vector.step": _step,
    "vector.mask": _mask,
}
