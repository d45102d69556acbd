"""How NumPy serves the products that are not compiled, where its own function will not do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fmatic.api.call.callee import ProductConvention
from fmatic.api.einsum.conversions import converted, copy_into
from fmatic.api.einsum.stepwise import Stepwise
from fmatic.frontends.einsum.sparse import Entries
from fmatic.frontends.einsum.subscripts import Label, Subscripts, label_extents
from fmatic.ir.known import Handle
from fmatic.runtime.arrays import Array, is_narrow
from fmatic.runtime.entry.sources import Call

_ENTRY = "entry"  # the axis along a sparse operand's entries


def stepwise_function(
    convention: ProductConvention, steps: Stepwise, dtype: np.dtype[Any], order: Sequence[int]
) -> Callable[..., Any]:
    wide = np.dtype(np.float32) if is_narrow(dtype) else dtype
    inverse = sorted(order, key=order.__getitem__)
    in_c_order = inverse == sorted(order)

    @np.errstate(all="ignore")
    def stepwise(*args: Any, **kwargs: Any) -> Any:
        result = steps([converted(args[p], wide) for p in convention.operand_places(args)])
        out, _ = convention.out(args, kwargs)
        if out is not None:
            return copy_into(out, result)
        if in_c_order:
            result = np.asarray(converted(result, dtype), order="C")
            return result if order else result[()]
        return np.asarray(converted(result, dtype).transpose(order), order="C").transpose(inverse)

    return stepwise


def dense_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """With a dense array for each constant."""
    return function(*_dense(args), **{name: _dense(value) for name, value in kwargs.items()})


def _dense(tree: Any) -> Any:
    if type(tree) in (list, tuple):
        return type(tree)(map(_dense, tree))
    return tree.known.dense() if isinstance(tree, Handle) else tree


def sparse_call(convention: ProductConvention, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy checks the keywords on one element of each operand, which shows the dtype."""
    reference, places = convention.reference, convention.operand_places(args)
    try:
        subscripts = convention.subscripts(args, kwargs)
    except ValueError:
        return dense_call(reference, *args, **kwargs)
    sizes = label_extents(subscripts, [args[place].shape for place in places])
    shape = tuple(sizes[label] for label in subscripts.output)
    out, path = convention.out(args, kwargs)
    if out is not None and out.shape != shape:
        raise ValueError(f"`out` has the shape {out.shape}, and the result {shape}")
    ones = [np.ones([1] * x.ndim, x.dtype) if n in places else x for n, x in enumerate(args)]
    trial = Call(ones, kwargs)
    if out is not None:
        trial = trial.replaced([path], [np.empty([1] * out.ndim, out.dtype)])
    dtype = np.asarray(reference(*trial.args, **trial.kwargs)).dtype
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
