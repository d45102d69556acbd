"""Whether a call of `einsum` or `matmul` is compiled or handed to NumPy, and why.

NumPy stays the authority on what a call means: it first runs the call on a corner of each array.
That checks the keywords and shows the result's memory order. Whatever looks wrong is handed to it
whole, so that the error is its own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fmatic.api.einsum.stepwise import Sizes, Stepwise
from fmatic.frontends.einsum.path import has_small_items
from fmatic.frontends.einsum.program import einsum_program, promoted
from fmatic.frontends.einsum.subscripts import LETTERS, Subscripts, label_extents
from fmatic.ir.known import Known
from fmatic.ir.signature import ArrayType, Element, Program, dense
from fmatic.machine.target import Target
from fmatic.runtime.arrays import Array, dtype_of, element_of
from fmatic.runtime.jit.layout import SMALL_EXTENT, size_class

MAX_OPERANDS = 24
MAX_AXES = 32  # distinct ones, in all
REHEARSED_SUMS = 10  # with more summed axes than this, even a corner of extent 2 takes too long
# Below this many multiplications, NumPy's single loop beats a call of NumPy for each pair.
STEPWISE_WORK = 20_000

Arguments = tuple[Any, ...]
Keywords = Mapping[str, Any]


class Convention(ABC):
    """How one of NumPy's functions takes its arguments."""

    reference: ClassVar[Callable[..., Any]]
    calls_blas: ClassVar[bool]

    @abstractmethod
    def operand_places(self, args: Arguments) -> range: ...

    @abstractmethod
    def subscripts(self, args: Arguments, kwargs: Keywords) -> Subscripts:
        """Raises ValueError for anything that only NumPy should judge."""

    def out(self, args: Arguments, kwargs: Keywords) -> tuple[Any, tuple[int | str, ...]]:
        """The argument that takes the result, or None, and the path to it."""
        return kwargs.get("out"), ("out",)

    def with_out(
        self, args: Arguments, kwargs: Keywords, out: Array
    ) -> tuple[list[Any], dict[str, Any]]:
        """The same call with another `out` in place of its own."""
        return list(args), {**kwargs, "out": out}


class Handover(NamedTuple):
    """`function` takes the call's own arguments."""

    reason: str
    function: Callable[..., Any]
    any_shape: bool = False  # other shapes would be handed over too


class Contraction(NamedTuple):
    """A call that NumPy would accept, of floats or complex numbers."""

    subscripts: Subscripts
    sizes: Sizes
    element: Element  # of the result
    order: tuple[int, ...]  # the result's axes in memory, outermost first

    def program(self, types: Sequence[ArrayType | Known], estimates: Mapping[str, int]) -> Program:
        """`types` are the operands', then that of `out` if the call has one."""
        count = len(self.subscripts.inputs)
        operands, in_place = types[:count], len(types) > count
        extents = label_extents(self.subscripts, [type.shape for type in operands])
        shape = [extents[label] for label in self.subscripts.output]
        result = types[count] if in_place else dense(self.element, shape, self.order)
        assert isinstance(result, ArrayType)
        return einsum_program(
            self.subscripts, *operands, result=result, in_place=in_place, estimates=estimates
        )


def choose_route(
    convention: Convention,
    args: Arguments,
    kwargs: Keywords,
    target: Target | None,
    *,
    allow_blas: bool = True,
) -> Contraction | Handover:
    """The operands and any `out` must be plain arrays, and `out` writeable."""

    def numpy(reason: str, any_shape: bool = False) -> Handover:
        return Handover(reason, type(convention).reference, any_shape)

    operands = [args[place] for place in convention.operand_places(args)]
    shapes = [operand.shape for operand in operands]
    out, _ = convention.out(args, kwargs)
    try:
        subscripts = convention.subscripts(args, kwargs)
        sizes = label_extents(subscripts, shapes)
    except ValueError as error:
        return numpy(str(error))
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
        dtype = _result_dtype(operands, kwargs.get("dtype"), out)
        order = _rehearse(convention, args, kwargs, subscripts, dtype)
    except (TypeError, ValueError, KeyError, IndexError, RuntimeError) as error:
        return numpy(str(error))

    steps = Stepwise(subscripts, shapes, sizes, tuple(subscripts.output[axis] for axis in order))
    stepwise = _stepwise_function(convention, steps, dtype, order)
    element = element_of(dtype)
    reason = _reason_not_to_compile(operands, element, steps, target)
    if not reason:
        assert element is not None and target is not None
        reason = blas_reason(subscripts, steps, element, target) if allow_blas else None
        if not reason:
            return Contraction(subscripts, sizes, element, order)
    if any(map(is_narrow, [dtype, *(operand.dtype for operand in operands)])):
        return Handover(reason, stepwise)
    if len(operands) <= 2 and dtype.kind not in "fc":
        return numpy(reason, any_shape=True)
    pairs_gain = len(operands) > 2 or bool(steps.products)
    if pairs_gain and not convention.calls_blas and prod(sizes.values()) > STEPWISE_WORK:
        return Handover(reason, stepwise)
    return numpy(reason)


def blas_reason(
    subscripts: Subscripts, steps: Stepwise, element: Element, target: Target
) -> str | None:
    if has_small_items(subscripts, steps.sizes):
        return None
    # A whole class of extents takes one route, so that no result depends on earlier calls.
    sizes = {x: n if n <= SMALL_EXTENT else size_class(n).start for x, n in steps.sizes.items()}
    if steps.suits_blas(max(element.size, 4), target.cpu, sizes):
        return "its matrices outgrow the nearest cache, and BLAS is faster on such products"
    return None


def _reason_not_to_compile(
    operands: Sequence[Array],
    element: Element | None,
    steps: Stepwise,
    target: Target | None,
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
    if target is None:
        return "fmatic has no code generator for this machine"
    return None


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return element_of(dtype) in (Element.f16, Element.bf16)


def _result_dtype(operands: Sequence[Array], asked: Any, out: Array | None) -> np.dtype[Any]:
    """Raises TypeError unless the result is the sums' own type, and every operand fits in it."""
    given = [np.dtype(asked)] if asked is not None else []
    given += [out.dtype] if out is not None else []
    dtypes = [operand.dtype for operand in operands] + given
    elements = [element_of(dtype) for dtype in dtypes]
    floats = [element for element in elements if element is not None and element.part.is_float]
    common = dtype_of(promoted(floats)) if floats == elements else np.result_type(*dtypes)
    if any(dtype != common for dtype in given):
        raise TypeError("`dtype` or `out` asks for a narrowing or a second conversion")
    if common.kind not in "biufc" and not is_narrow(common):
        raise TypeError(f"{common} is not a number")
    return common


def _rehearse(
    convention: Convention,
    args: Arguments,
    kwargs: Keywords,
    subscripts: Subscripts,
    dtype: np.dtype[Any],
) -> tuple[int, ...]:
    """Raises what NumPy would raise for these keywords, or gives its result's memory order."""
    places = convention.operand_places(args)
    summed = {label for term in subscripts.inputs for label in term} - {*subscripts.output}
    thin = summed if len(summed) > REHEARSED_SUMS else set()
    corners, keywords = list(args), dict(kwargs)
    for place, term in zip(places, subscripts.inputs, strict=True):
        corners[place] = _corner(args[place], [1 if label in thin else 2 for label in term])
    if keywords.get("dtype") is not None:
        keywords["dtype"] = _stand_in(dtype)
    if keywords.get("order") in ("A", "a"):
        keywords["order"] = "F" if all(args[place].flags.f_contiguous for place in places) else "C"
    out, _ = convention.out(args, kwargs)
    if out is not None:
        spare = np.empty_like(_corner(out, [2] * out.ndim))
        corners, keywords = convention.with_out(tuple(corners), keywords, spare)
    reference = type(convention).reference
    with np.errstate(all="ignore"):
        if keywords.get("optimize", False) is not False:
            reference(*corners, **keywords)
            del keywords["optimize"]
        result = np.asarray(reference(*corners, **keywords))
    # An axis of extent 1 has the stride of the axis outside it.
    return tuple(sorted(range(result.ndim), key=lambda a: (-result.strides[a], -result.shape[a])))


def _corner(array: Array, extents: Sequence[int]) -> Array:
    index: Any = *map(slice, extents), ...
    corner: Array = array[index]
    return corner.view(_stand_in(array.dtype))


def _stand_in(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's einsum refuses bfloat16."""
    return np.dtype(np.float16) if is_narrow(dtype) else dtype


def _stepwise_function(
    convention: Convention, steps: Stepwise, dtype: np.dtype[Any], order: Sequence[int]
) -> Callable[..., Any]:
    wide = np.dtype(np.float32) if is_narrow(dtype) else dtype
    inverse = sorted(order, key=order.__getitem__)
    in_c_order = inverse == sorted(order)

    @np.errstate(all="ignore")
    def stepwise(*args: Any, **kwargs: Any) -> Any:
        from fmatic.api.call.conversions import converted, copy_into

        result = steps([converted(args[p], wide) for p in convention.operand_places(args)])
        out, _ = convention.out(args, kwargs)
        if out is not None:
            return copy_into(out, result)
        if in_c_order:
            result = np.asarray(converted(result, dtype), order="C")
            return result if order else result[()]
        return np.asarray(converted(result, dtype).transpose(order), order="C").transpose(inverse)

    return stepwise
