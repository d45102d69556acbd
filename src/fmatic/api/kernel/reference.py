"""What a kernel with a signature means, in plain Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from inspect import BoundArguments
from typing import Any

import numpy as np

from fmatic.api.kernel.arguments import parameters_of
from fmatic.frontends.python.kernels import Core, KernelSource, batch_rank, spelt
from fmatic.ir.known import Handle
from fmatic.runtime.arrays import Array, overlap

Stacks = dict[str, tuple[Array, int]]


def over_items(
    kernel: KernelSource,
    core: Core,
    args: Sequence[object],
    kwargs: Mapping[str, Any],
    made: Sequence[Array],
) -> Any:
    """Calls the function on each item. An empty stack takes its types from one item of zeros.

    `made` has a stack of zeros for each output parameter that the call does not pass.
    """
    named = {name: value for name, value in kwargs.items() if name != "out"}
    call = parameters_of(kernel).bind(*args, **named)
    call.apply_defaults()
    out = kwargs.get("out")
    outs = list(out) if isinstance(out, tuple) else [out] * len(core.outputs)
    stacks = _stacks(core, call.arguments)
    batch = np.broadcast_shapes(
        *(array.shape[:rank] for array, rank in stacks.values()),
        *(
            x.shape[: x.ndim - len(a)]
            for x, a in zip(outs, core.outputs, strict=True)
            if x is not None
        ),
    )
    if core.written:
        rest = iter(made)
        filled = [next(rest) if x is None else x for x in outs]
        _write_items(kernel, core, call, stacks, batch, filled)
        answers = [x[()] if given is None else x for x, given in zip(filled, outs, strict=True)]
        return answers[0] if len(answers) == 1 else tuple(answers)
    is_empty = 0 in batch
    items = []
    for index in [()] if is_empty else np.ndindex(batch):
        call.arguments.update(_items_at(stacks, None if is_empty else index))
        with np.errstate(all="ignore"):
            answer = kernel.py_func(*call.args, **call.kwargs)
        items.append([np.array(x) for x in ([answer] if len(outs) == 1 else answer or ())])
    results = []
    for target, column in zip(outs, zip(*items, strict=True), strict=True):
        result = np.array(column)[: 0 if is_empty else None].reshape(batch + column[0].shape)
        if target is not None:
            np.copyto(target, result)
        results.append(result[()] if target is None else target)
    return results[0] if len(results) == 1 else tuple(results) or None


def _items_at(stacks: Stacks, index: tuple[int, ...] | None) -> dict[str, object]:
    """Zeros where there is no index."""
    items: dict[str, object] = {}
    for name, (array, rank) in stacks.items():
        if index is None:
            items[name] = np.zeros(array.shape[rank:], array.dtype)[()]
        else:
            pairs = zip(index[len(index) - rank :], array.shape, strict=False)
            items[name] = array[(*(i % n for i, n in pairs),)]
    return items


def _write_items(
    kernel: KernelSource,
    core: Core,
    call: BoundArguments,
    stacks: Stacks,
    batch: tuple[int, ...],
    outs: Sequence[Array],
) -> None:
    apart = {
        name: (x.copy() if any(overlap(x, out) for out in outs) else x, rank)
        for name, (x, rank) in stacks.items()
    }
    for index in np.ndindex(batch):
        call.arguments.update(_items_at(apart, index))
        pairs = zip(outs, core.outputs, strict=True)
        targets = [out[(*index, ... if axes else None)] for out, axes in pairs]
        with np.errstate(all="ignore"):
            kernel.py_func(*call.args, *targets, **call.kwargs)


def _stacks(core: Core, arguments: Mapping[str, object]) -> Stacks:
    """Each array among the inputs, with the number of its leading axes."""
    stacks, sizes = {}, dict[str | int, int]()
    for (name, value), axes in zip(arguments.items(), core.inputs, strict=False):
        if axes or type(value) not in (bool, int, float, complex):
            array: Any = value if isinstance(value, Handle) else np.asarray(value)
            rank = batch_rank(name, array.ndim, axes)
            for size, extent in zip(axes, array.shape[rank:], strict=True):
                if extent != sizes.setdefault(size, size if isinstance(size, int) else extent):
                    raise ValueError(f"`{name}` of shape {array.shape} does not fit {spelt(axes)}")
            if rank or not isinstance(value, Handle):
                stacks[name] = array, rank
    return stacks
