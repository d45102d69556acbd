"""Routes for calls of `einsum` and `matmul` that have a constant among their operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fmatic.api.einsum.constant import dense_call
from fmatic.api.einsum.decision import (
    Arguments,
    Contraction,
    Convention,
    Handover,
    Keywords,
    choose_route,
)
from fmatic.frontends.einsum.sparse import Entries
from fmatic.frontends.einsum.subscripts import Label, Subscripts, label_extents
from fmatic.ir.known import Handle, Known
from fmatic.machine.target import Target
from fmatic.runtime.arrays import Array

_ENTRY = "entry"  # the axis along a sparse operand's entries


def with_arrays(convention: Convention, args: Arguments) -> Arguments | None:
    """The call with the other operands as arrays that code can read, or None if they are."""
    places = convention.operand_places(args)
    given = {n: args[n] if isinstance(args[n], Handle) else np.asarray(args[n]) for n in places}
    if inexact := _inexact_dtype(list(given.values())):
        for place, operand in given.items():
            if type(operand) is np.ndarray and not _is_inexact(operand.dtype):
                given[place] = operand.astype(inexact)
    if all(given[place] is args[place] for place in places):
        return None
    return tuple(given.get(place, argument) for place, argument in enumerate(args))


def constant_route(
    convention: Convention, args: Arguments, kwargs: Keywords, target: Target | None
) -> Contraction | Handover:
    """As `choose_route`. A handover's function takes the constants too."""
    operands = [args[place] for place in convention.operand_places(args)]
    inexact = _inexact_dtype(operands)
    is_sparse = any(isinstance(x, Handle) and x.known.has_gaps for x in operands)
    stand_ins = tuple(_stand_in(x.known, inexact) if isinstance(x, Handle) else x for x in args)
    route = choose_route(convention, stand_ins, kwargs, target, allow_blas=not is_sparse)
    if isinstance(route, Contraction):
        return route
    if is_sparse and all(x.dtype.kind in "biufc" for x in operands):
        return Handover(route.reason, partial(_sparse_call, convention))
    return Handover(route.reason, partial(dense_call, route.function))


def _is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu" and dtype.isnative


def _inexact_dtype(operands: Sequence[Any]) -> np.dtype[Any] | None:
    """What integers are converted to, if they meet floats."""
    dtypes = [operand.dtype for operand in operands]
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        return None
    common = np.result_type(*dtypes)
    return common if common.kind in "fc" else None


def _stand_in(known: Known, inexact: np.dtype[Any] | None) -> Array:
    """Zeros with the constant's shape and order of axes, in little memory."""
    dtype = known.values.dtype
    dtype = dtype if _is_inexact(dtype) or inexact is None else inexact
    steps = range(len(known.shape), 0, -1)
    zeros = np.zeros(len(steps) * sum(known.shape) + 1, dtype)
    return np.ndarray(known.shape, dtype, zeros.view("u1"), 0, [n * dtype.itemsize for n in steps])


def _sparse_call(convention: Convention, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy checks the keywords on one element of each operand, which shows the dtype."""
    reference, places = type(convention).reference, convention.operand_places(args)
    try:
        subscripts = convention.subscripts(args, kwargs)
    except ValueError:
        return dense_call(reference, *args, **kwargs)
    sizes = label_extents(subscripts, [args[place].shape for place in places])
    shape = tuple(sizes[label] for label in subscripts.output)
    out, _ = convention.out(args, kwargs)
    if out is not None and out.shape != shape:
        raise ValueError(f"`out` has the shape {out.shape}, and the result {shape}")
    ones = [np.ones([1] * x.ndim, x.dtype) if n in places else x for n, x in enumerate(args)]
    keywords = dict(kwargs)
    if out is not None:
        spare = np.empty([1] * out.ndim, out.dtype)
        ones, keywords = convention.with_out(tuple(ones), keywords, spare)
    dtype = np.asarray(reference(*ones, **keywords)).dtype
    operands = [args[place] for place in places]
    summed_in = np.dtype(kwargs.get("dtype") or np.result_type(dtype, *(x.dtype for x in operands)))
    result = _by_entries(subscripts, sizes, operands, summed_in)
    if out is None:
        return np.asarray(result, dtype, "F" if kwargs.get("order") in ("F", "f") else "C")[()]
    out[...] = result
    return out


@np.errstate(all="ignore")
def _by_entries(
    subscripts: Subscripts,
    sizes: Mapping[Label, int],
    operands: Sequence[Any],
    dtype: np.dtype[Any],
) -> Array:
    """The einsum by NumPy, with one axis along the entries in place of a sparse operand's own."""
    first = next(n for n, x in enumerate(operands) if isinstance(x, Handle) and x.known.has_gaps)
    own, values = Entries.of(operands[first].known, subscripts.inputs[first])
    numbers = {label: number for number, label in enumerate([_ENTRY, *sizes])}
    dtype = np.dtype("f4") if dtype.kind == "f" and dtype.itemsize < 4 else dtype
    arguments: list[Any] = [values.astype(dtype), [0]]
    for position, (term, operand) in enumerate(zip(subscripts.inputs, operands, strict=True)):
        if position != first:
            array = np.broadcast_to(np.asarray(operand, dtype), [sizes[x] for x in term])
            shared = [axis for axis, label in enumerate(term) if label in own]
            taken = np.moveaxis(array, shared, range(len(shared)))[*(own[term[a]] for a in shared)]
            labels = [_ENTRY] * bool(shared) + [label for label in term if label not in own]
            arguments += taken, [numbers[label] for label in labels]
    rows = [label for label in subscripts.output if label in own]
    dense = [label for label in subscripts.output if label not in own]
    kept = [x for x in dense if sizes[x] != 1]
    terms = np.einsum(*arguments, [0, *(numbers[label] for label in kept)])
    result = np.zeros([1, *(sizes[label] for label in rows + kept)], dtype)
    np.add.at(result, (np.zeros(len(values), int), *(own[label] for label in rows)), terms)
    result = result.reshape([sizes[label] for label in rows + dense])
    return result.transpose([(rows + dense).index(label) for label in subscripts.output])
