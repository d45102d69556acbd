"""NumPy stays the authority on what a call of `einsum` or `matmul` means.

It first runs the call on a corner of each array. That checks the keywords, and shows the result's
memory order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fmatic.api.call.callee import Arguments, Convention, Keywords
from fmatic.frontends.einsum.program import promoted
from fmatic.frontends.einsum.subscripts import Subscripts
from fmatic.runtime.arrays import Array, dtype_of, element_of, is_narrow
from fmatic.runtime.entry.sources import Call

REHEARSED_SUMS = 10  # with more summed axes than this, even a corner of extent 2 takes too long


def result_dtype(operands: Sequence[Array], asked: Any, out: Array | None) -> np.dtype[Any]:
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


def rehearse(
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
    out, path = convention.out(args, kwargs)
    if out is not None:
        spare = Call(corners, keywords).replaced(
            [path], [np.empty_like(_corner(out, [2] * out.ndim))]
        )
        corners, keywords = [*spare.args], {**spare.kwargs}
    reference = convention.reference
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
