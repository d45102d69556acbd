"""Reading and writing arrays.

The result of an array operation starts as a recipe, and is computed inside the loops of whatever
reads it. That is right only while nothing that the recipe reads has been written, so a recipe
keeps a gap at the place where Python would have computed it, and is stored there after all when a
write intervenes, when it is itself written, or when computing it again would cost too much.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from fmatic.analysis.linear import Linear
from fmatic.frontends.python.refusals import BadType, BadValue, Outgrown
from fmatic.frontends.python.values.emitter import Emitter, defined_in
from fmatic.frontends.python.values.extents import equal, is_joined, is_one, is_single
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Index,
    Operand,
    Recipe,
    Root,
    Scalar,
    Shape,
    Steps,
    Storage,
    whole,
)
from fmatic.frontends.python.values.layouts import Order, strides_of
from fmatic.frontends.python.values.scalars import KINDS, convert
from fmatic.ir import ops
from fmatic.ir.core import Region, Value, i64, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element
from fmatic.ir.types import I8, I64

COSTLY = 12  # from this cost on, an element is better stored than computed twice
TOO_COSTLY = 400  # bounds the code that one element's recipe can expand to
DEEPEST = 40  # and the recursion that expands it

COPY_ADVICE = "Assign it with `.copy()` on each path, so that it is an array of its own."
VIEW_ADVICE = "Take a `.copy()` before the reshape, so that it is an array of its own."


def allocate(
    e: Emitter, element: Element, shape: Sequence[Value], order: Order | None = None
) -> Array:
    array = _new(e, element, shape, order)
    _give_memory(e, array.root)
    return array


def _new(e: Emitter, element: Element, shape: Sequence[Value], order: Order | None) -> Array:
    """With no `order`, in C's."""
    if order is None:
        return whole(Root(element, tuple(shape), e.next_serial()))
    root = Root(element, tuple(shape[axis] for axis in order.axes), e.next_serial())
    root.has_unknown_order = not order.is_known and len(shape) > 1
    return whole(root).permuted(order.places)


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
    order: Order | None = None,
) -> Array:
    """A new array, of which `compute` gives any element by reading only `inputs`."""
    array = _new(e, element, shape, order)
    root, recipe = array.root, Recipe()
    root.recipe, recipe.compute, recipe.inputs = recipe, compute, inputs
    if order and not array.is_whole:
        places = order.places
        recipe.compute = lambda subscripts: compute([subscripts[place] for place in places])
    recipe.reads = frozenset().union(*map(reads, inputs))
    recipe.cost = cost + sum(map(cost_of, dict.fromkeys(inputs)))
    recipe.gap, recipe.time, recipe.loop_depth = e.gap(), len(e.writes), e.loop_depth
    recipe.location, recipe.flags = e.location, e.flags
    recipe.shared, recipe.last, recipe.pick = False, None, None
    recipe.height = 1 + max((x.root.recipe.height for x in inputs if x.root.recipe), default=0)
    if recipe.cost > TOO_COSTLY or recipe.height > DEEPEST:
        materialise(e, root)
    return array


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
            if step in e.stretches and e.same(e.indices.get(position, ONE), e.stretches[step][0]):
                step = e.stretches[step][1]  # a loop over the axis itself stretches nothing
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


def is_stale(e: Emitter, root: Root) -> bool:
    """Whether it is a copy that Python would not have made, of what has since been written."""
    return root.original is not None and _written_since(e, root.original[1], root.original[0])


def _require_current(e: Emitter, root: Root) -> None:
    if is_stale(e, root):
        raise CompileError(
            "this reads an array that may or may not be another that has since been written",
            advice=VIEW_ADVICE if root.may_be_view else COPY_ADVICE,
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


def require_kind(target: Array, source: Element) -> None:
    """That an array whose dtype is open loses nothing of what is about to be stored in it."""
    for storage in (storage for storage in target.root.storage if storage.is_open):
        ours, theirs = ("bifc".index(KINDS[x].replace("u", "i")) for x in (target.element, source))
        if theirs > ours and target.part is None:
            error = Outgrown(f"this output cannot hold a number of type {source.numpy_name}")
            error.serial, error.element = storage.serial, source
            raise error


def prepare_write(e: Emitter, target: Array, source: Element) -> None:
    require_kind(target, source)
    if source.parts > target.element.parts and target.element is not Element.bool:
        raise BadType(
            f"a complex number does not fit in an array of {target.element.numpy_name}",
            advice="Take its `.real`, or make the array complex.",
        )
    if reason := target.read_only or target.root.read_only:
        cause, _, advice = reason.partition("\n")
        raise BadValue(cause, advice=advice)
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


def snapshot(e: Emitter, array: Array, order: Order | None = None) -> Array:
    """`array.copy()`."""
    return deferred(e, array.element, array.shape, partial(load, e, array), [array], 0, order)


def view_or_copy(e: Emitter, array: Array, order: Order | None = None) -> Array:
    """A copy where NumPy may give a view. Whatever would tell the two apart is refused."""
    copy, source = snapshot(e, array, order), array.root
    materialise(e, copy.root)
    originals, time = source.original or (frozenset(), len(e.writes))
    copy.root.original, copy.root.may_be_view = (originals | source.storage, time), True
    copy.root.read_only = f"this may be a view or a copy, and so cannot be written\n{VIEW_ADVICE}"
    return copy


def _assign_directly(e: Emitter, target: Array, source: Array) -> bool:
    """Builds one nest, and keeps it if no element is read after it is written."""
    source = stretched(e, source, target.shape, "this assignment")
    attempt, e.loads = Region(), []
    with e.at(attempt), e.nest(target.shape) as index:
        store(e, target, index, load(e, source, index))
        written = locate(e, target, index)
    overlaps = [at for at in e.loads if at[0].may_overlap(target.root)]
    varying = defined_in([attempt]) if overlaps else set()
    if all(root is target.root and _is_in_step(e, at, written, varying) for root, at in overlaps):
        e.region.ops += attempt.ops
        return True
    forget_attempt(source)
    return False


def forget_attempt(array: Array) -> None:
    recipe = array.root.recipe
    if recipe and recipe.last:
        recipe.last = None
        for operand in recipe.inputs:
            forget_attempt(operand)


def _is_in_step(e: Emitter, read: Index, written: Index, varying: set[Value]) -> bool:
    """Whether an element read is either the one about to be written, or one that never is."""

    def is_fixed(form: Linear) -> bool:
        return varying.isdisjoint(form.atoms())

    pairs = [(e.forms.integer(a), e.forms.integer(b)) for a, b in zip(read, written, strict=True)]
    moving = [a == b for a, b in pairs if not (is_fixed(a) and is_fixed(b))]
    return all(moving) or any(is_fixed(a) and a != b and not (a - b).terms for a, b in pairs)


def agreed(e: Emitter, a: Value, b: Value, what: str) -> Value:
    """The one extent that both have to be."""
    if not e.same(a, b):
        x, y = known_int(a), known_int(b)
        if x is not None and y is not None:
            raise BadValue(f"{what} needs matching sizes, and has {x} and {y}")
        _require_match(e, _are_equal(e, a, b), what, a, b)
    return a if known_int(b) is None else b


def _require_match(e: Emitter, holds: Value, what: str, a: Value, b: Value) -> None:
    e.require(holds, "ValueError", f"{what} needs matching sizes", ", and has {} and {}", a, b)


def _are_equal(e: Emitter, a: Value, b: Value) -> Value:
    window, other = (a, b) if known_int(a) is None else (b, a)
    length, *ends = e.windows.get(window, (-1,))
    # A comparison of the ends is one that can be moved out of loops.
    return e.apply(ops.SLE, *ends) if length == known_int(other) else e.apply(ops.EQ, a, b)


def stretched(e: Emitter, array: Array, shape: Shape, what: str = "broadcasting") -> Array:
    """`array` broadcast to `shape`. Any leading axes that it has too many must have extent 1."""
    if array.shape == shape:
        return array
    padding = len(shape) - array.rank
    for extent in array.shape[: max(-padding, 0)]:
        agreed(e, extent, ONE, what)
    extents = (ONE,) * padding + array.shape[max(-padding, 0) :]
    steps = ((),) * padding + array.steps[max(-padding, 0) :]
    new = [_stretched(e, *axis, what) for axis in zip(extents, shape, steps, strict=True)]
    if any(not s and n is not ONE for s, n in zip(new, shape, strict=True)):
        store_if_costly(e, array, COSTLY // 3)
    return array.viewed(shape, new)


def _stretched(e: Emitter, own: Value, wanted: Value, steps: Steps, what: str) -> Steps:
    if own is wanted or (own is not ONE and equal(e, own, wanted)):
        return steps
    is_unit = is_one(e, own)
    if is_unit:
        return ()
    if is_single(e, own) and not is_single(e, wanted):
        agreed(e, own, ONE, what)
        return ()
    if is_unit is False or wanted is ONE or is_single(e, own) or is_joined(e, own, wanted):
        agreed(e, wanted, own, what)
        return steps
    # Loop versioning looks for this form, and gives the usual case a copy with plain steps.
    matches = _are_equal(e, own, wanted)
    fits = e.apply(ops.OR, matches, e.compare(ops.EQ, own, ONE))
    _require_match(e, fits, what, wanted, own)
    factor = e.convert(ops.ZEXT, matches, I64)
    scaled = [(axis, e.mul(step, factor), step) for axis, step in steps]
    e.stretches.update({new: (own, old) for _, new, old in scaled if new is not ZERO})
    return tuple((axis, new) for axis, new, _ in scaled)


def pinned(e: Emitter, array: Array) -> tuple[Value, Shape]:
    """The address of the first element and the strides, for use apart from the root."""
    root = array.root
    materialise(e, root)
    for storage in root.storage:
        storage.is_pinned = True
    distance: Value = i64((array.part or 0) * root.element.part.size)
    for subscript, stride in [*root.prefix, *zip(array.offsets, root.strides, strict=True)]:
        distance = e.add(distance, e.mul(subscript, stride))
    return e.offset(root.pointer, distance), strides_of(e, array)
