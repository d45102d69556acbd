"""Matrix products and the other contractions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from fmatic.frontends.einsum import subscripts as notation
from fmatic.frontends.einsum.nests import Tensor, contract
from fmatic.frontends.einsum.subscripts import Subscripts
from fmatic.frontends.python.numpy.creation import as_array, as_operand, in_type
from fmatic.frontends.python.numpy.elementwise import into, ufunc
from fmatic.frontends.python.numpy.reshaping import in_line
from fmatic.frontends.python.numpy.shapes import moveaxis, stack
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.values import layouts, recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.extents import broadcast_shape, short_extent
from fmatic.frontends.python.values.indexing import EVERYTHING, Selection, item_at
from fmatic.frontends.python.values.kinds import (
    ONE,
    REAL,
    ZERO,
    Array,
    Index,
    Operand,
    Scalar,
    Shape,
    whole,
)
from fmatic.frontends.python.values.scalars import (
    cast,
    computing_type,
    convert,
    element_named,
    note_widening,
    promoted,
)
from fmatic.ir import ops
from fmatic.ir.core import Value, i64, known_int
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.known import Known
from fmatic.ir.signature import Element


def _contracted(
    e: Emitter,
    what: str,
    parse: Callable[[list[int]], Subscripts],
    values: Sequence[object],
    dtype: object = None,
    inner: int | None = None,
) -> Operand:
    """NumPy puts the last `inner` axes of the result in C order, and None means all of them."""
    arrays = [as_array(e, value) for value in values]
    element = promoted(arrays) if dtype is None else element_named(dtype)
    note_widening(e, arrays, element)
    subscripts, extents = _sized(e, what, parse, arrays)
    summed_in = Element.i64 if element is Element.bool else computing_type(element)
    real = REAL.get(summed_in, summed_in)
    tensors = [
        _tensor(e, array, term, extents, real)
        for array, term in zip(arrays, subscripts.inputs, strict=True)
    ]
    is_complex = any(tensor.element.parts == 2 for tensor in tensors)
    shape = [extents[label] for label in subscripts.output]
    stored = element if is_complex or element.parts == 1 else real
    result = recipes.allocate(e, stored, shape)
    if inner is not None and len(shape) > max(inner, 1):
        result.root.has_unknown_order = not _keeps_c_order(e, subscripts, extents, arrays, inner)
    totals: list[Value] = []

    def store(index: Index, value: Value) -> None:
        if is_complex:
            e.store(recipes.address(e, result.root, index[:-1], index[-1]), value)
        elif shape:
            recipes.store(e, result, index, Scalar(real, value))
        else:
            totals.append(value)

    estimates = {n: typical for n in extents.values() if (typical := e.typical(n)) is not None}
    shared = [_is_shared(e, array) for array in arrays]
    if any(shared) and not all(shared):
        subscripts = subscripts._replace(stacked=tuple(not x for x in shared))
    short = partial(short_extent, e) if e.is_live and not e.flags else None
    contract(e, subscripts, tensors, store, real.part, estimates, short=short)
    if shape:
        return in_type(e, result, element)
    return convert(e, Scalar(real, *totals) if totals else recipes.load(e, result, ()), element)


def _keeps_c_order(
    e: Emitter,
    subscripts: Subscripts,
    extents: dict[str, Value],
    arrays: Sequence[Array],
    inner: int,
) -> bool:
    """Whether NumPy, which follows the operands' layouts, would give a result in C order too."""
    outer = subscripts.output[: len(subscripts.output) - inner]
    labels = [*outer, *([] if inner else sorted(extents.keys() - {*outer}))]
    pairs = zip(arrays, subscripts.inputs, strict=True)
    order = layouts.iteration_order(e, [_by_labels(x, term, labels, extents) for x, term in pairs])
    return order.of(range(len(outer))) == layouts.c_order(len(outer))


def _by_labels(
    array: Array, term: Sequence[str], labels: Sequence[str], extents: dict[str, Value]
) -> Array:
    """A view with an axis for each of `labels`."""
    axes = [(x, s) for x, n, s in zip(term, array.shape, array.steps, strict=True) if n is not ONE]
    steps = [tuple(s for x, own in axes if x == label for s in own) for label in labels]
    return array.viewed([extents[label] for label in labels], steps)


def _is_shared(e: Emitter, array: Array) -> bool:
    """Whether it is an argument or a global that one item after another is multiplied by."""
    root = array.root
    if not (e.items or e.loop_depth) or root.recipe or root in e.items:
        return False
    return root.pointer.op is None and all(known_int(x) is not None for x in array.offsets)


def _sized(
    e: Emitter, what: str, parse: Callable[[list[int]], Subscripts], arrays: Sequence[Array]
) -> tuple[Subscripts, dict[str, Value]]:
    def as_value(extent: Value | int) -> Value:
        return i64(extent) if isinstance(extent, int) else extent

    def on_unequal(a: Value | int, b: Value | int) -> None:
        recipes.agreed(e, as_value(a), as_value(b), what)

    shapes = [[n if (k := known_int(n)) is None else k for n in array.shape] for array in arrays]
    try:
        subscripts = parse([array.rank for array in arrays])
        extents = notation.label_extents(subscripts, shapes, on_unequal)
    except ValueError as error:
        raise BadValue(f"in {what}, {error}") from None
    return subscripts, {label: as_value(extent) for label, extent in extents.items()}


def _tensor(
    e: Emitter, array: Array, term: Sequence[str], extents: dict[str, Value], real: Element
) -> Tensor:
    root, is_complex = array.root, array.element.parts == 2
    if is_complex or any(known_int(n) != 1 for x, n in extents.items() if x not in term):
        recipes.materialise(e, root)
    recipes.store_if_costly(e, array)  # fusion takes it back in where that pays

    def load(index: Index) -> Value:
        if not is_complex:
            return convert(e, recipes.load(e, array, index), real).value
        subscripts = recipes.locate(e, array, index[:-1])
        recipes.note_load(e, root, subscripts)
        part = e.load(root.element.part, recipes.address(e, root, subscripts, index[-1]))
        return cast(e, ops.FCONVERT, part, real.part)

    shape = [n if known_int(n) == 1 else extents[x] for x, n in zip(term, array.shape, strict=True)]
    return Tensor(tuple(shape), array.element, load, _sparse(array, real))


def _sparse(array: Array, real: Element) -> Known | None:
    """The entries of a whole sparse constant, with its axes in any order."""
    root, known = array.root, array.root.known
    if known is None or not known.has_gaps or array.part is not None:
        return None
    steps = whole(root).steps
    if len(array.steps) != len(steps) or set(array.steps) != set(steps):
        return None
    axes = tuple(map(steps.index, array.steps))
    if array.shape != tuple(root.shape[axis] for axis in axes) or set(array.offsets) != {ZERO}:
        return None
    return (known if root.element.parts == 2 else known.astype(dtype_of(real))).transposed(axes)


def into_exactly(e: Emitter, out: object, result: Operand) -> Operand:
    """Unlike a ufunc's, the result of a product or a reduction is not broadcast to `out`."""
    shape = result.shape if isinstance(result, Array) else ()
    if isinstance(out, Array):
        if out.rank != len(shape):
            raise BadValue(f"`out` has {out.rank} axes, and the result {len(shape)}")
        for own, extent in zip(out.shape, shape, strict=True):
            recipes.agreed(e, own, extent, "`out`")
    return into(e, out, result)


def matmul(
    e: Emitter, x1: object, x2: object, out: object = None, *, dtype: object = None
) -> Operand:
    arrays = [as_array(e, x1), as_array(e, x2)]
    if min(array.rank for array in arrays) > 2:
        batch = broadcast_shape(e, [array.shape[:-2] for array in arrays])
        arrays = [_with_batch(e, array, batch) for array in arrays]
    inner = sum(array.rank > 1 for array in arrays)
    product = _contracted(e, "`@`", lambda r: notation.matmul_subscripts(*r), arrays, dtype, inner)
    return into_exactly(e, out, product)


def numpy_matmul(
    e: Emitter, x1: object, x2: object, out: object = None, *, dtype: object = None
) -> Operand:
    """Unlike fmatic's own, it has no loop for bfloat16, and gives float32."""
    arrays = [as_array(e, x1), as_array(e, x2)]
    is_widened = dtype is None and promoted(arrays) is Element.bf16
    return matmul(e, arrays[0], arrays[1], out, dtype="float32" if is_widened else dtype)


def _with_batch(e: Emitter, array: Array, batch: Shape) -> Array:
    """Stretches the leading axes that are not known to have extent 1."""
    axes = zip(array.shape[:-2], batch[len(batch) + 2 - array.rank :], strict=True)
    shape = [own if own is ONE else extent for own, extent in axes]
    return recipes.stretched(e, array, (*shape, *array.shape[-2:]), "`@`")


def dot(e: Emitter, a: object, b: object, out: object = None) -> Operand:
    operands = [as_operand(e, a), as_operand(e, b)]
    if any(isinstance(operand, Scalar) for operand in operands):
        scaled = ufunc(e, "multiply", *(as_array(e, x) for x in operands))
        if isinstance(scaled, Array) and not layouts.is_contiguous(e, scaled):
            scaled.root.has_unknown_order = True  # it depends on whether NumPy calls BLAS
        return _dot_into(e, out, scaled)
    return _dot_into(
        e, out, _contracted(e, "`dot`", lambda r: notation.dot_subscripts(*r), operands)
    )


def _dot_into(e: Emitter, out: object, result: Operand) -> Operand:
    if isinstance(out, Array) and (
        out.element is not result.element or layouts.is_contiguous(e, out) is False
    ):
        raise BadValue("`out` of `dot` must have the result's dtype, and be in C order")
    return into_exactly(e, out, result)


def einsum(
    e: Emitter,
    subscripts: object,
    *operands: object,
    out: object = None,
    dtype: object = None,
    optimize: object = False,
) -> Operand:
    if not isinstance(subscripts, str):
        raise BadType("in a kernel, `einsum` takes its subscripts as a string")
    parse = partial(notation.parse, subscripts)
    if len(operands) == 1 and out is None:
        array = as_array(e, operands[0])
        found, extents = _sized(e, "`einsum`", parse, [array])
        if found.output and set(found.output) == set(found.inputs[0]):  # NumPy gives a view
            return _by_labels(array, found.inputs[0], found.output, extents)
    arrays = [as_array(e, operand) for operand in operands]
    with suppress(ValueError):  # the contraction words it
        arrays = _with_labels(e, arrays, parse([array.rank for array in arrays]).inputs)
    return into(e, out, _contracted(e, "`einsum`", parse, arrays, dtype, 0))


def _with_labels(
    e: Emitter, arrays: Sequence[Array], terms: Sequence[Sequence[str]]
) -> list[Array]:
    """Stretches the axes that are not known to have extent 1, but for those of a diagonal."""
    shapes: dict[str, list[Shape]] = defaultdict(list)
    for array, term in zip(arrays, terms, strict=True):
        for label, extent in zip(term, array.shape, strict=True):
            shapes[label].append((extent,))
    extents = {label: broadcast_shape(e, found)[0] for label, found in shapes.items()}

    def stretched(array: Array, term: Sequence[str]) -> Array:
        axes = zip(term, array.shape, strict=True)
        shape = [n if n is ONE or term.count(label) > 1 else extents[label] for label, n in axes]
        return recipes.stretched(e, array, tuple(shape), "`einsum`")

    return list(map(stretched, arrays, terms))


def inner(e: Emitter, a: object, b: object) -> Operand:
    right = as_array(e, b)
    return dot(e, a, moveaxis(e, right, -1, -2) if right.rank > 1 else right)


def vdot(e: Emitter, a: object, b: object) -> Operand:
    left = in_line(e, a)
    return dot(e, ufunc(e, "conjugate", left) if left.element.parts == 2 else left, in_line(e, b))


def outer(e: Emitter, a: object, b: object, out: object = None) -> Operand:
    column = Selection(e, in_line(e, a), (EVERYTHING, None)).view
    return into(e, out, ufunc(e, "multiply", column, in_line(e, b)))


def cross(e: Emitter, a: object, b: object, *, axis: object = -1) -> Operand:
    vectors = [moveaxis(e, vector, axis, 0) for vector in (a, b)]
    for vector in vectors:
        recipes.agreed(e, vector.shape[0], i64(3), "`cross`, which takes vectors of 3,")
        recipes.store_if_costly(e, vector, 2)
    u, v = ([item_at(e, vector, [i64(n)]) for n in range(3)] for vector in vectors)
    components = [
        ufunc(e, "subtract", ufunc(e, "multiply", u[i], v[j]), ufunc(e, "multiply", u[j], v[i]))
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    stacked = stack(e, components, -1)
    if not layouts.is_contiguous(e, stacked):
        stacked = recipes.snapshot(e, stacked)
    return moveaxis(e, stacked, -1, axis)
