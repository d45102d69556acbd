"""What a kernel with a signature means, in plain Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fmatic.api.kernel.arguments import parameters_of
from fmatic.frontends.python.kernels import Core, KernelSource, batch_rank, spelt
from fmatic.ir.known import Handle
from fmatic.runtime.arrays import Array


def over_items(
    kernel: KernelSource, core: Core, args: Sequence[object], kwargs: Mapping[str, Any]
) -> Any:
    """Calls the function on each item. An empty stack takes its types from one item of zeros."""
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
    is_empty = 0 in batch
    items = []
    for index in [()] if is_empty else np.ndindex(batch):
        for name, (array, rank) in stacks.items():
            at = [i % n for i, n in zip(index[len(index) - rank :], array.shape, strict=False)]
            item = np.zeros(array.shape[rank:], array.dtype)[()] if is_empty else array[(*at,)]
            call.arguments[name] = item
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


def _stacks(core: Core, arguments: Mapping[str, object]) -> dict[str, tuple[Array, int]]:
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
