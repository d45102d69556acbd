"""Reading and writing arrays.

The result of an array operation starts as a recipe, and is computed inside the loops of whatever
reads it. That is right only while nothing that the recipe reads has been written, so a recipe
keeps a gap at the place where Python would have computed it, and is stored there after all when a
write intervenes, when it is itself written, or when computing it again would cost too much.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.analysis.linear import Linear
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.values.emitter import Emitter, defined_in
from fmatic.frontends.python.values.kinds import (
    ONE,
    Array,
    Index,
    Operand,
    Recipe,
    Root,
    Scalar,
    Shape,
    Storage,
    whole,
)
from fmatic.frontends.python.values.scalars import convert
from fmatic.ir import ops
from fmatic.ir.core import Region, Value, i64, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element
from fmatic.ir.types import I8

COSTLY = 12  # from this cost on, an element is better stored than computed twice
TOO_COSTLY = 400  # bounds the code that one element's recipe can expand to
DEEPEST = 40  # and the recursion that expands it

COPY_ADVICE = "Assign it with `.copy()` on each path, so that it is an array of its own."


def dense_strides(e: Emitter, element: Element, shape: Shape) -> Shape:
    return tuple(e.c_order(shape, element.size)[1:])


def allocate(e: Emitter, element: Element, shape: Sequence[Value]) -> Array:
    root = Root(element, tuple(shape), e.next_serial())
    _give_memory(e, root)
    return whole(root)


def _give_memory(e: Emitter, root: Root) -> None:
    size, *strides = e.c_order(root.shape, root.element.size)
    root.pointer, root.strides = e.buffer(size), tuple(strides)


def deferred(
    e: Emitter,
    element: Element,
    shape: Sequence[Value],
    compute: Callable[[Index], Scalar],
    inputs: Sequence[Array] = (),
    cost: int = 1,
) -> Array:
    """A new array, of which `compute` gives any element by reading only `inputs`."""
    root = Root(element, tuple(shape), e.next_serial())
    recipe = root.recipe = Recipe()
    recipe.compute, recipe.inputs = compute, inputs
    recipe.reads = frozenset().union(*map(reads, inputs))
    recipe.cost = cost + sum(map(cost_of, dict.fromkeys(inputs)))
    recipe.gap, recipe.time, recipe.loop_depth = e.gap(), len(e.writes), e.loop_depth
    recipe.location, recipe.flags = e.location, e.flags
    recipe.shared, recipe.last = False, None
    recipe.height = 1 + max((x.root.recipe.height for x in inputs if x.root.recipe), default=0)
    if recipe.cost > TOO_COSTLY or recipe.height > DEEPEST:
        materialise(e, root)
    return whole(root)


def reads(array: Array) -> frozenset[Storage]:
    recipe = array.root.recipe
    return array.root.storage | recipe.reads if recipe else array.root.storage


def cost_of(array: Array) -> int:
    return array.root.recipe.cost if array.root.recipe else 0


def materialise(e: Emitter, root: Root) -> None:
    """Puts the array in memory, at the place where it was written."""
    recipe = root.recipe
    if recipe is None:
        return
    saved = e.earlier, e.loop_depth, e.loads, e.location
    e.earlier, e.loop_depth, e.loads, e.location = (
        recipe.time,
        recipe.loop_depth,
        [],
        recipe.location,
    )
    root.recipe = None
    with e.at(recipe.gap):
        _give_memory(e, root)
        with e.nest(root.shape) as index:
            store(e, whole(root), index, _cook(e, recipe, index))
    e.earlier, e.loop_depth, e.loads, e.location = saved


def store_if_costly(e: Emitter, array: Array, limit: int = COSTLY) -> None:
    """For an array whose elements are about to be read several times each."""
    if cost_of(array) >= limit:
        materialise(e, array.root)


def store_unless_repeatable(e: Emitter, array: Array) -> None:
    """For an array that two passes must find the same, which flags do not promise."""

    def is_strict(root: Root) -> bool:
        recipe = root.recipe
        return not recipe or (not recipe.flags and all(is_strict(x.root) for x in recipe.inputs))

    if cost_of(array) >= COSTLY or not is_strict(array.root):
        materialise(e, array.root)


def store_shared(e: Emitter, array: Array) -> None:
    """Before a pass over `array`, stores its costly ingredients that other passes will read."""
    pending, seen = [array.root], set()
    while pending:
        root = pending.pop()
        if root.recipe and root.recipe.cost >= COSTLY and root not in seen:
            seen.add(root)
            if root.recipe.shared:
                materialise(e, root)
            else:
                pending += (operand.root for operand in root.recipe.inputs)


def _cook(e: Emitter, recipe: Recipe, index: Index) -> Scalar:
    saved = e.location, e.flags
    e.location, e.flags = recipe.location, recipe.flags
    value = recipe.compute(index)
    e.location, e.flags = saved
    return value


def _written_since(e: Emitter, time: int, storage: frozenset[Storage]) -> bool:
    return any(not storage.isdisjoint(written) for written in e.writes[time : e.earlier])


def locate(e: Emitter, array: Array, index: Index) -> tuple[Value, ...]:
    """The root's subscripts."""
    subscripts = list(array.offsets)
    for position, steps in zip(index, array.steps, strict=True):
        for axis, step in steps:
            subscripts[axis] = e.add(subscripts[axis], e.mul(position, step))
    return tuple(subscripts)


def address(e: Emitter, root: Root, subscripts: Index, part: Value | int = 0) -> Value:
    terms = [*root.prefix, *zip(subscripts, root.strides, strict=True)]
    parts = [(part, root.element.part.size)] if root.element.parts == 2 else []
    pointer = e.element(root.pointer, [*terms, *parts])
    if pointer.op and pointer is not root.pointer:
        root.accesses.append(pointer.op)
    return pointer


def load(e: Emitter, array: Array, index: Index) -> Scalar:
    root, subscripts = array.root, locate(e, array, index)
    computed = _computed(e, root, subscripts)
    if computed:
        return computed if array.part is None else Scalar(array.element, computed.parts[array.part])
    note_load(e, root, subscripts)
    parts = range(root.element.parts) if array.part is None else [array.part]
    values = [e.load(root.element.part, address(e, root, subscripts, part)) for part in parts]
    if root.element is Element.bool:
        values = [e.integer(ops.NE, values[0], 0)]
    return Scalar(array.element, *values)


def _require_current(e: Emitter, root: Root) -> None:
    if root.original and _written_since(e, root.original[1], root.original[0]):
        raise CompileError(
            "this reads an array that, on only some paths, is another that has since been written",
            advice=COPY_ADVICE,
        )


def check_next_round(e: Emitter, loop: int) -> None:
    """A read in the loop with this serial also comes after the writes that follow it there."""
    for root, read in e.doubts.items():
        if root.serial < loop <= read:
            _require_current(e, root)


def note_load(e: Emitter, root: Root, subscripts: Index) -> None:
    if root.original:
        _require_current(e, root)
        e.doubts[root] = e.serial
    root.is_read = True
    e.loads.append((root, subscripts))


def _computed(e: Emitter, root: Root, subscripts: tuple[Value, ...]) -> Scalar | None:
    """The element from the root's recipe, unless it has to come from memory."""
    recipe = root.recipe
    if recipe is None:
        return None
    if e.loop_depth > recipe.loop_depth or _written_since(e, recipe.time, recipe.reads):
        materialise(e, root)
    elif recipe.last and recipe.last[:2] == (e.region, subscripts):
        return recipe.last[2]
    elif recipe.last and recipe.cost >= COSTLY:
        materialise(e, root)
    else:
        recipe.last = e.region, subscripts, _cook(e, recipe, subscripts)
        return recipe.last[2]
    return None


def store(e: Emitter, array: Array, index: Index, value: Scalar) -> None:
    """Of an array in memory. Callers tell `note_write`, unless nothing has read the array yet."""
    values = convert(e, value, array.element).parts
    if array.element is Element.bool:
        values = (e.convert(ops.ZEXT, values[0], I8),)
    subscripts = locate(e, array, index)
    for part, stored in enumerate(values, array.part or 0):
        e.store(address(e, array.root, subscripts, part), stored)


def prepare_write(e: Emitter, target: Array, source: Element) -> None:
    if source.parts > target.element.parts and target.element is not Element.bool:
        raise BadType(
            f"a complex number does not fit in an array of {target.element.numpy_name}",
            advice="Take its `.real`, or make the array complex.",
        )
    if target.root.read_only:
        cause, _, advice = target.root.read_only.partition("\n")
        raise BadValue(cause, advice=advice)
    if any(not s and n is not ONE for s, n in zip(target.steps, target.shape, strict=True)):
        raise BadValue("a broadcast array is read-only", advice="Write to a `.copy()` of it.")
    materialise(e, target.root)


def note_write(e: Emitter, root: Root) -> None:
    e.writes.append(root.storage)
    for storage in root.storage:
        storage.written = True


def assign(e: Emitter, target: Array, source: Operand) -> None:
    """`target[...] = source`, as if all of `source` were read before anything is written."""
    prepare_write(e, target, source.element)
    if isinstance(source, Scalar):
        value = convert(e, source, target.element)
        with e.nest(target.shape) as index:
            store(e, target, index, value)
    elif not _assign_directly(e, target, source):
        copy = snapshot(e, source)
        materialise(e, copy.root)
        _assign_directly(e, target, copy)
    note_write(e, target.root)


def snapshot(e: Emitter, array: Array) -> Array:
    """`array.copy()`."""
    return deferred(e, array.element, array.shape, lambda at: load(e, array, at), [array], 0)


def _assign_directly(e: Emitter, target: Array, source: Array) -> bool:
    """Builds one nest, and keeps it if no element is read after it is written."""
    source = broadcast_to(e, source, target.shape)
    attempt, e.loads = Region(), []
    with e.at(attempt), e.nest(target.shape) as index:
        store(e, target, index, load(e, source, index))
        written = locate(e, target, index)
    overlaps = [at for at in e.loads if at[0].may_overlap(target.root)]
    varying = defined_in([attempt]) if overlaps else set()
    if all(root is target.root and _is_in_step(e, at, written, varying) for root, at in overlaps):
        e.region.ops += attempt.ops
        return True
    _forget_attempt(source)
    return False


def _forget_attempt(array: Array) -> None:
    recipe = array.root.recipe
    if recipe and recipe.last:
        recipe.last = None
        for operand in recipe.inputs:
            _forget_attempt(operand)


def _is_in_step(e: Emitter, read: Index, written: Index, varying: set[Value]) -> bool:
    """Whether an element read is either the one about to be written, or one that never is."""

    def is_fixed(form: Linear) -> bool:
        return varying.isdisjoint(form.atoms())

    pairs = [(e.forms.integer(a), e.forms.integer(b)) for a, b in zip(read, written, strict=True)]
    moving = [a == b for a, b in pairs if not (is_fixed(a) and is_fixed(b))]
    return all(moving) or any(is_fixed(a) and a != b and not (a - b).terms for a, b in pairs)


def agreed(e: Emitter, a: Value, b: Value, what: str, note: str = "") -> Value:
    """The one extent that both have to be."""
    if e.same(a, b):
        return b if known_int(b) is not None else a
    x, y = known_int(a), known_int(b)
    if x is not None and y is not None:
        raise BadValue(f"{what} needs matching sizes, and has {x} and {y}")
    length, *ends = e.windows.get(a if x is None else b, (-1,))
    # A comparison of the ends is one that can be moved out of loops.
    holds = e.apply(ops.SLE, *ends) if length in (x, y) else e.apply(ops.EQ, a, b)
    e.require(holds, "ValueError", f"{what} needs matching sizes{note}")
    return a if y is None else b


def _gives_way(e: Emitter, extent: Value, other: Value) -> bool:
    """Whether `extent` is 1 and is broadcast to `other`. That of `x[i:i + 1]` counts."""
    if extent is ONE:
        return other is not ONE
    is_unit = [n is ONE or e.windows.get(n, (0,))[0] == 1 for n in (extent, other)]
    return is_unit == [True, False]


def _broadcast(e: Emitter, extent: Value, wanted: Value, what: str) -> Value:
    if extent is ONE:
        return wanted
    if _gives_way(e, extent, wanted):
        agreed(e, extent, ONE, what)
        return wanted
    return agreed(e, wanted, extent, what, "; one that is 1 only at run time does not stretch")


def broadcast_shape(e: Emitter, shapes: Sequence[Shape], what: str = "broadcasting") -> Shape:
    shape: list[Value] = [ONE] * max(map(len, shapes))
    for other in shapes:
        for axis, extent in enumerate(other, len(shape) - len(other)):
            pair = (shape[axis], extent)
            lesser, greater = pair if _gives_way(e, *pair) else pair[::-1]
            shape[axis] = _broadcast(e, lesser, greater, what)
    return tuple(shape)


def stretched(e: Emitter, array: Array, shape: Shape) -> Array:
    """`array` seen with a `shape` that it is known to broadcast to."""
    padding = len(shape) - array.rank
    extents = (ONE,) * padding + array.shape[max(-padding, 0) :]
    steps = ((),) * padding + array.steps[max(-padding, 0) :]
    repeats = [_gives_way(e, own, extent) for own, extent in zip(extents, shape, strict=True)]
    if any(repeats):
        store_if_costly(e, array, COSTLY // 3)
    elif array.shape == shape:
        return array
    return array.viewed(shape, [() if r else step for r, step in zip(repeats, steps, strict=True)])


def broadcast_to(e: Emitter, array: Array, shape: Shape) -> Array:
    padded = (ONE,) * (array.rank - len(shape)) + shape
    for extent, wanted in zip(array.shape[::-1], padded[::-1], strict=False):
        _broadcast(e, extent, wanted, "this assignment")
    return stretched(e, array, shape)


def pinned(e: Emitter, array: Array) -> tuple[Value, Shape]:
    """The address of the first element and the strides, for use apart from the root."""
    root = array.root
    materialise(e, root)
    for storage in root.storage:
        storage.is_pinned = True
    strides: list[Value] = []
    for steps in array.steps:
        stride: Value = i64(0)
        for axis, step in steps:
            stride = e.add(stride, e.mul(step, root.strides[axis]))
        strides.append(stride)
    distance: Value = i64((array.part or 0) * root.element.part.size)
    for subscript, stride in [*root.prefix, *zip(array.offsets, root.strides, strict=True)]:
        distance = e.add(distance, e.mul(subscript, stride))
    return e.offset(root.pointer, distance), tuple(strides)
