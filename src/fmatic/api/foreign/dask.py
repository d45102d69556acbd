"""Dask's arrays. Each call adds tasks that make the same call on blocks, and computes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from math import isnan
from typing import Any

import dask.array as da
import numpy as np

from fmatic.api.call.callee import (
    Arguments,
    Callee,
    Convention,
    Keywords,
    ProductConvention,
    outline,
)
from fmatic.api.foreign.library import Library
from fmatic.frontends.einsum.subscripts import label_extents
from fmatic.frontends.python.kernels import KernelSource, batch_rank
from fmatic.ir.known import Handle
from fmatic.ir.trees import leaves
from fmatic.runtime.arrays import Array, blank, is_narrow
from fmatic.runtime.entry.sources import Call


class _OnBlocks:
    """A call with a gap at each of `places`, which are positions or keywords."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Arguments,
        kwargs: Keywords,
        places: Sequence[int | str],
    ) -> None:
        self.function, self.paths = function, [(place,) for place in places]
        self.__name__ = "".join(filter(str.isalnum, function.__name__))  # of the tasks
        self.call = Call(args, kwargs).replaced(self.paths, [None] * len(places))

    def filled(self, blocks: Sequence[object]) -> tuple[Arguments, Keywords]:
        call = self.call.replaced(self.paths, blocks)
        return tuple(call.args), call.kwargs

    def __call__(self, *blocks: object) -> Any:
        args, kwargs = self.filled(blocks)
        return self.function(*args, **kwargs)


class Dask(Library):
    array_type = da.Array

    def example(self, array: Any) -> Array:
        return np.empty(array.chunksize, array.dtype)

    def call(self, function: Callee, args: Arguments, kwargs: Keywords) -> Any:
        raise TypeError(
            f"{function!r} cannot take a Dask array: only the drop-ins and kernels with a "
            "`signature` can be split into blocks. Use `map_blocks`, or `compute` the array"
        )

    def call_dropin(
        self, dropin: Callee, convention: Convention, args: Arguments, kwargs: Keywords
    ) -> Any:
        if source := convention.item_kernel(args, kwargs):
            return self.call_kernel(dropin, source, args, kwargs)
        assert isinstance(convention, ProductConvention)
        _refuse_out(convention.out(args, kwargs)[0])
        places = convention.operand_places(args)
        args = tuple(
            da.asarray(x) if n in places and not isinstance(x, Handle) else x
            for n, x in enumerate(args)
        )
        subscripts = convention.subscripts(args, kwargs)
        shapes = [["?" if isnan(n) else n for n in args[place].shape] for place in places]
        extents = label_extents(subscripts, shapes, lambda *_: None)
        terms = dict(zip(places, subscripts.inputs, strict=True))
        # A constant goes whole to each task, so nothing is split along its axes.
        whole = {x for place in places if isinstance(args[place], Handle) for x in terms[place]}
        lazy = {place: term for place, term in terms.items() if isinstance(args[place], da.Array)}
        pairs: list[Any] = []
        for place, term in lazy.items():
            array = args[place]
            # A diagonal's axes are split alike, which `unify_chunks` may not see to.
            changes = {
                axis: -1 if label in whole else array.chunks[term.index(label)]
                for axis, label in enumerate(term)
                if label in whole or term.index(label) != axis
            }
            pairs += array.rechunk(changes) if changes else array, term
        chunks, arrays = da.unify_chunks(*pairs)
        pairs[::2] = arrays

        empties = [np.empty((0,) * args[p].ndim, args[p].dtype) for p in places]
        dtype = _OnBlocks(dropin, args, kwargs, places)(*empties).dtype
        # Each block along a summed axis gives a partial sum, which is rounded only in the end.
        split = [x for x in chunks if x not in subscripts.output and len(chunks[x]) > 1]
        wide = np.dtype(np.float32) if split and is_narrow(dtype) else dtype
        task = _OnBlocks(dropin, args, {**kwargs, "dtype": wide} if split else kwargs, [*lazy])
        rank = len(subscripts.output) + len(split)
        fixed = {label: extents[label] for label in subscripts.output if label in whole}
        parts = da.blockwise(
            partial(_with_rank, rank, task),
            (*subscripts.output, *split),
            *pairs,
            token=dropin.__name__,
            adjust_chunks=dict.fromkeys(split, 1) | {x: n for x, n in fixed.items() if x in chunks},
            new_axes={x: n for x, n in fixed.items() if x not in chunks},
            concatenate=True,
            meta=np.empty((0,) * rank, wide),
        )
        if not split:
            return parts
        return parts.sum(tuple(range(len(subscripts.output), rank)), dtype=wide).astype(dtype)

    def call_kernel(
        self, kernel: Callee, source: KernelSource, args: Arguments, kwargs: Keywords
    ) -> Any:
        if not (core := source.core) or not core.outputs:
            return self.call(kernel, args, kwargs)
        _refuse_out(kwargs.get("out"))
        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        names = list(signature(source.py_func, follow_wrapped=False).parameters)
        ranks: dict[int | str, int] = {}  # of the item of each array that Dask is to split
        for place, value in given.items():
            number = names.index(place) if place in names else place
            if isinstance(number, int) and number < len(core.inputs):
                if isinstance(value, Handle) and len(value.known.shape) > len(core.inputs[number]):
                    value = value.known.dense()
                if not (np.isscalar(value) or isinstance(value, Handle)):
                    given[place] = da.asarray(value)
                    batch_rank(names[number], given[place].ndim, core.inputs[number])
                    ranks[place] = len(core.inputs[number])
            elif isinstance(value, da.Array):
                ranks[place] = value.ndim
            elif any(isinstance(x, da.Array) for x in leaves(value)):
                raise TypeError("a Dask array must be an argument itself, not an item of one")
        arrays = [given[place] for place in ranks]
        shapes = [given[place].shape[given[place].ndim - rank :] for place, rank in ranks.items()]
        if any(isnan(extent) for shape in shapes for extent in shape):
            raise ValueError("the shape of an item is unknown; call `compute_chunk_sizes` first")
        task = _OnBlocks(kernel, args, kwargs, [*ranks])
        blanks = [blank(s, x.dtype) for x, s in zip(arrays, shapes, strict=True)]
        answer = outline(kernel, *task.filled(blanks))
        items = list(answer) if len(core.outputs) > 1 else [answer]
        # Dask's signatures have no numbers, so each axis is named by its extent.
        sides = (",".join(map(_axes, side)) for side in (shapes, [x.shape for x in items]))
        dtypes = [item.dtype for item in items]
        return da.apply_gufunc(
            task,
            "->".join(sides),
            *arrays,
            output_dtypes=dtypes if len(dtypes) > 1 else dtypes[0],
            output_sizes={f"n{extent}": extent for item in items for extent in item.shape},
            allow_rechunk=True,
        )


def _refuse_out(out: object) -> None:
    if out is not None:
        raise TypeError("`out` cannot be used with Dask arrays; use `store` on the result")


def _with_rank(rank: int, task: _OnBlocks, *blocks: object) -> Array:
    result: Array = np.asanyarray(task(*blocks))
    return result.reshape(result.shape + (1,) * (rank - result.ndim))


def _axes(shape: Sequence[int]) -> str:
    return f"({','.join(f'n{extent}' for extent in shape)})"


LIBRARY = Dask()
