"""`explain` for a source that can be translated again, with other layouts too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fmatic.api.call.callee import Device
from fmatic.api.call.request import Handover
from fmatic.api.einsum.dropins import einsum
from fmatic.api.origin import Origin, program_of
from fmatic.frontends.einsum.program import as_array
from fmatic.frontends.typenames import parse_type
from fmatic.ir.errors import CompileError
from fmatic.ir.known import Handle
from fmatic.ir.signature import ArrayType, Element, Program, dense
from fmatic.machine.backend import CpuTarget
from fmatic.machine.target import Target
from fmatic.pipeline.settled import Settled
from fmatic.report.census import TYPICAL_EXTENT
from fmatic.report.explaining import explain, handed_over
from fmatic.report.gains import Variant
from fmatic.report.report import Report
from fmatic.report.wording import type_words
from fmatic.runtime.arrays import Array, blank, dtype_of
from fmatic.runtime.entry.sources import Call

_MOST_ARRAYS = 4  # whose layouts are varied


def with_origin(
    origin: Origin, program: Program, target: Target, settled: Settled | None = None
) -> Report:
    subscripts, handover = origin.source if isinstance(origin.source, str) else "", ""
    if subscripts and not any(isinstance(arg, Handle) for arg in origin.args):
        handover = _handover(subscripts, [x.type for x in program.signature.arguments], target)
    return explain(
        program,
        target,
        source=subscripts,
        handover=handover and f"{handover} `fmatic.compile` gives the code below.",
        translate=partial(_translated, origin),
        variants=[*_layout_variants(origin)],
        settled=settled,
    )


def explain_source(origin: Origin, target: Target) -> Report:
    """Also for an einsum that has no code, since NumPy always takes it."""
    types = [parse_type(x) for x in origin.args if isinstance(x, str)]
    if isinstance(origin.source, str) and not all(as_array(t).element.part.is_float for t in types):
        title = f"einsum({origin.source!r}, {', '.join(map(type_words, types))})"
        np.einsum_path(origin.source, *map(_stand_in, types), optimize=False)  # or NumPy's error
        return Report(title, None, handover=_handover(origin.source, types, target))
    return with_origin(origin, program_of(*origin), target)


def _handover(subscripts: str, types: Sequence[ArrayType | Element], target: Target) -> str:
    """Why `einsum` would not compile such a call, or nothing if it would."""
    if not isinstance(target, CpuTarget):
        return ""
    try:
        operands = [*map(_stand_in, types)]
    except (ImportError, ValueError):  # NumPy has no such array, so there is no such call
        return ""
    decision = Device(einsum, target).decided(Call((subscripts, *operands), {}))
    return handed_over("einsum", decision.reason) if isinstance(decision, Handover) else ""


def _stand_in(type: ArrayType | Element) -> Array:
    array = as_array(type)
    shape = [n if isinstance(n, int) else TYPICAL_EXTENT for n in array.shape]
    return blank(shape, dtype_of(array.element))


def _layout_variants(origin: Origin) -> Iterator[Variant]:
    """Each array in C order, or with its last axes swapped."""
    if isinstance(origin.source, str):
        names = [f"x{position}" for position in range(len(origin.args))]
    else:
        names = [*origin.source.parameters.parameters]
    types = [parse_type(arg) if isinstance(arg, str) else arg for arg in origin.args]
    arrays = {
        position: (name, type)
        for position, (name, type) in enumerate(zip(names, types, strict=False))
        if isinstance(type, ArrayType)
    }

    for position, (name, type) in [*arrays.items()][:_MOST_ARRAYS]:
        axes = [*range(len(type.shape))]
        orders = {"contiguous in C order": axes}
        if axes[1:]:
            orders["stored with its last two axes swapped"] = [*axes[:-2], axes[-1], axes[-2]]
        for words, order in orders.items():
            args = [*origin.args]
            args[position] = changed = dense(type.element, type.shape, order)
            if changed.byte_strides != type.byte_strides:
                yield Variant(f"`{name}` {words}", partial(_translated, origin._replace(args=args)))


def _translated(origin: Origin) -> Program | None:
    """None where the source cannot take that layout, as when it reshapes the array in place."""
    try:
        return program_of(*origin)
    except (CompileError, ValueError):
        return None
