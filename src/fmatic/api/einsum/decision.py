"""Whether a call of `einsum` or `matmul` is compiled or handed over, and why.

Whatever looks wrong goes to NumPy whole, so that the error is its own.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from operator import itemgetter
from types import EllipsisType, NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from fmatic.api.call.callee import Arguments, Device, Keywords, ProductConvention
from fmatic.api.call.request import Decision, Handover, Operand, Request, Routine, Run
from fmatic.api.call.sizes import History
from fmatic.api.einsum.rehearsal import rehearse, result_dtype
from fmatic.api.einsum.stepwise import Sizes, Stepwise
from fmatic.frontends.einsum.path import SMALL_ITEM, changing_labels, has_small_items
from fmatic.frontends.einsum.program import einsum_program, promoted
from fmatic.frontends.einsum.subscripts import LETTERS, Subscripts, label_extents
from fmatic.ir.guards import Guards
from fmatic.ir.known import Handle, Known
from fmatic.ir.records import NamedTuple
from fmatic.ir.signature import SMALL_EXTENT, ArrayType, Derived, Element, Program, Size, dense
from fmatic.late import Late
from fmatic.machine.cpu import Cpu
from fmatic.pipeline.options import default_options
from fmatic.runtime.arrays import Array, element_of, inner_first, is_narrow, self_overlapping
from fmatic.runtime.jit.layout import UNBOUNDED, Condition, Layout, Varying, describe, size_class

if TYPE_CHECKING:
    from fmatic.api.einsum import handovers
else:
    handovers = Late("fmatic.api.einsum.handovers")

PLAIN = np.ndarray, np.memmap  # NumPy gives the results of any other subclass in that subclass
MAX_OPERANDS = 24
MAX_AXES = 32  # distinct ones, in all
# Beyond these, the array libraries' own products were faster on an H100: the least extent of an
# item's product, and the elements of a factor that a long batch of rows has in common.
LARGEST_ON_GPU = {
    Element.f16: (64, 256),
    Element.bf16: (64, 256),
    Element.f32: (32, 1024),
    Element.f64: (64, 256),
    Element.c64: (20, 256),
    Element.c128: (16, 64),
}
LONGEST_ROW_ON_GPU = 256  # bytes in a row of such a batch
THINNEST_ON_GPU = 512  # bytes in the result of a long sum; a sixteenth, where that is a vector
# Below this many multiplications, NumPy's single loop beats a call of NumPy for each pair.
STEPWISE_WORK = 20_000


class Contraction(NamedTuple):
    """A call that NumPy would accept, of floats or complex numbers."""

    subscripts: Subscripts
    sizes: Sizes
    element: Element  # of the result
    order: tuple[int, ...]  # the result's axes in memory, outermost first
    steps: Stepwise

    def program(
        self,
        types: Sequence[ArrayType | Known],
        estimates: Mapping[str, int],
        guards: Guards | None,
    ) -> Program:
        """`types` are the operands', then that of `out` if the call has one."""
        count = len(self.subscripts.inputs)
        operands, in_place = types[:count], len(types) > count
        extents = label_extents(self.subscripts, [type.shape for type in operands])
        shape = [extents[label] for label in self.subscripts.output]
        result = types[count] if in_place else dense(self.element, shape, self.order)
        assert isinstance(result, ArrayType)
        short = guards.short if guards else None
        return einsum_program(
            self.subscripts,
            *operands,
            result=result,
            in_place=in_place,
            estimates=estimates,
            short=short,
        )


def decide_product(convention: ProductConvention, request: Request, device: Device) -> Decision:
    operands, kwargs = request.operands, request.call.kwargs
    inputs = {x.source: x.value for x in operands if not x.is_out}
    constants = [x.known for x in inputs.values() if isinstance(x, Handle)]
    is_sparse = any(known.has_gaps for known in constants)
    repeats = _is_compared_by_value([*request.call.args, *kwargs.values()])
    if not all(map(_is_plain, operands)):
        reason = "an operand is no plain array, or `out` is no plain, writeable one"
        if any(isinstance(operand.given, Handle) for operand in operands):
            return Handover(reason, partial(handovers.dense_call, convention.reference))
        return Handover(reason, convention.reference, repeats=repeats)
    inexact = inexact_dtype([*inputs.values()]) if constants else None
    inputs |= {n: _stand_in(x.known, inexact) for n, x in inputs.items() if isinstance(x, Handle)}
    args = tuple(inputs.get(n, x) for n, x in enumerate(request.call.args))
    found = _contraction(convention, args, kwargs, device, allow_blas=not is_sparse)
    if isinstance(found, Contraction):
        return _Compiling(found, operands, device).decided()
    function = found.function
    if is_sparse and all(x.value.dtype.kind in "biufc" for x in operands if not x.is_out):
        function = partial(handovers.sparse_call, convention)
    elif constants:
        function = partial(handovers.dense_call, function)
    return Handover(found.reason, function, operands, repeats, found.any_shape and not constants)


def _is_plain(operand: Operand) -> bool:
    """Anything else may have its own idea of the call, which NumPy honours."""
    value = operand.value
    if operand.is_out:
        return type(value) in PLAIN and value.flags.writeable and not self_overlapping(value)
    return type(value) in PLAIN or isinstance(value, Handle)


def _is_compared_by_value(argument: Any, depth: int = 2) -> bool:
    """Whether the entry, before it forwards a call, tells this from others of its type."""
    if type(argument) in (list, tuple):
        return depth > 0 and all(_is_compared_by_value(item, depth - 1) for item in argument)
    exact = (str, int, bool, NoneType, EllipsisType)
    return type(argument) in exact or isinstance(argument, (np.ndarray, type, np.dtype, Handle))


class _Compiling:
    """Chooses the layout for one call, and finds or makes its routine."""

    def __init__(self, product: Contraction, operands: Sequence[Operand], device: Device) -> None:
        self.product, self.device, subscripts = product, device, product.subscripts
        self.in_place = len(operands) > len(subscripts.inputs)
        numbered = [*enumerate(operands)]
        self.knowns = {n: x.value.known for n, x in numbered if isinstance(x.value, Handle)}
        self.passed = [operand for n, operand in numbered if n not in self.knowns]
        self.arrays = [operand.value for operand in self.passed]
        terms = [*subscripts.inputs, subscripts.output]
        self.terms = [terms[n] for n, _ in numbered if n not in self.knowns]
        batch = subscripts.batch if device.is_gpu else changing_labels(subscripts, product.sizes)
        self.loose = [{axis for axis, x in enumerate(term) if x in batch} for term in self.terms]
        self.fixed = {extent for known in self.knowns.values() for extent in known.shape}
        self.family = subscripts, product.element, product.order, *self.knowns.items()

    def decided(self) -> Run:
        arrays, sizes, device = self.arrays, self.product.sizes, self.device
        if device.follows_sizes:
            kind = "history", *self.family, *(array.dtype for array in arrays)
            extents = {
                (number, axis): (label, sizes[label])
                for number, term in enumerate(self.terms)
                for axis, label in enumerate(term)
                if axis not in self.loose[number]
            }
            history = device.function.specialise(kind, History)
            usual, spans = self._layout(None), [range(2, SMALL_EXTENT + 1)]
            if run := history.general_run(arrays, extents, usual, spans, self._general):
                return run
        return self._run(device.layout(arrays, self.loose, self.product.subscripts, self.fixed), [])

    def _layout(self, varying: Varying | None) -> Layout:
        assert self.device.target is not None
        capacity = self.device.target.cpu.last_cache.capacity
        return describe(self.arrays, self.loose, capacity, self.fixed, varying)

    def _general(self, varying: Varying) -> tuple[Run, Layout]:
        """For sizes up to the largest at which the call is still not one for BLAS."""
        assert self.device.target is not None
        (subscripts, sizes, element, _, steps), layout = self.product, self._layout(varying)
        names = {self.terms[n][axis]: layout.types[n].shape[axis] for n, axis in varying.extents}
        names = {label: name for label, name in names.items() if name in layout.varied[0]}
        for most in reversed(varying.span):
            corner = {**sizes, **{label: max(sizes[label], most) for label in names}}
            if not _suits_blas(subscripts, steps, element, self.device.target.cpu, corner):
                break
        return self._run(layout, [(name, 0, corner[x]) for x, name in names.items()]), layout

    def _run(self, layout: Layout, conditions: list[Condition]) -> Run:
        for type, array in zip(layout.types, self.arrays, strict=True):
            conditions += _same_stride_order(type, array)
        key = self.family, layout.key, *[tuple(inner_first(array)) for array in self.arrays]
        routine = self.device.serving(key, partial(self._routine, layout), layout.sizes)
        return Run(routine, self.passed, [*layout.conditions, *conditions, *routine.conditions])

    def _routine(self, layout: Layout) -> Routine:
        subscripts, is_gpu, supply = self.product.subscripts, self.device.is_gpu, iter(layout.types)
        count = len(self.knowns) + len(self.arrays)
        types = [self.knowns.get(number) or next(supply) for number in range(count)]
        guards = Guards(layout.sizes)
        program = self.product.program(types, layout.estimates, None if is_gpu else guards)
        spelt = ",".join(map("".join, subscripts.inputs)) + "->" + "".join(subscripts.output)
        source = re.sub(r"(\.\d+)+", "...", spelt)  # the labels of axes that have no letter
        finish = None if self.in_place or subscripts.output or is_gpu else _scalar
        answer = len(self.arrays) - self.in_place, finish
        options = default_options()
        return Routine(program, options, *answer, source=source, conditions=guards.conditions)


_scalar = itemgetter(())  # `torch.compile` would trace a function in Python that a route calls


def _same_stride_order(type: ArrayType, array: Array) -> Iterator[Condition]:
    """The order of the strides sets that of the result and of long sums, and may change."""
    if type.strides is None:
        return
    steps = [
        (abs(actual), abs(stride) if isinstance(stride, int) else _magnitude(stride))
        for actual, stride, extent in zip(array.strides, type.strides, array.shape, strict=True)
        if extent > 1
    ]
    steps.sort(key=lambda step: step[0])
    for (low, inner), (high, outer) in pairwise([(0, 0), *steps]):
        if not (isinstance(inner, int) and isinstance(outer, int)):
            yield Derived("-", outer, inner), *((1, UNBOUNDED) if high > low else (0, 0))


def _magnitude(size: Size) -> Size:
    return Derived("max", size, Derived("-", 0, size))


def _contraction(
    convention: ProductConvention,
    args: Arguments,
    kwargs: Keywords,
    device: Device,
    allow_blas: bool,
) -> Contraction | Handover:
    """The operands and any `out` must be plain arrays, and `out` writeable."""

    def numpy(reason: str, any_shape: bool = False) -> Handover:
        return Handover(reason, convention.reference, any_shape=any_shape)

    operands = [args[place] for place in convention.operand_places(args)]
    shapes = [operand.shape for operand in operands]
    out, _ = convention.out(args, kwargs)
    try:
        subscripts = convention.subscripts(args, kwargs)
        sizes = label_extents(subscripts, shapes)
    except ValueError as error:
        return numpy(str(error))
    subscripts = _with_long_batch(subscripts, sizes) if device.is_gpu else subscripts
    shape = tuple(sizes[label] for label in subscripts.output)
    copies_narrow = out is not None and any(is_narrow(x.dtype) for x in (*operands, out))
    if len(operands) == 1 and len(shape) == len(sizes) and not copies_narrow:
        return numpy("nothing is summed or multiplied, so the result is a view", any_shape=True)
    if len(sizes) > len(LETTERS):
        return numpy("there are more axes than letters")
    if 0 in sizes.values() and not any(is_narrow(operand.dtype) for operand in operands):
        return numpy("an operand is empty")
    if out is not None and out.shape != shape:
        return numpy("the shape of `out` is not the result's")
    try:
        dtype = result_dtype(operands, kwargs.get("dtype"), out)
        order = rehearse(convention, args, kwargs, subscripts, dtype)
    except (TypeError, ValueError, KeyError, IndexError, RuntimeError) as error:
        return numpy(str(error))

    steps = Stepwise(subscripts, shapes, sizes, tuple(subscripts.output[axis] for axis in order))
    element = element_of(dtype)
    reason = _reason_not_to_compile(operands, element, steps, device)
    if not reason:
        assert element is not None
        reason = _reason_of_size(subscripts, steps, element, device) if allow_blas else None
        if not reason:
            return Contraction(subscripts, sizes, element, order, steps)
    if not any(map(is_narrow, [dtype, *(operand.dtype for operand in operands)])):
        if len(operands) <= 2 and dtype.kind not in "fc":
            return numpy(reason, any_shape=True)
        pairs_gain = len(operands) > 2 or bool(steps.products)
        if not pairs_gain or convention.calls_blas or prod(sizes.values()) <= STEPWISE_WORK:
            return numpy(reason)
    return Handover(reason, handovers.stepwise_function(convention, steps, dtype, order))


def _reason_of_size(
    subscripts: Subscripts, steps: Stepwise, element: Element, device: Device
) -> str | None:
    """Why the array library's own product would be faster."""
    assert device.target is not None
    if device.is_gpu:
        return _reason_on_gpu(steps, element)
    if _suits_blas(subscripts, steps, element, device.target.cpu, steps.sizes):
        return "its matrices outgrow the nearest cache, and BLAS is faster on such products"
    return None


def _suits_blas(
    subscripts: Subscripts, steps: Stepwise, element: Element, cpu: Cpu, sizes: Sizes
) -> bool:
    if has_small_items(subscripts, sizes):
        return False
    # A whole class of extents is decided alike, so that no result depends on earlier calls.
    sizes = {x: n if n <= SMALL_EXTENT else size_class(n).start for x, n in sizes.items()}
    return steps.suits_blas(max(element.size, 4), cpu, sizes)


def _reason_on_gpu(steps: Stepwise, element: Element) -> str | None:
    """Compiled code wins where memory is the bound: on small items, and on tall, thin products."""
    extent, common = LARGEST_ON_GPU[element]
    for product in steps.products:
        _, rows, summed, columns = product.extents(steps.sizes)
        least, short = min(rows, summed, columns), min(rows, columns)
        if all(steps.sizes[x] <= SMALL_ITEM for labels in product[1:] for x in labels):
            is_compiled = least <= extent
        elif summed > SMALL_ITEM:
            size = rows * columns * max(element.size, 4)
            is_compiled = size <= (THINNEST_ON_GPU if short > 1 else THINNEST_ON_GPU // 16)
        else:
            is_thin = max(short, summed) * element.size <= LONGEST_ROW_ON_GPU
            is_compiled = is_thin and short * summed <= common
        if not is_compiled:
            return f"the array library is faster for {rows}×{summed} by {summed}×{columns}"
    return None


def _with_long_batch(subscripts: Subscripts, sizes: Sizes) -> Subscripts:
    """On a GPU, a result's one long axis is its batch, wherever it stands."""
    long = tuple(label for label, size in sizes.items() if size > SMALL_ITEM)
    if not long or any(subscripts.stacked) or set(long) <= set(subscripts.batch):
        return subscripts
    return subscripts._replace(
        batch=long if len(long) == 1 and long[0] in subscripts.output else ()
    )


def _reason_not_to_compile(
    operands: Sequence[Array], element: Element | None, steps: Stepwise, device: Device
) -> str | None:
    elements = [element_of(operand.dtype) for operand in operands]
    floats = [e for e in elements if e is not None and e.part.is_float]
    if element is None or len(floats) < len(elements):
        return "only floats and complex numbers in the machine's byte order are compiled"
    if element.parts != promoted(floats).parts:
        return "real operands are asked for a complex result"
    if 0 in steps.sizes.values():
        return "an operand is empty"
    if len(operands) > MAX_OPERANDS or len(steps.sizes) > MAX_AXES:
        return f"there are over {MAX_OPERANDS} operands or {MAX_AXES} axes"
    if device.target is None:
        return "fmatic has no code generator for this machine"
    return None


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu" and dtype.isnative


def inexact_dtype(operands: Sequence[Any]) -> np.dtype[Any] | None:
    """What integers are converted to, if they meet floats."""
    dtypes = [operand.dtype for operand in operands]
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        return None
    common = np.result_type(*dtypes)
    return common if common.kind in "fc" else None


def _stand_in(known: Known, inexact: np.dtype[Any] | None) -> Array:
    """Zeros with the constant's shape and order of axes, in little memory."""
    dtype = known.values.dtype
    dtype = dtype if is_inexact(dtype) or inexact is None else inexact
    steps = range(len(known.shape), 0, -1)
    zeros = np.zeros(len(steps) * sum(known.shape) + 1, dtype)
    return np.ndarray(known.shape, dtype, zeros.view("u1"), 0, [n * dtype.itemsize for n in steps])
