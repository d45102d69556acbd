"""Elements picked by a mask, kept beside the whole array that they were picked from.

Packing them together is a scalar loop, and most programs never need that:

    x[m] = 2 * x[m] + y[m]    →    x[...] = np.where(m, 2 * x + y, x)
    x[m].sum()                →    np.where(m, x, 0).sum()

So an elementwise function of such picks is a pick from that function of the whole arrays. The
positions are still listed where the mask is applied, which is dead code unless something uses them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TypeGuard

from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter, defined_in
from fmatic.frontends.python.values.kinds import ZERO, Array, Index, Pick, Scalar, Shape
from fmatic.frontends.python.values.scalars import convert, literal
from fmatic.ir import ops
from fmatic.ir.core import Constant, Region, Value
from fmatic.ir.ops import Effect
from fmatic.ir.signature import Element

_DEEPEST = 64  # operations under two masks that are compared


def is_mask(item: object) -> TypeGuard[Array]:
    return isinstance(item, Array) and item.element is Element.bool


def covers(key: object, array: Array) -> TypeGuard[Array]:
    """Whether the subscript is one mask for all axes."""
    return is_mask(key) and key.rank == array.rank > 0


def match_mask(e: Emitter, mask: Array, extents: Shape) -> None:
    for own, extent in zip(mask.shape, extents, strict=False):
        if not e.same(own, extent):
            message = "a boolean index does not match the array's shape"
            e.require(e.compare(ops.EQ, own, extent), "IndexError", message)


def positions_of(e: Emitter, source: Array) -> tuple[Array, ...]:
    """The positions of the true elements, in an array for each axis."""
    lists = [recipes.allocate(e, Element.i64, [e.product(source.shape)]) for _ in source.shape]

    def scan(index: list[Value], count: Value) -> Value:
        if len(index) < source.rank:
            loop = e.counting(source.shape[len(index)], [count])
            with e.inside(loop.regions[0]) as (position, so_far):
                e.yield_(scan([*index, position], so_far))
            return loop.result
        for positions, position in zip(lists, index, strict=True):
            recipes.store(e, positions, [count], Scalar(Element.i64, position))
        is_set = convert(e, recipes.load(e, source, index), Element.bool)
        return e.add(count, convert(e, is_set, Element.i64).value)

    count = scan([], ZERO)
    e.bounds[count] = lists[0].shape
    for positions in lists:  # NumPy's are the columns of one matrix
        positions.root.has_unknown_order = source.rank > 1
    return tuple(positions.viewed([count], positions.steps) for positions in lists)


def picked(e: Emitter, array: Array, mask: Array) -> Array:
    """`array[mask]`."""
    match_mask(e, mask, array.shape)
    mask = recipes.snapshot(e, mask.viewed(array.shape, mask.steps))
    return packed(e, Pick(recipes.snapshot(e, array), mask, positions_of(e, mask)))


def packed(e: Emitter, pick: Pick) -> Array:
    whole, _, positions = pick

    def compute(index: Index) -> Scalar:
        return recipes.load(e, whole, [recipes.load(e, axis, index).value for axis in positions])

    inputs = [whole, *positions]
    array = recipes.deferred(
        e, whole.element, positions[0].shape, compute, inputs, recipes.COSTLY // 3
    )
    if array.root.recipe:
        array.root.recipe.pick = pick
    return array


def pick_of(array: Array) -> Pick | None:
    """Only until the packed array is stored, since it may then be written."""
    recipe = array.root.recipe
    return recipe.pick if recipe and recipe.pick and array.is_whole else None


def common_picks(e: Emitter, arrays: Sequence[Array]) -> list[Pick]:
    """Those of all the arrays, if one mask made them, or else none."""
    picks = [pick for pick in map(pick_of, arrays) if pick]
    if len(picks) == len(arrays) and all(_agree(e, picks[0].mask, x.mask) for x in picks[1:]):
        return picks
    return []


def assign(e: Emitter, array: Array, mask: Array, source: Array | Scalar) -> bool:
    """`array[mask] = source` in one pass, if that is a number or was picked by the same mask."""
    match_mask(e, mask, array.shape)
    if isinstance(source, Array):
        pick = pick_of(source)
        if pick is None or not _agree(e, pick.mask, mask):
            return False
        source = pick.whole
    recipes.prepare_write(e, array, source.element)
    new = source if isinstance(source, Array) else convert(e, source, array.element)

    def compute(index: Index) -> Scalar:
        return _chosen(e, mask, new, recipes.load(e, array, index), index)

    inputs = [x for x in (mask, array, new) if isinstance(x, Array)]
    recipes.assign(e, array, recipes.deferred(e, array.element, array.shape, compute, inputs))
    return True


def filled(e: Emitter, pick: Pick, fill: Scalar) -> Array:
    """The whole array, in the type of `fill`, which stands for each element that is not picked."""

    def compute(index: Index) -> Scalar:
        return _chosen(e, pick.mask, pick.whole, fill, index)

    return recipes.deferred(e, fill.element, pick.mask.shape, compute, [pick.mask, pick.whole])


def _chosen(e: Emitter, mask: Array, source: Array | Scalar, other: Scalar, index: Index) -> Scalar:
    """One element of `source` where the mask is set, in the type of `other`."""
    is_set = recipes.load(e, mask, index).value

    def either(a: Scalar, b: Scalar) -> Scalar:
        parts = zip(a.parts, b.parts, strict=True)
        return Scalar(b.element, *(e.select(is_set, *pair) for pair in parts))

    if isinstance(source, Array):
        source = recipes.load(e, source, index)
        if source.element.part.is_float and not other.element.part.is_float:
            source = either(source, literal(source.element, 0))  # the rest may not convert
    return either(convert(e, source, other.element), other)


def _agree(e: Emitter, a: Array, b: Array) -> bool:
    """Whether two masks surely are equal, as they are where a program spells `x > 0` twice."""
    if a is b:
        return True
    if a.rank != b.rank or not all(map(e.same, a.shape, b.shape)):
        return False
    attempt = Region()
    with e.at(attempt), e.nest(a.shape) as index:
        first, second = (recipes.load(e, mask, index).value for mask in (a, b))
    recipes.forget_attempt(a)
    recipes.forget_attempt(b)
    fresh = defined_in([attempt])

    @cache
    def alike(x: Value, y: Value, depth: int) -> bool:
        if x is y or x.type is not y.type:
            return x is y
        if isinstance(x, Constant) and isinstance(y, Constant):
            return x.data == y.data
        p, q = x.op, y.op
        if not (p and q and depth and p.code is q.code and p.attr == q.attr) or p.regions:
            return False
        reads_now = p.code is ops.LOAD and x in fresh and y in fresh
        return (
            (reads_now or p.code.effect is Effect.PURE)
            and (p.results.index(x), len(p.operands)) == (q.results.index(y), len(q.operands))
            and all(alike(*pair, depth - 1) for pair in zip(p.operands, q.operands, strict=True))
        )

    return alike(first, second, _DEEPEST)
