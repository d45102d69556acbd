"""`axis=`, `axes=` and `keepdims=` of a kernel with a signature, as NumPy's gufuncs take them.

Each operand's own axes are moved to the end for the call, and each result's are moved back. The
same steps serve arrays in a kernel and arrays outside one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from fmatic.frontends.python.kernels import Core
from fmatic.frontends.python.refusals import BadType, BadValue

Places = tuple[Any, ...]  # of one operand's own axes
Move = Callable[[Any, Places, Places], Any]  # as `np.moveaxis`


def axis_keywords(named: Collection[str], parameters: Collection[str]) -> list[str]:
    """Those of them that a call has. A parameter of the function's own comes first."""
    return [n for n in ("axis", "axes", "keepdims") if n in named and n not in parameters]


def with_axes(
    core: Core,
    move: Move,
    subscript: Callable[[Any, tuple[object, ...]], Any],
    call: Callable[[Sequence[Any], Any], Any],
    inputs: Sequence[Any],
    out: Any,
    options: Mapping[str, Any],
) -> Any:
    """`call(inputs, out)` takes items that lie along the last axes."""
    kept, count = _kept(core, options.get("keepdims", False)), len(core.inputs)
    places = _places(kept, core, options)
    outs = out if isinstance(out, tuple) else (out,) * len(core.outputs)
    if len(inputs) < count or len(outs) != len(core.outputs):
        raise BadType(
            f"this call takes {count} inputs by position, and {len(core.outputs)} outputs"
        )

    def to_end(array: Any, own: Places) -> Any:
        return move(array, own, tuple(range(-len(own), 0))) if own else array

    def target(array: Any, own: Places) -> Any:
        moved = to_end(array, own)
        if kept and any(isinstance(n, int) and n != 1 for n in moved.shape[-kept:]):
            raise BadValue("the axes of `out` that are kept must have extent 1")
        return subscript(moved, (..., *[0] * kept)) if kept else moved

    def restored(result: Any, own: Places) -> Any:
        result = subscript(result, (..., *[None] * kept)) if kept else result
        return move(result, tuple(range(-len(own), 0)), own) if own else result

    pairs = list(zip(outs, places[count:], strict=True))
    targets = tuple(None if x is None else target(x, own) for x, own in pairs)
    moved = [*map(to_end, inputs[:count], places), *inputs[count:]]
    answer = call(moved, None if out is None else targets)
    made = zip([answer] if len(outs) == 1 else answer or (), pairs, strict=True)
    results = tuple(restored(result, own) if x is None else x for result, (x, own) in made)
    return results[0] if len(results) == 1 else results or None


def moves_nothing(core: Core, operands: Sequence[Any], options: Mapping[str, Any]) -> bool:
    """Whether these say that items lie along the last axes. `operands` may lack the outputs."""
    if options.get("keepdims", False) is not False or len(operands) < len(core.inputs):
        return False
    ranks, groups = [getattr(x, "ndim", 0) for x in operands], core.inputs + core.outputs
    batch = max(rank - len(axes) for rank, axes in zip(ranks, groups, strict=False))
    ranks += [batch + len(axes) for axes in groups[len(ranks) :]]
    return all(
        type(axis) is int and axis in (end, rank + end)
        for own, rank in zip(_places(0, core, options), ranks, strict=False)
        for end, axis in enumerate(own, -len(own))
    )


def _kept(core: Core, keepdims: object) -> int:
    """How many axes of extent 1 each result gains."""
    if not isinstance(keepdims, bool):
        raise BadType("`keepdims` must be True or False")
    ranks = set(map(len, core.inputs))
    if keepdims and (len(ranks) > 1 or any(core.outputs)):
        raise BadType("`keepdims` needs inputs with equally many axes, and outputs with none")
    return max(ranks) if keepdims else 0


def _places(kept: int, core: Core, options: Mapping[str, Any]) -> list[Places]:
    ranks = [*map(len, core.inputs), *(len(x) or kept for x in core.outputs)]
    axis, axes = options.get("axis"), options.get("axes")
    if axes is None:
        names = {size for group in core.inputs + core.outputs for size in group}
        if axis is not None and (len(names) != 1 or max(ranks) > 1):
            raise BadType("`axis` needs a signature with a single axis; pass `axes`")
        return [tuple(range(-rank, 0)) if axis is None else (axis,) * rank for rank in ranks]
    if axis is not None or not isinstance(axes, list):
        raise BadType("`axes` must be a list, and cannot be given with `axis`")
    places = [entry if isinstance(entry, tuple) else (entry,) for entry in axes]
    if len(places) == len(core.inputs) and not any(core.outputs):
        places += [tuple(range(-rank, 0)) for rank in ranks[len(places) :]]
    if list(map(len, places)) != list(ranks):
        raise BadValue("`axes` must name, for each input and output, as many axes as it has")
    return places
